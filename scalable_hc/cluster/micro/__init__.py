"""Micro-clusters: centres, nearest-centre search and summaries. Arrays only.

A *block* holds rows column by column: float64, shape (features, rows), C-contiguous.
"""
