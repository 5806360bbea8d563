"""A shard's rows as Arrow batches, whatever the format of its files."""
