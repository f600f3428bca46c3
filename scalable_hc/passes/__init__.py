"""The passes over a table: one draws a sample, one labels every row, and a pilot can save one."""
