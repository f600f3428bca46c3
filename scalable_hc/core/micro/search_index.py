"""Centres and cells as the search holds them: in float32, and listed by cell."""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.native.compiling import inlined
from scalable_hc.native.simd import larger, multiply_add, narrowed, where

# Two registers of rows against four centres: eight sums in flight keep the processor busy.
CENTRES_PER_STEP = 4
# Centres are scaled to this size, which leaves float32 room for far rows and for fine gaps.
_CENTRE_SIZE = 2.0**24
# Rows are clamped to this size, so that no square leaves float32.
_ROW_SIZE = 2.0**56


class SearchIndex(NamedTuple):
    """Centres and cells as float32 `point * unit + offset`, and the lists in which to search.

    List n is `listed[starts[n] : starts[n + 1]]`, in whole steps. There is one of centres for
    each cell, and the last is of the cells themselves.
    """

    unit: float  # a power of two, so that it rounds nothing
    offset: np.ndarray
    points: np.ndarray  # the cells, then the centres; each is followed by -|point|^2 / 2
    listed: np.ndarray
    starts: np.ndarray


def build_index(centres: np.ndarray, cells: np.ndarray, cell_of_centre: np.ndarray) -> SearchIndex:
    """Index `centres` (centres, features) under their `cells`, each of which has at least one."""
    # Narrowing far from the origin would lose the digits that tell rows apart.
    middle = len(centres) // 2
    origin = np.partition(centres, middle, axis=0)[middle].copy()
    extent = np.abs(centres - origin).max() or max(1.0, np.abs(origin).max())
    unit = _CENTRE_SIZE * 2.0 ** -max(np.frexp(extent)[1], -400)
    points = ((np.concatenate([cells, centres]) - origin) * unit).clip(-_ROW_SIZE, _ROW_SIZE)
    points = points.astype(np.float32).astype(np.float64)
    biases = (points**2).sum(axis=1) / -2

    list_of_point = np.append(np.full(len(cells), len(cells)), cell_of_centre)
    by_list, lengths = np.argsort(list_of_point, kind="stable"), np.bincount(list_of_point)
    # The last of each list repeats, up to a whole number of steps.
    padding = -lengths % CENTRES_PER_STEP
    repeats = np.ones(len(points), np.int64)
    repeats[np.cumsum(lengths) - 1] += padding
    return SearchIndex(
        unit=float(unit),
        offset=-origin * unit,
        points=np.column_stack([points, biases]).astype(np.float32, order="C"),
        listed=by_list.repeat(repeats).astype(np.uint32),
        starts=np.append(0, np.cumsum(lengths + padding)),
    )


@inlined
def in_frame(index: SearchIndex, feature: int, values: Any) -> Any:
    """Return lanes of one scaled feature in the index's terms."""
    values = larger(narrowed(multiply_add(values, index.unit, index.offset[feature])), -_ROW_SIZE)
    return where(values < _ROW_SIZE, values, _ROW_SIZE)
