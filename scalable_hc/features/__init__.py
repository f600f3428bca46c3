"""Which columns are features, and the encoder from Arrow columns to numeric blocks."""
