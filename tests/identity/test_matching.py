import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from scalable_hc import limits
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.identity.matching import SharedRows, _matched


@pytest.mark.parametrize("seed", range(20))
def test_ids_go_to_the_best_one_to_one_match(seed):
    rng = np.random.default_rng(seed)
    shared = rng.random(rng.integers(1, 6, 2)) ** 6
    now, before = (Segmentation(np.arange(k), np.arange(k)) for k in shared.shape)
    rows = SharedRows(*np.indices(shared.shape).reshape(2, -1), shared.ravel())
    ids = _matched(now, before, rows, 100).ids
    kept = sum(shared[new, old] for new, old in enumerate(ids) if old < 100)
    assert kept == pytest.approx(shared[linear_sum_assignment(shared, maximize=True)].sum())
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("most_segments", [0, 10])
def test_a_name_lasts_only_where_both_segments_are_mostly_the_same(most_segments, monkeypatch):
    monkeypatch.setattr(limits, "SEGMENTS", most_segments)
    # The new segments are the rows. The second has lost too much, and the third gained too much.
    shared = np.array([[2.0, 0, 0, 0], [1, 5, 0, 0], [0, 4, 6, 0], [0, 0, 0, 0]])
    now = Segmentation(np.arange(4), np.arange(4))
    before = Segmentation(np.arange(4), np.arange(10, 14), dict(enumerate("abcd", 10)))
    rows = SharedRows(*np.indices(shared.shape).reshape(2, -1), shared.ravel())
    level = _matched(now, before, rows, 100)
    assert (level.ids.tolist(), level.names) == ([10, 11, 12, 100], {10: "a"})
