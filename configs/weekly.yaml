# For `scalable-hc update` on a schedule: wait for the writer, check strictly, keep half a year.
input:
  path: data/customers
  id: customer_id
  require: _SUCCESS
  filter:
    - [orders, ">", 1]
features:
  columns: [idle_days, orders, spend]
cut:
  k: 6
checks:
  row_change: 0.1
  kept: 0.8
output:
  path: stores/weekly
  keep: 26
