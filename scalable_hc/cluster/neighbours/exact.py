"""Exact search among all points, by the matrix products of `products.py`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from scalable_hc.cluster.neighbours import products
from scalable_hc.cluster.neighbours.products import NOBODY, Lists, Neighbours, Screened, slices
from scalable_hc.native.simd import TILE, aligned_zeros
from scalable_hc.native.threads import on_threads

# So many values of the candidates stay in the cache while all queries pass over them.
_BLOCK_VALUES = 1 << 17
_FRAME_ROWS = 1_024
_VALUES_PER_STEP = 1 << 18
# Rough values are clamped to this size, so that no square leaves float32. That can only shorten a
# distance, so the screen still gives a lower bound.
_ROUGH_SIZE = 2.0**50
# A task takes under a second, because a signal waits for the running ones.
_MOST_TERMS_PER_TASK = 1 << 34
_FEWEST_TERMS_PER_TASK = 1 << 24
_MOST_QUERIES_PER_TASK = 2_048


class Frame(NamedTuple):
    """The origin and unit in which points keep their digits as float32."""

    origin: np.ndarray
    unit: float

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        some = points[:: max(1, len(points) // _FRAME_ROWS)].astype(np.float64)
        origin = np.median(some, axis=0)
        reaches = np.abs(some - origin).max(axis=1)
        spread = np.median(reaches) or reaches.max() or 1.0  # Most points, or all, may be equal.
        if 2.0**-10 < spread < 2.0**20 and np.abs(origin).max() < 4 * spread:
            return cls(np.zeros_like(origin), 1.0)  # Then float32 points need no copy.
        # Scaling by a power of two rounds nothing. The bound keeps its square within float64.
        exponent = max(np.frexp(spread)[1], -400)
        return cls(origin, float(2.0**-exponent))

    def rough(self, points: np.ndarray) -> np.ndarray:
        """Return the points as float32 in this frame; the same array if they are that already."""
        is_plain = points.dtype == np.float32 and self.unit == 1 and not self.origin.any()
        if is_plain and max(-points.min(initial=0), points.max(initial=0)) < _ROUGH_SIZE:
            return points
        rough = np.empty(points.shape, np.float32)
        for part in slices(len(points), max(1, _VALUES_PER_STEP // points.shape[1])):
            moved = (points[part] - self.origin) * self.unit
            rough[part] = moved.clip(-_ROUGH_SIZE, _ROUGH_SIZE, out=moved)
        return rough

    def screened(self, points: np.ndarray) -> Screened:
        """Return the points, each in a group of its own, with squared distances as costs."""
        rough = self.rough(points)
        # A sum of n float32 terms is off by at most n * 2**-24 of their sizes. The lengths and the
        # product each have such an error, and narrowing the points adds a few more.
        most_rounding = (points.shape[1] + 16) * 2.0**-22
        return Screened(
            points=points,
            rough=rough,
            sq_lengths=np.einsum("ij,ij->i", rough, rough) * np.float32(1 - most_rounding),
            lightness=np.full(len(points), 0.5),
            groups=np.arange(len(points), dtype=np.int32),
            sq_unit=self.unit**2,
        )


@dataclass(frozen=True, eq=False)
class ExactIndex:
    """Points to be searched in full. Results are those of direct distances in the points' type."""

    frame: Frame
    screened: Screened

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        frame = Frame.of(points)
        return cls(frame, frame.screened(np.require(points, requirements=["C", "W"])))

    def __len__(self) -> int:
        return len(self.screened.points)

    def regrouped(self, groups: np.ndarray) -> Self:
        """Return an index in which points of one group are not each other's neighbours."""
        return replace(self, screened=self.screened._replace(groups=groups.astype(np.int32)))

    def neighbours(
        self, rows: np.ndarray, count: int, threads: int = 1, among: np.ndarray | None = None
    ) -> Neighbours:
        """Return the `count` cheapest points of other groups for each of the points `rows`."""
        found = Neighbours.blank(len(rows), count)
        self._fill(found, lambda part: _rows_of(self.screened, rows[part]), threads, among)
        return found

    def nearest(
        self, queries: np.ndarray, count: int = 1, threads: int = 1, below: ArrayLike = np.inf
    ) -> Neighbours:
        """Return the `count` nearest points to each of `queries` (rows, features).

        `below` (rows, 1) leaves out those at that squared distance or more.
        """
        found = Neighbours.blank(len(queries), count)
        found.costs[:] = below
        self._fill(found, lambda part: self.strangers(queries[part]), threads, among=None)
        return found

    def strangers(self, queries: np.ndarray) -> Screened:
        """Return rows from elsewhere as queries, in no point's group."""
        queries = np.require(queries, self.screened.points.dtype, requirements=["C", "W"])
        return self.frame.screened(queries)._replace(groups=np.full(len(queries), NOBODY, np.int32))

    def _fill(
        self,
        found: Neighbours,
        queries_of: Callable[[slice], Screened],
        threads: int,
        among: np.ndarray | None,
    ) -> None:
        """Search in tasks of whole tiles. Only the running tasks hold copies of their queries."""
        candidates = Lists.one(np.arange(len(self)) if among is None else among)
        terms_per_query = len(candidates.items) * self.screened.points.shape[1]
        size = max(len(found.costs) // threads, _FEWEST_TERMS_PER_TASK // terms_per_query)
        size = min(size, _MOST_TERMS_PER_TASK // terms_per_query, _MOST_QUERIES_PER_TASK)

        def search(part: slice) -> None:
            queries = queries_of(part)
            everyone = Lists.one(np.arange(len(queries.points)))
            search_lists(queries, everyone, self.screened, candidates, found.part(part))

        on_threads(search, slices(len(found.costs), size + TILE - size % TILE), threads)


def _rows_of(screened: Screened, rows: np.ndarray) -> Screened:
    points = screened.points[rows]
    return screened._replace(
        points=points,
        rough=points if screened.rough is screened.points else screened.rough[rows],
        sq_lengths=screened.sq_lengths[rows],
        lightness=screened.lightness[rows],
        groups=screened.groups[rows],
    )


def search_lists(
    queries: Screened, askers: Lists, candidates: Screened, lists: Lists, found: Neighbours
) -> None:
    """Run the kernel of that name, in a workspace of its own."""
    n_features = queries.rough.shape[1]
    steps_per_block = max(16, _BLOCK_VALUES // products.ROWS_PER_STEP // n_features)
    block_rows = steps_per_block * products.ROWS_PER_STEP
    space = products.Workspace(
        tile=aligned_zeros((n_features, TILE), np.float32),
        products=aligned_zeros((products.ROWS_PER_STEP, TILE), np.float32),
        sq_lengths=np.zeros(TILE, np.float32),
        lightness=np.zeros(TILE, np.float32),
        worst=np.zeros(TILE, np.float32),
        block=aligned_zeros((block_rows, n_features), np.float32),
        block_sq_lengths=np.zeros(block_rows, np.float32),
        block_lightness=np.zeros(block_rows, np.float32),
    )
    products.search_lists(queries, askers, candidates, lists, space, found)
