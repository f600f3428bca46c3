"""Which segment gets which id and name, across runs and edits. No other folder decides that.

The rules:

1. An `update` changes no id and no name.
2. After a fresh fit, an id goes to the new segment that overlaps its old one most. The name follows
   only if they are mostly the same rows (`matching.py`).
3. A cut or an edit keeps the leaves, so a segment that comes back is recognised (`memory.py`), and
   gets its id and name back. Otherwise a merge keeps those of its largest part, and a split leaves
   them with its larger part (`numbering.py`).
4. Any other segment, such as an added one, gets an unused id. Ids count from 0, and only publishing
   uses one up. So a staged run can hold an id that the store has since given to another segment: it
   cannot be published, and a cut or an edit of it takes an unused id instead (`memory.py`).
5. The first level is the labels' column `segment`, and continues the earlier first level whatever
   its k. Each nested level numbers its own segments, and continues the level whose k is nearest.
6. No two segments of a level share a name.
"""
