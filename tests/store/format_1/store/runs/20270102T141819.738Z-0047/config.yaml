input:
  path:
  - /srv/example/table
  id:
  - customer_id
  filter: []
  weight: null
  require: null
features:
  columns:
  - age
  - spend
  - plan
  - taste
  exclude: []
  scale: auto
  importance: {}
  describe:
  - region
  - visits
  missing: median
micro:
  clusters: rows
  sample: auto
tree:
  linkage: ward
  metric: euclidean
  neighbors: null
cut:
  k:
  - 3
  - 5
  height: null
  refine: false
  stability: null
output:
  path: /srv/example/store
  distance: true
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
