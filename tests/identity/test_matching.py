import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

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
