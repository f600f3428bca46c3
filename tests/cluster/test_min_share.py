import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cut_tree, fcluster, linkage
from scipy.ndimage import gaussian_filter
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import make_moons
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import scalable_hc as shc
from scalable_hc.cluster.divide import Divider
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.tree.build import Tree
from scalable_hc.cluster.tree.regroup import regrouped
from tests.helpers import canonical, columns_of, segments

LINKAGES = ["ward", "average", "complete", "single"]
TREES = {
    "settled": {},
    "plain": {"cut_refine": False},
    "single": {"tree_linkage": "single"},
    "exact": {"micro_clusters": "rows", "tree_linkage": "average"},
    "graph": {"tree_neighbors": 10},
}


@pytest.fixture
def work(work):
    """Unscaled, the groups of `uneven` are round and far apart."""
    work.usual = {"features.scale": "none", "cut.stability": False}
    return work


def uneven(seed=0, sizes=(1500, 800, 600, 60, 40)):
    """Three large groups and two small ones."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    centres = np.random.default_rng(1).normal(0, 15, (len(sizes), 3))
    return centres[truth] + np.random.default_rng(seed).normal(size=(len(truth), 3)), truth


def shares(found, weights=None):
    totals = np.bincount(found, weights)
    return totals[totals > 0] / totals.sum()


def largest_k(error):
    return int(re.search(r"largest k that works is (\d+)", str(error.value))[1])


@given(st.integers(0, 999), st.integers(2, 40), st.integers(1, 8), st.floats(0.01, 0.5))
def test_any_division_has_k_heavy_groups(seed, n_leaves, k, share):
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(n_leaves, 2)), rng.integers(0, 4, n_leaves) ** 3.0
    weights[0] += 1
    least, matrix = share * weights.sum(), linkage(points, "single")
    group = Divider(Leaves.of_points(points, weights), matrix, least).divided(k)
    if group is None:
        # With this much to spare, no leaf can get in the way.
        assert weights.sum() < k * (least + 4 * weights.max())
    else:
        assert set(group) == set(range(k))
        assert np.bincount(group, weights).min() >= least * (1 - 1e-9)


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 6))
def test_any_groups_become_a_cut_and_finer_cuts_last(seed, n_leaves, n_groups):
    rng = np.random.default_rng(seed)
    matrix = linkage(rng.normal(size=(n_leaves, 2)), "ward")
    finer = cut_tree(matrix, n_clusters=rng.integers(1, n_leaves + 1))[:, 0]
    group = np.array(canonical(rng.integers(n_groups, size=n_leaves)[finer]))
    changed = regrouped(Tree(matrix), np.ones(n_leaves), group).matrix
    assert (np.diff(changed[:, 2]) >= 0).all()
    for wanted in (group, finer):
        members = {leaf: [leaf] for leaf in range(n_leaves)}
        for row in range(n_leaves - 1 - wanted.max()):
            left, right = changed[row, :2].astype(int)
            members[n_leaves + row] = members.pop(left) + members.pop(right)
        assert all(len(set(wanted[leaves])) == 1 for leaves in members.values())


@pytest.mark.parametrize("tree", TREES)
def test_exactly_k_and_none_smaller(work, tree):
    rows, truth = uneven()
    work.write(columns_of(rows))
    settings = {"cut_min_share": 0.05, **TREES[tree]}
    found = segments(work.run(3, **settings))
    assert canonical(found[truth < 3]) == canonical(truth[truth < 3])
    for k, run in [(5, work.fresh(5, **settings)), *((k, shc.cut(work.store, k)) for k in (5, 9))]:
        assert len(shares(segments(run))) == k and shares(segments(run)).min() >= 0.05
    assert (segments(shc.cut(work.store, 3)) == found).all()


@pytest.mark.parametrize("tree", ["settled", "single"])
@pytest.mark.parametrize("command", ["run", "cut"])
def test_the_largest_k_that_works_does(work, tree, command):
    work.write(columns_of(uneven()[0]))
    settings = {"cut_min_share": 0.09, **TREES[tree]}
    work.run(3, **settings)

    def attempt(k):
        return work.fresh(k, **settings) if command == "run" else shc.cut(work.store, k)

    with pytest.raises(shc.ConfigError) as error:
        attempt(30)
    k = largest_k(error)
    with pytest.raises(shc.ConfigError):
        attempt(k + 1)
    found = shares(segments(attempt(k)))
    assert k in (10, 11) and len(found) == k and found.min() >= 0.09


def test_equal_rows_limit_k(work):
    with pytest.raises(shc.ConfigError) as error:
        work.cluster([5] * 80 + list(range(100, 120)), 4, cut_min_share=0.1)
    assert largest_k(error) == 3
    assert sorted(np.bincount(segments(work.run(3, cut_min_share=0.1)))) == [10, 10, 80]


@pytest.mark.parametrize(("k", "expected"), [("auto", 3), ("2..8", 3), ("4..8", 4), ([2, 5], 5)])
def test_an_open_k_gives_way(work, k, expected):
    work.write(columns_of(uneven()[0]))
    work.run(5)
    cut = shc.cut(work.store, k, overrides={"cut.min_share": 0.05})
    for run in (cut, work.fresh(k, cut_min_share=0.05)):
        finest = run.summary["levels"][-1]
        assert finest["k"] == expected and min(s["share"] for s in finest["segments"]) >= 0.05


def test_the_share_is_of_the_weight(work):
    rows, truth = uneven()
    weights = np.where(truth > 2, 10.0, 1.0)
    work.write(columns_of(rows) | {"w": weights})
    assert canonical(segments(work.run(5, input_weight="w", cut_min_share=0.1))) == canonical(truth)
    assert (
        shares(segments(work.run(5, input_weight="w", cut_min_share=0.12)), weights).min() >= 0.12
    )


def test_it_holds_for_the_rows_that_the_sample_missed(work, caplog):
    caplog.set_level("INFO", "scalable_hc")
    work.write(columns_of(uneven(sizes=(2000, 1804, 196))[0]))
    small_sample = {"micro_sample": 300, "micro_clusters": 40}
    for seed in range(6):
        run = work.run(3, cut_min_share=0.05, seed=seed, **small_sample)
        found = shares(segments(run))
        assert len(found) == 3 and found.min() >= 0.05
        assert sorted(s["share"] for s in run.summary["segments"]) == pytest.approx(sorted(found))
    assert "regrouped" in caplog.text


@pytest.mark.parametrize("command", ["run", "cut"])
def test_a_nearly_large_segment_grows_and_updates_leave_it(work, command):
    rng = np.random.default_rng(0)
    work.write(columns_of(np.column_stack([rng.exponential(size=5000), rng.random(5000)])))
    free = work.run(4)
    share = round(1.2 * shares(segments(free)).min(), 3)
    if command == "run":
        run = work.run(4, cut_min_share=share)
    else:
        run = shc.cut(work.store, 4, overrides={"cut.min_share": share})
        assert any(free.run_id in note for note in run.summary["notes"])
        assert np.mean(segments(run) == segments(free)) > 0.93
    for seed in (1, 2, 3):
        assert shares(segments(work.update(seed=seed))).min() >= share


def test_update_keeps_a_shrunken_segment_and_says_so(work):
    work.write(columns_of(uneven(sizes=(1500, 1300, 170))[0]))
    work.run(3, cut_min_share=0.05)
    work.write(columns_of(uneven(sizes=(1500, 1300, 130))[0]))
    run = work.update()
    assert any("segment 2 (4.44%)" in note for note in run.summary["notes"])
    shc.cut(work.store, 2)
    assert (segments(shc.cut(work.store, 3)) == segments(run)).all()
    mended = shc.cut(work.store, 3, overrides={"cut.min_share": 0.05})
    assert shares(segments(mended)).min() >= 0.05


def test_the_note_on_a_shrunken_segment_names_its_level(work):
    work.write(columns_of(uneven(sizes=(1500, 1300, 170))[0]))
    work.run([2, 3], cut_min_share=0.05)
    work.write(columns_of(uneven(sizes=(1500, 1300, 130))[0]))
    notes = " ".join(work.update().summary["notes"])
    assert "in segment_k3: segment 2 (4.44%)" in notes and "--merge" not in notes


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_single_linkage_sees_past_outliers(metric):
    moons, truth = make_moons(400, noise=0.04, random_state=0)
    rows = np.vstack([moons, [[-3, 3], [5, -3], [0, 6]]])
    data = rows if metric == "euclidean" else squareform(pdist(rows))
    model = shc.HierarchicalClustering(2, linkage="single", metric=metric, min_share=0.1).fit(data)
    assert adjusted_rand_score(truth, model.labels_[:400]) == 1
    assert len(shares(model.cut(8))) == 8 and shares(model.cut(8)).min() >= 0.1


def pieces(graph, found):
    """Count the connected pieces of all clusters together."""
    graph = graph.tocsr()
    return sum(connected_components(graph[found == c][:, found == c])[0] for c in set(found))


def picture(side, seed):
    rng = np.random.default_rng(seed)
    bands = gaussian_filter(rng.normal(size=(side, side, 3)), (3, 3, 0)).reshape(-1, 3)
    return bands / bands.std(axis=0) + rng.normal(0, 0.5, bands.shape), grid_to_graph(side, side)


@given(st.integers(0, 999), st.integers(2, 10), st.floats(0.3, 0.85), st.sampled_from(LINKAGES))
def test_regions_are_connected_at_every_cut(seed, k, fullness, linkage):
    rows, graph = picture(20, seed)
    options = {"linkage": linkage, "connectivity": graph, "min_share": fullness / k}
    model = shc.HierarchicalClustering(k, **options).fit(rows)
    for count, found in [(k, model.labels_), (k - 1, model.cut(k - 1))]:
        assert len(shares(found)) == pieces(graph, found) == count
        assert shares(found).min() >= fullness / k * (1 - 1e-9)
    in_order = model.linkage_matrix_.copy()
    in_order[:, 2] = np.arange(len(in_order))
    for count in (2, 15, 100):
        assert pieces(graph, fcluster(in_order, count, "maxclust")) == count


def test_only_an_island_that_is_too_small_joins_a_region_that_it_does_not_touch():
    rows, graph = picture(20, seed=0)
    column = np.arange(400) % 20
    part = np.where(np.arange(400) < 3, 2, column < 8)
    graph = graph.multiply(part[:, None] == part).tocsr()
    graph.eliminate_zeros()
    with pytest.warns(UserWarning, match="connected components"):
        found = shc.HierarchicalClustering(7, connectivity=graph, min_share=0.11).fit_predict(rows)
    assert len(set(found[:3])) == 1 and pieces(graph, found) == 8
    assert shares(found).min() >= 0.11


def spiral(n_rows=900):
    """Its turns lie so close that a straight slice would cross several."""
    rng = np.random.default_rng(0)
    angle = np.sqrt(np.linspace(4, 400, n_rows))
    rows = angle[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    rows += rng.normal(0, 0.1, rows.shape)
    return rows, kneighbors_graph(rows, 8)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "precomputed"])
def test_clusters_stay_connected_by_their_neighbours(metric):
    rows, _ = spiral()
    data = squareform(pdist(rows)) if metric == "precomputed" else rows
    options = {"linkage": "single", "metric": metric, "n_neighbors": 8, "min_share": 0.18}
    found = shc.HierarchicalClustering(5, **options).fit_predict(data)
    assert pieces(kneighbors_graph(data, 8, metric=metric), found) == 5
    assert shares(found).min() >= 0.18


def test_the_commands_keep_segments_connected(work):
    rows, graph = spiral()
    work.write(columns_of(rows))
    work.usual |= {"tree.neighbors": 8, "micro.clusters": "rows"}
    runs = [work.fresh(5, cut_min_share=0.19)]
    work.run(2)
    runs.append(shc.cut(work.store, 5, overrides={"cut.min_share": 0.19}))
    largest = shares(segments(work.run(2))).max()
    runs.append(shc.edit(work.store, split=[0], overrides={"cut.min_share": 0.49 * largest}))
    assert [pieces(graph, segments(run)) for run in runs] == [5, 5, 3]
