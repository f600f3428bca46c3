input:
  path:
  - /srv/example/customers.parquet
  id:
  - id
  filter: []
  weight: null
  require: null
features:
  columns:
  - a
  - spend
  - plan
  exclude:
  - w
  scale: auto
  importance: {}
  describe: []
  missing: median
micro:
  clusters: 24
  sample: auto
tree:
  linkage: ward
  metric: euclidean
  neighbors: null
cut:
  k: 4
  height: null
  refine: false
  stability: null
output:
  path: /srv/example/text
  distance: false
  export: null
  keep: all
checks:
  duplicate_ids: 0.001
  row_change: 0.2
  drift: 0.25
  kept: 0.6
engine:
  scheduler: threads
  workers: auto
seed: 0
