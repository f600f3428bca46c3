"""Nearest neighbours in many dimensions, where a k-d tree cannot prune. Arrays only.

Points lie row by row: (points, features), C-contiguous, float64 or float32.
"""
