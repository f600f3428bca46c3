"""A model as one SQL query, so that a warehouse can give rows their segments.

The query is a chain of *steps*, each a SELECT that makes new columns from those of the one before.
`features.py` writes the steps that clean and scale a row. `query.py` adds those that find its
nearest point, and joins them all.
"""
