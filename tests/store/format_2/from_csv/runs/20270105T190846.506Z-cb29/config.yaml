input:
  path:
  - /srv/example/customers.csv
  id:
  - customer_id
  filter:
  - - joined
    - '>'
    - '2024-01-10'
  weight: null
  require: null
  version: null
  latest: null
  as_of: null
  csv: {}
features:
  columns:
  - spend
  - visits
  - fee
  - is_new
  - plan
  - column8
  include:
  - plan
  exclude: []
  scale: auto
  importance: {}
  balance: false
  describe: []
  text: []
  missing: median
  missing_values: {}
micro:
  clusters: 16
  sample: auto
tree:
  linkage: ward
  metric: euclidean
  neighbors: null
  search: auto
  gini_threshold: 0.3
  smoothing: auto
cut:
  k: 3
  height: null
  min_share: 0.0
  refine: auto
  stability: false
output:
  path: /srv/example/from_csv
  distance: false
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
