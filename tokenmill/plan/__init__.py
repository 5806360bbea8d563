"""What is settled before any job runs: files cut into shards, and models pinned to their content."""
