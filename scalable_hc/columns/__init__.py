"""What each column of a table is used for, and how the features become scaled numbers.

`choosing` gives each column a first role, by the settings and the rules in `roles` and `ids`.
`fitting` settles them on a sample, with `missing`, `scaling` and `importance`. Its result is the
`encoder`, which a model keeps.
"""
