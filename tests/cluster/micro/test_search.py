import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from scalable_hc.cluster.micro.centres import Cells, Centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.native.raw_columns import RawColumns
from scalable_hc.native.scaler import MISSING, RawRows
from scalable_hc.native.simd import REGISTER_BYTES
from tests.helpers import ROOT, blobs


def in_cells(points, n_cells):
    """Return centres whose first few are also the cells."""
    n_cells = min(n_cells, len(points))
    if not n_cells:
        return Centres(points)
    cell_of_centre = cdist(points, points[:n_cells]).argmin(axis=1)
    cell_of_centre[:n_cells] = np.arange(n_cells)
    return Centres(points, Cells(points[:n_cells], cell_of_centre))


@given(
    n_features=st.integers(1, 300),
    n_rows=st.integers(1, 700),
    n_centres=st.integers(2, 150),
    n_cells=st.sampled_from([0, 1, 5, 40]),
    offset=st.sampled_from([0, 1e9]),
    unit=st.sampled_from([1, 1e-30, 1e30]),
)
@example(1, 33, 5, 0, 0, 1)
@example(4, 257, 150, 16, 1e9, 1)
@example(300, 31, 3, 5, 0, 1)
def test_agrees_with_brute_force(n_features, n_rows, n_centres, n_cells, offset, unit):
    points = (blobs(n_rows + n_centres, n_features, 6, seed=n_rows)[0] + offset) * unit
    rows, centres = points[:n_rows], in_cells(points[n_rows:], n_cells)
    placement = Sample(rows.T, np.ones(n_rows)).placed(centres)
    found, everyone = placement.centre_of_row, np.arange(n_rows)
    sq_distances, close = cdist(rows, centres.points, "sqeuclidean"), (2e-3, 1e-6 * unit**2)
    if n_cells:
        cells = centres.cells.of_centre[found]
        to_cells = cdist(rows, centres.cells.points, "sqeuclidean")
        np.testing.assert_allclose(to_cells[everyone, cells], to_cells.min(axis=1), *close)
        sq_distances[cells[:, None] != centres.cells.of_centre] = np.inf
    np.testing.assert_allclose(sq_distances[everyone, found], sq_distances.min(axis=1), *close)
    np.testing.assert_allclose(placement.sq_distance_of_row, sq_distances.min(axis=1), *close)
    for centre in set(found):
        mean = rows[found == centre].mean(axis=0)
        np.testing.assert_allclose(placement.centroids[centre], mean, atol=1e-9 * unit)


@pytest.mark.parametrize("register_bytes", sorted({16, 32, 64} - {REGISTER_BYTES}))
def test_agrees_with_registers_of_other_widths(register_bytes, tmp_path):
    """Vectors too wide for this processor are split by LLVM, so any width runs on it."""
    settings = {"NUMBA_CACHE_DIR": str(tmp_path)}
    if register_bytes == 16:
        settings["NUMBA_CPU_NAME"] = "generic"
    features = {16: [], 32: ["+avx"], 64: ["+avx512f"]}[register_bytes]
    script = f"""
from scalable_hc.native import compiling
compiling.processor_features = lambda: {features}
import tests.conftest, tests.cluster.micro.test_search as t
t.test_agrees_with_brute_force()
for dtype, order in [("f4", "C"), ("f8", "C"), ("f4", "F")]:
    t.test_whole_rows_are_scaled_and_searched_like_the_reference(dtype, order, True)
print(t.REGISTER_BYTES)
"""
    line = [sys.executable, "-c", script]
    printed = subprocess.check_output(line, cwd=ROOT, env=os.environ | settings, text=True)
    assert int(printed) == register_bytes


@given(seed=st.integers(0, 99), n_features=st.sampled_from([2, 4, 9]))
def test_a_row_on_a_tie_gets_one_centre_whatever_its_neighbours(seed, n_features):
    rng = np.random.default_rng(seed)
    centres = 2.0 * rng.integers(0, 6, (200, n_features))
    block = rng.integers(0, 12, (n_features, 1500)).astype(float)
    search, order = in_cells(centres, 16).of_block, rng.permutation(1500)[:700]
    assert (search(block[:, order]) == search(block)[order]).all()


@pytest.mark.parametrize("n_cells", [0, 60])
def test_fine_structure_far_from_the_middle_is_resolved(n_cells):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(60, 8)) + np.repeat([0, 3e3, -3e3], 20)[:, None]
    found = in_cells(centres, n_cells).of_block((centres + rng.normal(0, 0.05, centres.shape)).T)
    assert found.tolist() == list(range(60))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int32, np.uint8])
@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_are_read_in_any_type_and_layout(dtype, order):
    rows = np.random.default_rng(0).integers(0, 200, (900, 7))
    centres = in_cells(rows[:50] + 0.3, 5)
    stored = np.array(rows, dtype, order=order)[::-2, :]
    assert (centres.of_block(stored.T) == centres.of_block(rows[::-2].T * 1.0)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("unit_rows", [False, True])
def test_whole_rows_are_scaled_and_searched_like_the_reference(dtype, order, unit_rows):
    rng = np.random.default_rng(0)
    rows = np.array(rng.normal(size=(333, 11)), dtype, order=order)
    rows[rng.random(rows.shape) < 0.02] = np.nan
    rows[40], rows[41], rows[42] = np.nan, 0, 1e-30
    expected = np.nan_to_num(rows.astype(float))
    if unit_rows:
        expected = normalize(expected * np.where(np.arange(333) == 42, 1e30, 1)[:, None])
    centres = in_cells(rng.normal(size=(40, 11)), 3)

    raw = RawRows.as_they_are(RawColumns([rows.T], len(rows)), unit_rows)
    assignment = centres.assign(raw)
    np.testing.assert_allclose(raw.encoded().block.T, expected, atol=1e-12)
    assert (assignment.centres == centres.of_block(expected.T)).all()
    assert assignment.tally.counts[:, MISSING].tolist() == np.isnan(rows).sum(axis=0).tolist()
    assert assignment.tally.blank_rows == 1
    assert np.flatnonzero(assignment.is_zero).tolist() == ([40, 41] if unit_rows else [])


@pytest.mark.parametrize("size", [1e-320, 1e-150, 1e100])
def test_direction_survives_any_size(size):
    directions = np.array([[1.0, 0], [0, -1], [1, 1]])
    raw = RawRows.as_they_are(RawColumns([directions.T * size], 3), unit_rows=True)
    assert Centres(normalize(directions)).assign(raw).centres.tolist() == [0, 1, 2]
