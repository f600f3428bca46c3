"""CSV and TSV files, which DuckDB converts to Parquet once for each job."""
