"""Trees over weighted leaves: building and cutting them. Arrays only.

A tree is SciPy's linkage matrix: row i joins two nodes into node n + i, at a height, and counts
the leaves below (not their weights). Rows are in merge order, in which heights can fall for
centroid, median, divisive and Ward on a graph.

`build.py` is the way in. The algorithms report `Merges`, which it turns into that matrix.
"""
