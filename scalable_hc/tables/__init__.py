"""Tables of every kind: Parquet, CSV, Delta, Iceberg and frames, read through one schema."""
