import pickle
from dataclasses import replace

import numpy as np
import pytest

from scalable_hc.cluster.neighbours.approximate import ApproximateIndex, SearchWorkers
from tests.cluster.neighbours.vectors import embeddings, sq_distances_to_others


def searched(points, count, workers):
    index = ApproximateIndex.of(points, count, workers.threads, close_first=False)
    return index, index.neighbours(np.arange(len(points)), count, workers)


def true_recall(points, found):
    square, count = sq_distances_to_others(points), found.points.shape[1]
    last = np.partition(square, count - 1)[:, count - 1, None]
    return np.mean(np.take_along_axis(square, found.points, 1) <= last)


def noise():
    return np.random.default_rng(0).normal(size=(3_000, 80))


@pytest.mark.parametrize(
    ("points", "uses_axes"),
    [
        (embeddings(3_000, 150), True),
        (1e6 + embeddings(3_000, 70).astype(float), True),
        (noise(), False),
    ],
)
def test_nearly_all_neighbours_are_found_at_their_true_distances(points, uses_axes):
    index, found = searched(points, 10, SearchWorkers())
    assert (index.axes is not None) == uses_axes
    assert true_recall(points, found) > 0.95
    gaps = points[found.points] - points[:, None]
    np.testing.assert_allclose(found.costs, (gaps * gaps).sum(axis=2), rtol=1e-5)


def test_a_poor_recall_is_reported_as_it_is():
    index = ApproximateIndex.of(noise(), 10)
    index = replace(index, cells=replace(index.cells, most_probes=8))
    found = index.neighbours(np.arange(len(noise())), 10, SearchWorkers())
    assert true_recall(noise(), found) < 0.7
    assert index.recall(found, 1) == pytest.approx(true_recall(noise(), found), abs=0.03)


def test_neither_workers_nor_batches_change_a_result():
    def elsewhere(task, items):
        return [pickle.loads(pickle.dumps(task))(item) for item in items]

    points, queries = np.split(embeddings(9_100, 96), [9_000])
    index, alone = searched(points, 5, SearchWorkers())
    assert (searched(points, 5, SearchWorkers(3, elsewhere))[1].points == alone.points).all()
    one_by_one = [index.nearest(query[None]).points[0] for query in queries]
    assert (index.nearest(queries).points == one_by_one).all()


@pytest.mark.parametrize("n_points", [2, 3, 40])
def test_a_handful_of_points_can_be_searched(n_points):
    points = embeddings(n_points, 70)
    assert true_recall(points, searched(points, n_points - 1, SearchWorkers())[1]) == 1
