"""The means of clusters while they merge, kept without a copy of the points."""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.core.neighbours.products import fetch_ahead, sq_distance
from scalable_hc.native.compiling import inlined

_NONE = -1


class ClusterMeans(NamedTuple):
    """A leaf's mean is its point, so only merged clusters take room: at most half of the leaves."""

    points: np.ndarray  # (leaves, features); never written to
    merged: np.ndarray  # (leaves / 2, features), of the same type
    place: np.ndarray  # by cluster, its row in `merged`, if it has one
    free: np.ndarray  # the unused rows of `merged`, as a stack
    n_free: np.ndarray  # (1,)

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        most_merged = len(points) // 2
        return cls(
            points=points,
            merged=np.empty((most_merged, points.shape[1]), points.dtype),
            place=np.full(len(points), _NONE, np.int32),
            free=np.arange(most_merged, dtype=np.int32)[::-1].copy(),
            n_free=np.array([most_merged]),
        )


@inlined
def sq_distance_between(means: ClusterMeans, a: int, b: int) -> float:
    points, merged, place = means.points, means.merged, means.place
    of_a = points[a] if place[a] == _NONE else merged[place[a]]
    of_b = points[b] if place[b] == _NONE else merged[place[b]]
    return sq_distance(of_a, of_b)


@inlined
def fetch_mean(means: ClusterMeans, cluster: int) -> None:
    """Start to bring a mean from memory, which will be measured soon."""
    place = means.place[cluster]
    fetch_ahead(means.points[cluster] if place == _NONE else means.merged[place])


@inlined
def join_means(means: ClusterMeans, kept: int, gone: int, pull: float) -> None:
    """Move the mean of `kept` by `pull` of the way to that of `gone`, and free the room of that."""
    points, merged, place, free, n_free = means
    of_kept = points[kept] if place[kept] == _NONE else merged[place[kept]]
    of_gone = points[gone] if place[gone] == _NONE else merged[place[gone]]
    if place[gone] != _NONE:
        free[n_free[0]] = place[gone]
        n_free[0] += 1
    if place[kept] == _NONE:
        n_free[0] -= 1
        place[kept] = free[n_free[0]]
    joint = merged[place[kept]]
    for feature in range(len(joint)):
        joint[feature] = of_kept[feature] + pull * (of_gone[feature] - of_kept[feature])
