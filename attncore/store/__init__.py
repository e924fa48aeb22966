"""Results on disk: one parquet file for each run."""
