"""What our own output looks like, so that it is never read back as part of an input."""

import posixpath
import re
from collections.abc import Iterable

RUN_ID = r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}"
EXPORT_MARKER = "_SCALABLE_HC"  # a file in the folder of each export, prediction and list of moves


def store_prefixes(root: str, paths: Iterable[str]) -> set[str]:
    """Return how those of the paths begin that belong to a store below `root`."""
    prefixes = set()
    for folder in {posixpath.dirname(path) for path in paths} - {root}:
        run = re.search(rf"/runs/{RUN_ID}(/|$)", folder)
        if run and run.start() >= len(root):
            store = folder[: run.start()]
            prefixes |= {f"{store}/runs/", f"{store}/latest/", f"{store}/CURRENT"}
    return prefixes
