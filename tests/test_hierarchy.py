import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import cosine_similarity

import scalable_hc as shc
from scalable_hc.cluster.options import GEOMETRIC_METRICS, LINKAGES, SCIPY_METRICS
from tests import reference
from tests.helpers import blobs

PAIRWISE = ["average", "complete", "single", "weighted"]
BOTTOM_UP = ["ward", "centroid", "median", *PAIRWISE]
USING_WEIGHTS = ["ward", "centroid", "average", "complete", "single"]
BOOLEAN_METRICS = {
    "dice",
    "hamming",
    "jaccard",
    "rogerstanimoto",
    "russellrao",
    "sokalsneath",
    "yule",
}

TREES = [name for name in LINKAGES if name != "auto"]


@pytest.mark.parametrize("shape", [(2, 1), (33, 2), (1500, 1), (1500, 4), (900, 9), (600, 70)])
@pytest.mark.parametrize("method", BOTTOM_UP)
def test_equals_scipy(method, shape):
    rows = blobs(*shape, spread=4)[0]
    np.testing.assert_allclose(shc.linkage(rows, method), hierarchy.linkage(rows, method), 1e-7)


@pytest.mark.parametrize("metric", sorted({*GEOMETRIC_METRICS, *SCIPY_METRICS} - BOOLEAN_METRICS))
@pytest.mark.parametrize("method", PAIRWISE)
def test_equals_scipy_under_each_metric(method, metric):
    rows = np.random.default_rng(1).random((150, 6))
    expected = hierarchy.linkage(rows, method, metric)
    np.testing.assert_allclose(shc.linkage(rows, method, metric), expected, 1e-7)


@pytest.mark.parametrize("metric", sorted(BOOLEAN_METRICS))
def test_single_heights_equal_scipy_under_boolean_metrics(metric):
    rows = np.random.default_rng(1).random((60, 40)) < 0.5
    expected = hierarchy.linkage(rows, "single", metric)[:, 2]
    np.testing.assert_allclose(shc.linkage(rows, "single", metric)[:, 2], expected)


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_cosine_on_means_is_euclidean_on_unit_rows(method):
    rows = blobs(200, 5)[0]
    expected = hierarchy.linkage(rows / np.linalg.norm(rows, axis=1, keepdims=True), method)
    np.testing.assert_allclose(shc.linkage(rows, method, "cosine"), expected, 1e-7)


@pytest.mark.parametrize("method", BOTTOM_UP)
def test_precomputed_distances_square_or_condensed_are_left_intact(method):
    condensed = pdist(blobs(80)[0])
    before, expected = condensed.copy(), hierarchy.linkage(condensed, method)
    np.testing.assert_allclose(shc.linkage(condensed, method), expected)
    np.testing.assert_allclose(shc.linkage(squareform(condensed), method, "precomputed"), expected)
    assert (condensed == before).all()


@given(seed=st.integers(0, 9999), n=st.integers(2, 11), method=st.sampled_from(USING_WEIGHTS))
def test_weighted_trees_equal_the_slow_reference(seed, n, method):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(n, 1 + seed % 4)), rng.lognormal(0, 2, n)
    expected = reference.agglomerate(rows, weights, method)
    for given_as in (rows, pdist(rows)):
        found = reference.merges_of(shc.linkage(given_as, method, weights=weights))
        reference.assert_same_merges(found, expected)


@pytest.mark.parametrize(
    ("method", "metric"),
    [
        *((m, "euclidean") for m in LINKAGES if m not in ("genie", "auto")),
        ("average", "mahalanobis"),
    ],
)
def test_weighted_leaves_act_as_repeated_rows(method, metric):
    rows = blobs(300, spread=5)[0]
    weights = np.random.default_rng(0).integers(1, 6, 300)
    owner = np.repeat(np.arange(300), weights)
    build = shc.linkage if method == "divisive" else hierarchy.linkage
    repeated = reference.merges_of(build(rows[owner], method, metric))[-299:]
    expected = [(frozenset(owner[list(leaves)]), height) for leaves, height in repeated]
    found = reference.merges_of(shc.linkage(rows, method, metric, weights=weights))
    reference.assert_same_merges(found, expected)


def test_light_leaves_merge_first():
    matrix = shc.linkage([[0], [1], [10], [11]], weights=[100, 120, 50, 30])
    assert matrix[:, [0, 1, 3]].tolist() == [[2, 3, 2], [0, 1, 2], [4, 5, 4]]
    assert matrix[0, 2] == pytest.approx(np.sqrt(2 * 50 * 30 / 80))


@given(seed=st.integers(0, 999), n=st.integers(2, 400), method=st.sampled_from(TREES))
def test_ties_and_duplicates_give_a_valid_tree(seed, n, method):
    rows = np.random.default_rng(seed).integers(0, 4, (n, 2)) * 0.1
    as_distances = seed % 2 and method != "divisive"
    matrix = shc.linkage(pdist(rows) if as_distances else rows, method)
    assert hierarchy.to_tree(matrix).count == n
    assert np.count_nonzero(matrix[:, 2] > 1e-9) == len(np.unique(rows, axis=0)) - 1
    if method in ("ward", "divisive"):
        total = reference.squared_error(rows, np.ones(n))
        assert (matrix[:, 2] ** 2).sum() / 2 == pytest.approx(total)


