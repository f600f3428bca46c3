"""Sets up and runs the centre search of `scan.py`."""

import numpy as np

from scalable_hc.core.micro.scan import (
    BAND,
    CENTRES_PER_STEP,
    ROW_SIZE,
    TILE,
    Nearest,
    SearchIndex,
    Workspace,
    search_rows,
)
from scalable_hc.features.scaler import STRETCH_ROWS, Scaler
from scalable_hc.native.simd import aligned_zeros

# Centres are scaled to this size, which leaves float32 room for far rows and for fine gaps.
_CENTRE_SIZE = 2.0**24
_STRETCH_VALUES = 1 << 15


def build_index(centres: np.ndarray, cells: np.ndarray, cell_of_centre: np.ndarray) -> SearchIndex:
    """Index `centres` (centres, features) under their `cells`, each of which has at least one."""
    # Narrowing far from the origin would lose the digits that tell rows apart.
    middle = len(centres) // 2
    origin = np.partition(centres, middle, axis=0)[middle].copy()
    extent = np.abs(centres - origin).max() or max(1.0, np.abs(origin).max())
    unit = _CENTRE_SIZE * 2.0 ** -max(np.frexp(extent)[1], -400)
    points = ((np.concatenate([centres, cells]) - origin) * unit).clip(-ROW_SIZE, ROW_SIZE)
    points = points.astype(np.float32).astype(np.float64)
    biases = (points**2).sum(axis=1) / -2

    list_of_point = np.append(cell_of_centre, np.full(len(cells), len(cells)))
    by_list, lengths = np.argsort(list_of_point, kind="stable"), np.bincount(list_of_point)
    # The last of each list repeats, up to a whole number of steps.
    padding = -lengths % CENTRES_PER_STEP
    repeats = np.ones(len(points), np.int64)
    repeats[np.cumsum(lengths) - 1] += padding
    return SearchIndex(
        origin=origin,
        unit=float(unit),
        points=np.column_stack([points, biases]).astype(np.float32, order="C"),
        listed=by_list.repeat(repeats).astype(np.uint32),
        starts=np.append(0, np.cumsum(lengths + padding)),
    )


def search(index: SearchIndex, scaler: Scaler) -> Nearest:
    """Return the nearest centre of each of the scaler's rows, within its nearest cell."""
    n_features, n_rows = len(scaler.layout), len(scaler.is_blank)
    if n_features != len(index.origin):
        raise ValueError(f"Expected {len(index.origin)} features, not {n_features}.")
    found = Nearest(np.empty(n_rows, np.int32), np.empty(n_rows))
    search_rows(scaler, index, _workspace(n_features, len(index.starts) - 2), found)
    return found


def _workspace(n_features: int, n_cells: int) -> Workspace:
    n_bands = -(-n_features // BAND)
    n_tiles = max(1, min(STRETCH_ROWS, _STRETCH_VALUES // n_features) // TILE)
    return Workspace(
        scaled=aligned_zeros((n_features, n_tiles * TILE), np.float64),
        tile=aligned_zeros((n_bands * BAND, TILE), np.float32),
        winners=np.zeros(TILE, np.int32),
        sq_distances=np.zeros(TILE, np.float32),
        arrivals=aligned_zeros((n_bands, TILE, BAND), np.float32),
        cells=np.zeros(TILE, np.int32),
        queues=aligned_zeros((n_cells, n_bands, TILE, BAND), np.float32),
        queued_rows=np.zeros((n_cells, TILE), np.uint32),
        n_queued=np.zeros(n_cells, np.int64),
    )
