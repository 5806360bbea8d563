"""One scored parquet a shard."""
