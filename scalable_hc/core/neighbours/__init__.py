"""Nearest neighbours among many points. Arrays only.

There are three searches, and `choice.py` says which suits some points: `kdtree.py` for few
dimensions, `exact.py` for many, and `approximate.py` for many points in many dimensions.

Points lie row by row: (points, features), C-contiguous, float64 or float32.
"""
