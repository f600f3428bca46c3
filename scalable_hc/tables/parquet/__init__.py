"""Folders of Parquet shards."""
