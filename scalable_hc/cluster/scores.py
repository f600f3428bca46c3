"""How sure a row's segment is: which other came second, and how far off their border is.

Two points decide it: the nearest of the row's own segment, and the nearest of any other. They are
cells in a settled model, and else centres. The *margin* is 1 less the ratio of their distances.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.groups import looked_up
from scalable_hc.cluster.micro.centres import Assignment, Centres
from scalable_hc.cluster.micro.contest import Entrants, Nearest, contest, search_and_contest
from scalable_hc.cluster.micro.search import SearchIndex
from scalable_hc.cluster.oddness import OUTLIER, Oddness
from scalable_hc.native.compiling import kernel
from scalable_hc.native.scaler import RawRows

# Of more centres than this, an even choice stands for the other segments.
_MOST_RIVALS = 8_192
_PAIRS_PER_STEP = 1 << 20


class Scores(NamedTuple):
    """By row. An outlier's runner-up is its nearest segment, and its border is the limit."""

    segment: np.ndarray
    oddness: np.ndarray
    runner_up: np.ndarray  # -1 where there is only one segment
    margin: np.ndarray


class _Duel(NamedTuple):
    """By row, the squared distances to the deciding points."""

    rival: np.ndarray  # its place in `Scorer._points`
    to_own: np.ndarray
    to_rival: np.ndarray
    runner_up: np.ndarray


