"""The rules that always hold, and the quality of the segments."""

import shutil
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import scalable_hc as shc
from scalable_hc.cluster.options import LINKAGES
from tests import reference
from tests.helpers import blobs, canonical, columns_of, customers, labels, new_workspace, segments

TYPES = [pa.float64(), pa.float32(), pa.float16(), pa.int64(), pa.int16(), pa.decimal128(12, 2)]


@st.composite
def sharded_tables(draw):
    """Return a table of whole numbers with nulls, and the same rows as unlike shards."""
    n_rows, rng = draw(st.integers(30, 400)), np.random.default_rng(draw(st.integers(0, 999)))
    columns = {"id": pa.array([f"c{row}" for row in range(n_rows)])}
    for name in "abcd"[: draw(st.integers(1, 4))]:
        nulls = rng.random(n_rows) < draw(st.sampled_from([0, 0.1, 0.5]))
        columns[name] = pa.array(rng.integers(0, 1000, n_rows) * 1.0, mask=nulls)
    table, shards = pa.table(columns), []
    ends = [0, *sorted(draw(st.lists(st.integers(0, n_rows), max_size=5))), n_rows]
    for start, stop in pairwise(ends):
        part, order = table.slice(start, stop - start), draw(st.permutations(list(columns)))
        kind = draw(st.sampled_from(TYPES))
        shards.append({n: part[n] if n == "id" else part[n].cast(kind) for n in order})
    return table, shards


@given(
    sharded_tables(),
    st.sampled_from([8, 512, "rows"]),
    st.sampled_from(LINKAGES),
    st.integers(1, 99),
)
@settings(max_examples=25)
def test_the_rules_hold_for_any_schema_nulls_and_sharding(tables, clusters, linkage, group_rows):
    table, shards = tables
    options = {"micro_clusters": clusters, "tree_linkage": linkage, "micro_sample": 512}
    with new_workspace() as work:
        for n, shard in enumerate(shards):
            work.write(shard, f"part-{n}.parquet", row_group_size=group_rows)
        run = work.run([5, 2], **options)
        found = labels(run)
        assert found["id"].to_pylist() == table["id"].to_pylist()
        for k in (5, 2):
            by_order = run.model.linkage_matrix.copy()
            by_order[:, 2] = np.arange(len(by_order))
            cut = hierarchy.fcluster(by_order, k, "maxclust")[found["micro_cluster"].to_numpy()]
            assert canonical(found[f"segment_k{k}"]) == canonical(cut)
            assert len(set(cut)) == k
        assert labels(shc.predict(work.store, work.table, work.folder / "out")).equals(found)
        work.shard(table.select(next(list(shard) for shard in shards if len(shard["id"]))), 1)
        assert (
            labels(work.fresh([5, 2], engine_workers=1, **options))["micro_cluster"]
            == found["micro_cluster"]
        )


MODES = [
    {},
    {"micro_clusters": "rows"},
    {"tree_neighbors": 6},
    {"tree_neighbors": 6, "micro_clusters": "rows", "tree_linkage": "average"},
    {"tree_metric": "cosine", "tree_linkage": "complete"},
    {"tree_metric": "canberra", "tree_linkage": "average", "micro_clusters": "rows"},
    {"tree_linkage": "divisive"},
    {"cut_refine": False},
    {"cut_refine": True, "tree_linkage": "centroid"},
    {"cut_refine": True, "micro_clusters": "rows"},
    {"tree_metric": "cosine"},
    {"input_weight": "w", "output_distance": True},
    {"input_filter": ["w", ">", 0], "output_distance": True},
]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_predict_repeats_a_run_and_a_plain_cut_equals_a_fresh_one(work, mode):
    work.shard(customers(2500, spread=6) | {"w": np.arange(2500) % 3}, 2)
    run = work.run([6, 3], features_exclude="w", **mode)
    assert labels(shc.predict(work.store, work.table, work.folder / "out")).equals(labels(run))
    fresh = work.fresh(9, features_exclude="w", **mode)
    shutil.rmtree(work.table)
    cut = shc.cut(work.store, 9)
    assert labels(cut)["micro_cluster"] == labels(run)["micro_cluster"]
    assert len(set(zip(segments(cut), segments(run), strict=True))) == 9
    if run.summary["tree"]["cells"] is None:
        assert canonical(segments(cut)) == canonical(segments(fresh))
        assert labels(cut).drop_columns("segment").equals(labels(fresh).drop_columns("segment"))


