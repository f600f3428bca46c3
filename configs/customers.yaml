# One row per customer. Columns are chosen and scaled automatically.
input:
  path: data/customers
  id: customer_id
features:
  importance: {spend: 2}
  describe: [age]
cut:
  k: [5, 12]
output:
  path: stores/customers