@dataclass(frozen=True, eq=False)
class Scorer:
    centres: Centres
    segment_of_centre: np.ndarray  # int32 ids
    oddness: Oddness

    def scores(self, rows: RawRows, assignment: Assignment) -> Scores:
        """Score rows that have been assigned to the centres."""
        segment = looked_up(self.segment_of_centre, assignment.centres)
        return self._scores(segment, *self._duel(rows, assignment, segment))

    def assign_and_score(self, rows: RawRows) -> tuple[Assignment, Scores]:
        """Do both in one reading of the rows, where the centres allow that."""
        index = self.centres.index
        if self._rivals is None or not isinstance(index, SearchIndex):
            assignment = self.centres.assign(rows)
            return assignment, self.scores(rows, assignment)
        # Centres without cells are searched as one cell, whose segment is never looked up.
        segments = np.concatenate([self._rivals[1][: index.n_cells], self.segment_of_centre])
        assignment, found = search_and_contest(self._entrants, rows, index, segments)
        return assignment, self._scores(found.own_group, *self._duel_of(found, assignment))

    def _scores(self, segment: np.ndarray, oddness: np.ndarray, duel: _Duel) -> Scores:
        # A row that is a leaf is at no distance from it, and would always have a margin of 1.
        blur = self.oddness.usual * self._sq_unit if self.centres.exact else 1e-30
        margin, runner_up = np.empty(len(segment), np.float32), duel.runner_up
        _fill_margins(duel.to_own, duel.to_rival, np.float32(blur), margin)
        if self.oddness.limit is not None:
            odd = np.flatnonzero(self.oddness.is_over(oddness))
            runner_up[odd], segment[odd] = segment[odd], OUTLIER
            margin[odd] = 1 - self.oddness.limit / oddness[odd]
        return Scores(segment, oddness, runner_up, margin)

    def deciding_points(self, rows: RawRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the points (rows, features) of each row's nearest segment, and of its rival."""
        assignment = self.centres.assign(rows)
        _, duel = self._duel(rows, assignment, self.segment_of_centre[assignment.centres])
        own, cells = assignment.centres, self.centres.cells
        if cells is not None:  # A cell's rival is a cell, and a centre's is a centre.
            n_cells = len(cells.points)
            own = np.where(duel.rival < n_cells, cells.of_centre[own], n_cells + own)
        rival = np.where(duel.runner_up == OUTLIER, own, duel.rival)
        return self._points[own], self._points[rival]

    @property
    def _sq_unit(self) -> float:
        return self.oddness.index.frame.unit**2

    @cached_property
    def _points(self) -> np.ndarray:
        """The cells, if there are any, and then the centres."""
        cells, points = self.centres.cells, self.centres.points
        return points if cells is None else np.concatenate([cells.points, points])

    @cached_property
    def _rivals(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The places in `_points` to search, and their segments; None if a cell has several."""
        cells, segments = self.centres.cells, self.segment_of_centre
        if cells is None:
            places = np.arange(0, len(segments), -(-len(segments) // _MOST_RIVALS))
            # A small segment must not be missed, unless most are small.
            firsts = np.unique(segments, return_index=True)[1]
            places = np.union1d(places, firsts[:_MOST_RIVALS])
            return places.astype(np.int32), segments[places]
        of_cell = np.empty(len(cells.points), np.int32)
        of_cell[cells.of_centre] = segments
        is_whole = np.array_equal(of_cell[cells.of_centre], segments)
        return (np.arange(len(of_cell), dtype=np.int32), of_cell) if is_whole else None

    @cached_property
    def _entrants(self) -> Entrants:
        assert self._rivals is not None
        places, segments = self._rivals
        return Entrants.of(self.oddness.index, self._points[places], segments)

    def _duel(
        self, rows: RawRows, assignment: Assignment, segment: np.ndarray
    ) -> tuple[np.ndarray, _Duel]:
        """Return each row's oddness, and its duel."""
        if self._rivals is None:
            points, step = rows.encoded().block.T, max(1, _PAIRS_PER_STEP // len(self.centres))
            parts = [
                self._duel_in_cells(points[at : at + step], assignment.centres[at : at + step])
                for at in range(0, max(1, len(points)), step)
            ]
            duel = _Duel(*map(np.concatenate, zip(*parts, strict=True)))
            return self.oddness.of(rows), duel
        return self._duel_of(contest(self._entrants, rows, segment), assignment)

    def _duel_of(self, found: Nearest, assignment: Assignment) -> tuple[np.ndarray, _Duel]:
        assert self._rivals is not None
        (places, segments), cells = self._rivals, self.centres.cells
        rival, to_own = found.rival, found.to_own
        if cells is None:
            rival, to_own = looked_up(places, rival), assignment.sq_distances * self._sq_unit
        runner_up = looked_up(segments, found.rival)
        oddness = self.oddness.of_sq_distances(found.to_anchor)
        return oddness, _Duel(rival, to_own, found.to_rival, runner_up)

    def _duel_in_cells(self, rows: np.ndarray, centres: np.ndarray) -> _Duel:
        """After a finer cut, the nearest border can lie between cells or inside the row's own."""
        from scipy.spatial.distance import cdist

        cells, segments, each = self.centres.cells, self.segment_of_centre, np.arange(len(rows))
        assert cells is not None
        n_cells, cell = len(cells.points), cells.of_centre[centres]
        to_points = cdist(rows, self._points, "sqeuclidean") * self._sq_unit
        to_cells, to_centres = to_points[:, :n_cells], to_points[:, n_cells:]
        # Each centre of another segment is reached through its cell, unless that is the row's own.
        is_inside = cells.of_centre == cell[:, None]
        to_own = np.where(is_inside, to_centres[each, centres, None], to_cells[each, cell, None])
        to_rival = np.where(is_inside, to_centres, to_cells[:, cells.of_centre])
        to_rival[segments == segments[centres, None]] = np.inf
        closeness = to_own / to_rival.clip(1e-30)
        is_closest = closeness == closeness.max(axis=1, keepdims=True)
        best = np.where(is_closest & (to_rival < np.inf), to_centres, np.inf).argmin(axis=1)
        inside, to_best = is_inside[each, best], to_rival[each, best]
        return _Duel(
            rival=np.where(inside, n_cells + best, cells.of_centre[best]),
            to_own=to_own[each, best],
            to_rival=to_best,
            runner_up=np.where(to_best < np.inf, segments[best], np.int32(OUTLIER)),
        )


@kernel
def _fill_margins(
    to_own: np.ndarray, to_rival: np.ndarray, blur: np.float32, margins: np.ndarray
) -> None:
    for row in range(len(margins)):
        ratio = np.sqrt((to_own[row] + blur) / (to_rival[row] + blur))
        margins[row] = max(np.float32(1) - ratio, np.float32(0))