def test_the_saved_config_repeats_the_run(work):
    work.write(customers() | {"plan": ["a", "b"] * 1500})
    run = work.run(features_importance={"x0": 2})
    again = shc.run(f"{run.path}/config.yaml", {"output.path": work.folder / "again"})
    assert labels(again).equals(labels(run))
    assert shc.update(f"{run.path}/config.yaml").status == "unchanged"


def test_a_first_run_numbers_segments_by_size_and_nests_levels(work):
    work.write(customers(spread=5))
    run = work.run([8, 3])
    found, table = (
        labels(run).to_pydict(),
        pq.read_table(f"{run.path}/segments.parquet").to_pylist(),
    )
    assert list(found) == ["id", "segment", "segment_k8", "segment_k3", "micro_cluster"]
    fine = [row for row in table if row["k"] == 8]
    assert [row["rows"] for row in fine] == sorted(np.bincount(found["segment"]), reverse=True)
    assert {(r["segment"], r["parent"]) for r in fine} == set(
        zip(found["segment"], found["segment_k3"], strict=True)
    )


def test_distances_are_to_the_centre(work):
    rows = blobs(2000)[0]
    run = work.cluster(rows, 4, micro_clusters=16, output_distance=True)
    nearest = np.linalg.norm(rows[:, None] - run.model.leaves.centres.points, axis=2).min(axis=1)
    np.testing.assert_allclose(segments(run, "distance"), nearest, 1e-5)


@pytest.mark.parametrize("shape", ["skewed", "overlapping"])
def test_the_cut_is_about_as_good_as_exact_ward(work, shape):
    rows = blobs(4000, 6, 9, spread=9)[0]
    rows = np.exp(rows / 25) if shape == "skewed" else rows
    run, exact = work.cluster(rows, [4, 8, 16]), hierarchy.linkage(rows, "ward")
    ratios = [
        reference.error_of_cut(rows, segments(run, f"segment_k{k}"))
        / reference.error_of_cut(rows, hierarchy.fcluster(exact, k, "maxclust"))
        for k in (4, 8, 16)
    ]
    assert np.mean(ratios) <= 1.03


@pytest.mark.parametrize(
    ("mode", "noise"),
    [({"tree_linkage": "single"}, 0), ({"tree_neighbors": 5}, 0), ({"tree_neighbors": 5}, 200)],
)
def test_two_moons(work, mode, noise):
    rows, truth = make_moons(200_000, noise=0.05, random_state=0)
    background = np.random.default_rng(0).uniform(rows.min(0), rows.max(0), (noise, 2))
    work.write(columns_of(np.vstack([rows, background])))
    assert adjusted_rand_score(truth, segments(work.run(2, **mode))[:200_000]) >= 0.99


def test_k_auto_reports_its_runners_up(work):
    work.write(customers(k=6, n_features=8))
    summary = work.run(features_scale="none").summary
    assert (summary["k"], summary["suggestion"]["clear"]) == (6, True)
    for other in summary["suggestion"]["runners_up"]:
        assert other["height_ratio"] < summary["quality"]["height_ratio"]
        assert other["silhouette"] < summary["quality"]["silhouette"]


def test_the_micro_clusters_grow_with_a_large_k(work):
    work.write(customers(4000))
    run = work.run(600, cut_stability=False)
    assert len(set(segments(run))) == 600
    assert run.saved.settings.micro.clusters == 1200
