"""The page's account of the ids that moved since the last run."""

from typing import Any

from scalable_hc.segments.panel import PANEL_IDS

_MOST_MOVES = 10
_MOST_SEGMENTS_IN_GRID = 12


def moves(summary: dict[str, Any]) -> dict[str, Any] | None:
    """Return how many ids moved, the largest moves and, for few segments, a grid of them all."""
    changes = summary["changes"]
    if not changes or changes["kept"] is None:
        return None
    sources = sorted({move["from"] for move in changes["moves"]})
    targets = sorted({move["to"] for move in changes["moves"]})
    totals = dict.fromkeys(sources, 0)
    for move in changes["moves"]:
        totals[move["from"]] += move["ids"]
    moved = [move for move in changes["moves"] if move["from"] != move["to"]]

    grid = None
    if 0 < max(len(sources), len(targets)) <= _MOST_SEGMENTS_IN_GRID:
        grid = {source: dict.fromkeys(targets, 0) for source in sources}
        for move in changes["moves"]:
            grid[move["from"]][move["to"]] = move["ids"]
    most_rows = max(changes["rows_before"], summary["rows"])
    return {
        "is_sample": most_rows > PANEL_IDS,
        "moved": round(changes["ids_compared"] * (1 - changes["kept"])),
        "largest": sorted(moved, key=lambda move: -move["ids"])[:_MOST_MOVES],
        "totals": totals,
        "targets": targets,
        "grid": grid,
    }
