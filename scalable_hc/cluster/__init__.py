"""From scaled rows to a `Clustering`. It knows arrays, and no tables, files or settings.

`fit.py` is the way in, and follows a `Recipe`. Its steps are the leaves (`leaves.py`, `micro/`), a
tree over them (`tree/`, `neighbours/`), a cut (`cuts.py`) and straight borders (`settle.py`).
"""
