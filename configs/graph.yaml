# Segments of any shape: Ward merges only along each micro-cluster's five nearest neighbours.
input:
  path: data/customers
features:
  columns: [basket, orders]
tree:
  neighbors: 5
cut:
  k: 4
output:
  path: stores/graph
