"""Tables of every kind: Parquet, CSV, Delta, Iceberg and frames, read through one schema.

Start at `table.open_table`. It has one format's module make a `source.Source`, whose pieces a
`source.Reader` streams.
"""
