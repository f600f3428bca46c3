# The settings of weekly.py, which supplies the paths and input.as_of.
input:
  id: customer_id
features:
  columns: [recency_days, orders, spend]
cut:
  k: 5..8           # for the first run; it can stay after `scalable-hc edit` has changed k
  min_share: 0.05
output:
  replace: true     # each week's labels take the place of the last in current/
  keep: 26
