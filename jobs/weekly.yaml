# The settings of weekly.py, which supplies input.path and output.path.
input:
  id: customer_id
features:
  columns: [recency_days, orders, spend]
cut:
  k: 6
output:
  keep: 26
