"""Tells whether the rows of some pieces could all be drawn from one population."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy, whole
from scalable_hc.passes.draws import Kinds
from scalable_hc.sources.values import vector_block, vector_size

_MOST_DEVIATIONS = 5
_COMPONENTS = 16
_ROWS_FOR_QUANTILES = 1_000


def are_alike(rows: pa.Table, counts: list[int], kinds: Kinds) -> bool:
    """Compare the consecutive stretches of standardised `rows` that `counts` gives."""
    starts = np.cumsum([0, *counts[:-1]])
    for trait in _traits(rows, kinds):
        overall = trait.mean()
        shares = np.add.reduceat(trait, starts, dtype=np.int64) / counts
        # A trait that is all but absent would otherwise differ by a single row.
        deviations = np.sqrt((overall * (1 - overall) + 10 / len(trait)) / counts)
        if (np.abs(shares - overall) > _MOST_DEVIATIONS * deviations).any():
            return False
    return True


def _traits(rows: pa.Table, kinds: Kinds) -> Iterator[np.ndarray]:
    """Yield for each of some questions, such as "is the age low?", the answer of each row."""
    for name, kind in kinds.items():
        values = whole(rows[name])
        if kind == "number":
            yield from _low_and_high(to_numpy(values, np.float64, np.nan))
        elif kind == "text":
            yield to_numpy(pc.is_in(values, values[:1]), bool)
        elif vector_size(values):
            for component in vector_block(values, name, vector_size(values))[:_COMPONENTS]:
                yield from _low_and_high(component)


def _low_and_high(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    some = np.sort(values[:: max(1, len(values) // _ROWS_FOR_QUANTILES)])
    some = some[: max(1, np.count_nonzero(~np.isnan(some)))]
    return values <= some[len(some) // 3], values >= some[2 * len(some) // 3]
