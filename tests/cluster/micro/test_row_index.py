import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scalable_hc.cluster.equal_rows import distinct_in_place
from scalable_hc.cluster.micro.row_index import RowIndex
from tests.cluster.neighbours.vectors import embeddings


@given(seed=st.integers(0, 999), n_rows=st.integers(1, 80))
def test_distinct_rows_come_out_the_same_in_any_order(seed, n_rows):
    rng = np.random.default_rng(seed)
    rows = rng.choice([-1.0, -0.0, 0.0, 1.0], (n_rows, 3)).astype(np.float32)
    distinct, places = distinct_in_place(rows.copy())
    assert len(distinct) == len(np.unique(rows + 0.0, axis=0))
    assert (distinct[places] == rows).all()
    assert (distinct_in_place(rng.permutation(rows))[0] == distinct).all()


@pytest.mark.parametrize(("approximate", "least_right"), [(False, 1), (True, 0.95)])
def test_own_rows_find_themselves_and_new_rows_their_nearest(approximate, least_right):
    rows = embeddings(3_300, 80)
    points = rows[:3_000] if approximate else rows[:3_000].astype(float)
    nearest, sq_distances = RowIndex(points, approximate).nearest(rows.astype(float))
    assert (nearest[:3_000] == np.arange(3_000)).all()
    assert not sq_distances[:3_000].any()
    assert (nearest[3_000:] == cdist(rows[3_000:], points).argmin(axis=1)).mean() >= least_right