@given(seed=st.integers(0, 999), n=st.integers(2, 60))
def test_divisive_splits_are_two_means_optima_with_the_largest_error_first(seed, n):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(n, 3)), rng.lognormal(0, 1, n)
    matrix = shc.linkage(rows, "divisive", weights=weights)
    members = [[leaf] for leaf in range(n)] + [sorted(m) for m, _ in reference.merges_of(matrix)]
    errors = [reference.squared_error(rows[m], weights[m]) for m in members[n:]]
    assert errors == sorted(errors)
    for left, right, height, _ in matrix:
        a, b = members[int(left)], members[int(right)]
        assert height == pytest.approx(reference.height(rows, weights, a, b, "ward", None))
        means = np.array([np.average(rows[side], 0, weights[side]) for side in (a, b)])
        nearest = np.linalg.norm(rows[a + b, None] - means, axis=2).argmin(axis=1)
        assert nearest.tolist() == [0] * len(a) + [1] * len(b)


@pytest.mark.parametrize("method", ["ward", "centroid", "divisive"])
def test_an_offset_costs_no_digits(method):
    far = blobs(200)[0] + 1.7e12
    np.testing.assert_allclose(shc.linkage(far, method), shc.linkage(far - 1.7e12, method), 1e-9)


def test_takes_scipy_s_arguments_by_name_and_in_order():
    rows = blobs(40)[0]
    options = {"y": rows, "method": "average", "metric": "chebychev", "optimal_ordering": True}
    expected = hierarchy.linkage(**options)
    assert not np.allclose(expected, hierarchy.linkage(rows, "average", "chebyshev"))
    np.testing.assert_allclose(shc.linkage(**options), expected)
    np.testing.assert_allclose(shc.linkage(*options.values()), expected)


@pytest.mark.parametrize("method", BOTTOM_UP)
def test_optimal_ordering_of_distances_equals_scipy(method):
    condensed = pdist(blobs(40)[0])
    expected = hierarchy.linkage(condensed, method, optimal_ordering=True)
    np.testing.assert_allclose(shc.linkage(condensed, method, optimal_ordering=True), expected)


@given(seed=st.integers(0, 999), n=st.integers(2, 60), method=st.sampled_from(BOTTOM_UP))
def test_distances_of_no_geometry_equal_scipy(seed, n, method):
    condensed = np.random.default_rng(seed).random(n * (n - 1) // 2)
    np.testing.assert_allclose(shc.linkage(condensed, method), hierarchy.linkage(condensed, method))


def test_a_function_as_metric_may_handle_missing_values():
    def gap(u, v):
        return np.nansum(np.abs(u - v))

    rows = blobs(40, 4)[0]
    rows[::5, 0] = np.nan
    expected = hierarchy.linkage(rows, "average", gap)
    np.testing.assert_allclose(shc.linkage(rows, "average", gap), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 1e-4, 0.2])
def test_rounding_in_one_minus_a_similarity_is_accepted(noise):
    rng = np.random.default_rng(0)
    rows = np.tile(rng.normal(size=384) + rng.normal(0, noise, (30, 384)), (2, 1)).astype("f4")
    square = 1 - cosine_similarity(rows) - np.float32(2e-7)
    assert squareform(square, checks=False).min() < 0
    found = shc.linkage(square, "single", "precomputed")[:, 2]
    np.testing.assert_allclose(found, hierarchy.linkage(rows, "single", "cosine")[:, 2], atol=2e-6)
    assert found.min() == 0


def test_square_distances_taken_as_rows_get_scipy_s_warning():
    square = squareform(pdist(blobs(20)[0]))
    with pytest.warns(hierarchy.ClusterWarning, match="precomputed") as caught:
        shc.linkage(square)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        shc.linkage(square + 1)


def test_a_whole_number_of_neighbors_may_be_a_float():
    rows = blobs(40)[0]
    assert np.array_equal(shc.linkage(rows, n_neighbors=5.0), shc.linkage(rows, n_neighbors=5))


def test_one_row_has_an_empty_tree():
    assert shc.linkage([[1.0, 2.0]]).shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0], [np.nan]]}, "NaN"),
        ({"X": [[0], [1e300]]}, "beyond"),
        ({"X": np.empty((0, 2))}, "shape"),
        ({"X": [1, 2], "method": "single"}, "reshape"),
        ({"X": []}, "shape"),
        ({"X": [["a"], ["b"]]}, "array of numbers"),
        ({"X": [1, 1, -0.1]}, "a distance is -0.1"),
        ({"X": [1, 1, 1], "method": "divisive"}, "needs coordinates"),
        ({"X": [1, 1, 1], "n_neighbors": 1}, "on a graph needs coordinates"),
        ({"X": [[1, 0.5], [0.5, 1]], "metric": "precomputed"}, "one minus"),
        ({"metric": lambda u, v: 1.0}, "not a function"),
        ({"metric": lambda u, v: np.nan, "method": "single"}, "returned NaN"),
        ({"metric": lambda rows: np.zeros((2, 2)), "method": "single"}, "for 3 rows"),
        ({"optimal_ordering": [1, 2, 3]}, "weights="),
        ({"method": "wart"}, "Did you mean 'ward'"),
        ({"metric": "cityblock"}, "works on means"),
        ({"method": "centroid", "n_neighbors": 2}, "cannot follow a graph"),
        ({"weights": [1, 0, 1]}, "Row 1 has weight 0"),
        ({"weights": [1, -1, 1]}, "at least 0"),
        ({"weights": [1]}, "Expected 3 weights"),
        ({"connectivity": np.ones((2, 2))}, "each of the 3 rows"),
        ({"X": [[0, 1], [2, 0]], "method": "single", "metric": "precomputed"}, "symmetric"),
        ({"X": [[1, 1], [1, 2]], "method": "single", "metric": "correlation"}, "undefined"),
        ({"X": np.zeros((3_000_000, 1)), "method": "average"}, r"33,527.6 GiB.*micro-clusters"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        shc.linkage(**{"X": [[1.0], [2.0], [4.0]], **arguments})
