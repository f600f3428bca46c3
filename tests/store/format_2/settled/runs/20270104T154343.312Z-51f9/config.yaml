input:
  path:
  - /srv/example/customers.parquet
  id:
  - id
  filter: []
  weight: null
  require: null
  version: null
  latest: null
  as_of: null
  csv: {}
features:
  columns:
  - a
  - b
  - c
  - spend
  - w
  include: []
  exclude: []
  scale: auto
  importance: {}
  balance: false
  describe:
  - plan
  text: []
  missing: median
  missing_values: {}
micro:
  clusters: 24
  sample: auto
tree:
  linkage: ward
  metric: euclidean
  neighbors: null
  search: auto
  gini_threshold: 0.3
  smoothing: auto
cut:
  k:
  - 3
  - 6
  height: null
  min_share: 0.0
  refine: auto
  stability: null
output:
  path: /srv/example/settled
  distance: true
  export: null
  replace: false
  keep: all
checks:
  duplicate_ids: 0.001
  row_change: 0.2
  drift: 0.25
  kept: 0.6
  as_of: 0.0
  outside: 0.05
engine:
  scheduler: threads
  workers: auto
seed: 0
