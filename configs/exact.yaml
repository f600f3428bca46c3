# The exact tree on part of a table, cut at a height.
input:
  path: data/customers
  filter:
    - [channel, "==", shop]
    - [spend, ">=", 5000]
features:
  scale: standard
micro:
  clusters: rows
tree:
  linkage: average
  metric: cityblock
cut:
  height: 8
output:
  path: stores/exact
  distance: true
