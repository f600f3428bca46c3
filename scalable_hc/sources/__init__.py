"""Parquet tables: finding the shards, one schema for all, pieces, reading and sampling."""
