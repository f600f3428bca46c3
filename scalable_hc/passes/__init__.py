"""The passes over a table: one draws a sample, and one labels every row."""
