import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.nearest import CentreSearch
from scalable_hc.core.micro.sums import CentreSums
from tests.helpers import ROOT, blobs


@given(
    n_features=st.integers(1, 300),
    n_rows=st.integers(0, 300),
    n_centres=st.integers(1, 150),
    n_pivots=st.sampled_from([0, 1, 5, 16]),
    offset=st.sampled_from([0, 1e9]),
    unit=st.sampled_from([1, 1e-30, 1e30]),
)
@example(1, 33, 5, 0, 0, 1)
@example(4, 257, 150, 16, 1e9, 1)
@example(300, 31, 3, 5, 0, 1)
def test_agrees_with_brute_force(n_features, n_rows, n_centres, n_pivots, offset, unit):
    points = (blobs(n_rows + n_centres, n_features, 6, seed=n_rows)[0] + offset) * unit
    rows, centres = points[:n_rows], points[n_rows:]
    block = np.ascontiguousarray(rows.T)
    found = CentreSearch(centres, centres[:n_pivots])(block)
    sq_distances = cdist(rows, centres, "sqeuclidean")
    best, close = sq_distances.min(axis=1), {"rtol": 2e-3, "atol": 1e-6 * unit**2}
    np.testing.assert_allclose(sq_distances[np.arange(n_rows), found.centre], best, **close)
    np.testing.assert_allclose(found.sq_distance, best, **close)
    totals = np.zeros_like(centres)
    np.add.at(totals, found.centre, rows)
    np.testing.assert_allclose(
        CentreSums.of(block, np.ones(n_rows), found, n_centres).totals, totals
    )


@pytest.mark.parametrize("processor", ["generic", "avx2"])
def test_agrees_on_other_processors(processor, tmp_path):
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    if processor == "avx2":
        from llvmlite.binding import get_host_cpu_features

        if platform.machine() != "x86_64" or not get_host_cpu_features()["avx2"]:
            pytest.skip("this processor has no AVX2")
        settings |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    script = (
        "import tests.conftest, tests.core.micro.test_nearest as t\n"
        "from scalable_hc.native import simd\n"
        "t.test_agrees_with_brute_force()\n"
        "print(simd.REGISTER_BYTES)"
    )
    line = [sys.executable, "-c", script]
    printed = subprocess.check_output(line, cwd=ROOT, env=os.environ | settings, text=True)
    assert int(printed) == {"generic": 16, "avx2": 32}[processor]


@given(seed=st.integers(0, 99), n_features=st.sampled_from([2, 4, 9]))
def test_a_row_on_a_tie_gets_one_centre_whatever_its_neighbours(seed, n_features):
    rng = np.random.default_rng(seed)
    centres = 2.0 * rng.integers(0, 6, (200, n_features))
    block = rng.integers(0, 12, (n_features, 1500)).astype(float)
    search, order = CentreSearch(centres, centres[:16]), rng.permutation(1500)[:700]
    assert (search(block[:, order]).centre == search(block).centre[order]).all()


def test_fine_structure_far_from_the_middle_is_resolved():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(60, 8)) + np.repeat([0, 3e3, -3e3], 20)[:, None]
    found = CentreSearch(centres)((centres + rng.normal(0, 0.05, centres.shape)).T)
    assert found.centre.tolist() == list(range(60))


@pytest.mark.parametrize(("spread", "pruned"), [(1, True), (40, False)])
def test_the_sample_decides_whether_to_prune(spread, pruned):
    rows = blobs(20_000, 16, 12, spread=spread)[0]
    assert (Centres.tuned(rows[:512], rows.T).pivots is not None) == pruned
