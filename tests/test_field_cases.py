"""Small inputs on which the usual tools have been reported to fail."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.exceptions import ConvergenceWarning

import scalable_hc as shc
from scalable_hc.config.load import load_config
from scalable_hc.engine import Engine
from scalable_hc.tables.table import open_table
from tests.helpers import canonical, column_of, columns_of, labels, segments


def sizes(run):
    return [segment["rows"] for segment in run.summary["segments"]]


def test_several_cuts_equal_the_single_cuts(work):
    run = work.cluster([0, 1, 3, 7], [2, 4])
    assert canonical(segments(run, "segment_k2")) == canonical(segments(run)) == [0, 0, 0, 1]
    assert canonical(segments(run, "segment_k4")) == [0, 1, 2, 3]
    assert sizes(work.cluster([0, 10, 13], 3)) == [1, 1, 1]
    with pytest.raises(shc.ConfigError, match=r"cut\.k"):
        work.cluster([0, 1, 3, 7, 15], 0)


def test_a_cut_on_a_tie_gives_exactly_k(work):
    run = work.cluster([0, 1, 10, 11, 30, 31], 4)
    assert sizes(run) == [2, 2, 1, 1]
    assert "falls on a tie" in run.summary["notes"][0]


@pytest.mark.parametrize(
    ("rows", "k", "distinct"), [([(7, 7)] * 6, 3, 1), ([[0], [5], [20]] * 4, 5, 3)]
)
def test_equal_rows_share_a_segment(work, rows, k, distinct):
    with pytest.raises(shc.ConfigError, match=f"{distinct} distinct row"):
        work.cluster(rows, k)
    with pytest.raises(shc.ScalableHCError, match=f"{distinct} distinct row"):
        work.run(k)
    with pytest.warns(ConvergenceWarning):
        assert len(set(shc.HierarchicalClustering(k).fit_predict(rows))) == distinct


def test_an_inversion(work):
    rows = [(0, 0), (2, 0), (1, 1.8)]
    run = work.cluster(rows, 2, tree_linkage="centroid")
    assert segments(run).tolist() == [0, 0, 1]
    np.testing.assert_allclose(run.model.linkage_matrix[:, 2], [2, 1.8])
    assert "1 inversion" in Path(run.report_path).read_text()
    assert canonical(segments(shc.cut(work.store, height=1.9))) == [0, 0, 1]


def test_a_long_chain(work):
    run = work.cluster(np.arange(1500) ** 2, 3, tree_linkage="single", micro_clusters="rows")
    assert sizes(run) == [1498, 1, 1]
    assert len(run.plot_dendrogram(leaves=None).collections[0].get_segments()) == 2 * 1499


def test_a_graph_in_two_parts(work):
    run = work.cluster([(i, y) for y in (0, 3) for i in range(30)], 2, tree_neighbors=2)
    assert canonical(segments(run)) == [0] * 30 + [1] * 30
    assert run.summary["tree"]["graph_parts"] == 2
    assert "more than k" in shc.cut(work.store, 1).summary["notes"][0]


def test_a_zero_row_under_cosine(work):
    rows, settings = (
        [(1, 0), (2, 0.1), (0, 3), (0, 0)],
        {"tree_metric": "cosine", "tree_linkage": "average"},
    )
    with pytest.raises(shc.InputError, match=r"1 row with every feature at zero.*row 3 of"):
        work.cluster(rows, 2, **settings)
    with pytest.raises(shc.InputError, match="row 3"):
        shc.HierarchicalClustering(2, metric="cosine", linkage="average").fit(rows)
    with pytest.raises(shc.InputError, match="mean is zero"):
        shc.linkage([(1, 0), (-1, 0), (0, 1)], "average", "cosine", connectivity=np.diag([1, 0], 1))


@pytest.mark.parametrize("clusters", [12, 512])
def test_float32_far_from_the_origin(work, clusters):
    values = (
        (1e6 + np.add.outer([0, 10, 20], np.linspace(-1, 1, 100))).astype(np.float32).reshape(-1, 1)
    )
    run = work.cluster(values, 3, micro_clusters=clusters)
    estimator = shc.HierarchicalClustering(3, n_micro_clusters=clusters).fit(values)
    predicted = run.model.predict(pa.table(columns_of(values)))
    for found in (segments(run), predicted, estimator.labels_, estimator.predict(values)):
        assert canonical(found) == np.repeat([0, 1, 2], 100).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_no_micro_cluster_is_empty(work, seed):
    leaves = work.cluster(np.arange(20) ** 2, 16, micro_clusters=16, seed=seed).model.leaves
    assert (leaves.rows.sum(), leaves.rows.min(), len(leaves)) == (20, 1, 16)
    few = work.cluster([0, 1, 3, 7, 15] * 200, 5, micro_clusters=32, micro_sample=500, seed=seed)
    assert few.model.leaves.rows.tolist() == sizes(few) == [200] * 5


def test_divisive_skips_what_cannot_be_split(work):
    assert sizes(work.cluster([0] * 50 + [10, 20, 30], 4, tree_linkage="divisive")) == [50, 1, 1, 1]


def test_threads_change_nothing(work):
    work.shard(columns_of(np.random.default_rng(0).normal(size=(200_000, 4))), 6)
    one, two = (work.fresh(4, micro_clusters=8, engine_workers=workers) for workers in (1, 2))
    assert one.summary["input"]["pieces"] == 6
    assert (one.model.leaves.centroids == two.model.leaves.centroids).all()
    assert labels(one).equals(labels(two))


@pytest.mark.parametrize("n_shards", [1, 3, 9])
def test_sorted_shards(work, n_shards):
    work.shard({"x": np.add.outer([0, 10, 20], np.linspace(0, 1, 300)).ravel()}, n_shards)
    run = work.run(3, micro_clusters=3, micro_sample=90, features_scale="none")
    assert canonical(segments(run)) == np.repeat([0, 1, 2], 300).tolist()


def test_a_refit_keeps_segment_ids(work):
    before = segments(work.cluster([0, 1, 10, 11, 30, 31], 3)).tolist()
    assert segments(work.cluster([0, 1, 10, 11, 30, 31, 2], 3)).tolist() == [*before, before[0]]
    many = segments(work.cluster([0, 1, 10, 11, 30, 31, 32, 33], 3)).tolist()
    assert many == [*before, before[-1], before[-1]]


def test_counts_enter_the_tree(work):
    run = work.cluster([0] * 100 + [4] * 100 + [10], 2)
    assert segments(run).tolist() == [1] * 100 + [0] * 101
    np.testing.assert_allclose(run.model.linkage_matrix[:, 2], [8.4432, 40.6949], atol=1e-4)


def test_exact_mode_on_many_rows_is_linear_or_refused_before_reading(work):
    work.write(columns_of(np.random.default_rng(0).random((200_000, 2)), with_id=False))
    assert work.run(5, micro_clusters="rows").summary["tree"]["leaves"] == 200_000
    passes = set()
    with pytest.raises(shc.ConfigError, match=r"149\.0 GiB.*micro-clusters"):
        work.run(
            5,
            progress=lambda name, *_: passes.add(name),
            micro_clusters="rows",
            tree_linkage="average",
        )
    assert passes == {"footers"}


def test_empty_and_tiny_shards(work):
    table = pa.table({"x": np.random.default_rng(0).random(103)})
    work.write(table)
    expected = segments(work.fresh(3, micro_clusters=8))
    for n, part in enumerate((table.slice(0, 0), table.slice(0, 3), table.slice(3))):
        work.write(part, f"part-{n}.parquet")
    assert (segments(work.fresh(3, micro_clusters=8)) == expected).all()
    work.shard(table.slice(0, 0), 2)
    with pytest.raises(shc.InputError, match="no rows"):
        work.run(3)


@pytest.mark.parametrize(("narrow", "wide"), ["ab", "ba"])
def test_a_column_in_only_some_shards(work, narrow, wide):
    path = work.write({"x": [1.0, 2]}, f"{narrow}.parquet")
    work.write({"x": [3.0, 9], "y": [1.0, 5]}, f"{wide}.parquet")
    assert work.run(2).summary["left_out"] == {"y": f"missing from 1 shard, such as {path}"}
    listed = column_of(work.run(2, features_columns=["x", "y"]), "y")
    assert (listed["missing"], listed["absent_from"]) == (2, [str(path)])


def test_a_shard_of_the_null_type(work):
    work.write({"x": pa.nulls(2)})
    work.write({"x": [1.5, 2.5]}, "part-1.parquet")
    assert column_of(work.run(2), "x")["missing"] == 2


def test_large_and_null_ids(work):
    work.write({"id": (ids := [9007199254740993, 9007199254740992, None]), "x": [1.0, 2, 9]})
    run = work.run(2)
    assert (labels(run)["id"].type, labels(run)["id"].to_pylist()) == (pa.int64(), ids)
    assert run.summary["input"]["null_ids"] == 1


def test_decimals(work):
    money = pa.array([Decimal("19.99"), Decimal("0.01"), None], pa.decimal128(10, 2))
    work.write({"id": money, "x": money})
    run = work.run(1)
    profile = pq.read_table(f"{run.path}/profiles.parquet").to_pylist()[0]
    assert (profile["mean"], profile["missing"]) == (pytest.approx(10), 1)
    assert labels(run)["id"].combine_chunks().equals(money)


def test_folder_keys_stay_text(work):
    for key in ("007", "7"):
        work.write({"x": [1.0, 2]}, f"store={key}/a.parquet")
    run = work.run(2, input_id=["store", "_row"])
    assert (set(labels(run)["store"].to_pylist()), run.summary["features"]) == ({"007", "7"}, ["x"])
    assert work.run(2, input_filter=["store", "==", "007"]).summary["rows"] == 2
    with pytest.raises(shc.ConfigError, match="007, 7"):
        work.run(2, input_filter=["store", "==", 7])


def test_a_column_in_the_file_wins_over_its_folder(work):
    for key in (1, 2):
        work.write({"x": [1.0, 2], "store": [10 * key] * 2}, f"store={key}/a.parquet")
    run = work.run(
        2, input_id=["store", "x"], features_columns="x", input_filter=["store", "==", 20]
    )
    assert labels(run)["store"].to_pylist() == [20, 20]
    assert work.fresh(2).summary["features"] == ["x"]


@pytest.mark.parametrize("n_groups", [1, 50])
def test_memory_follows_the_batch_not_the_row_group(work, n_groups):
    rows = np.random.default_rng(0).random((500_000, 4))
    options = {
        "row_group_size": len(rows) // n_groups,
        "compression": "none",
        "use_dictionary": False,
    }
    work.write(columns := columns_of(rows, with_id=False), **options)
    with Engine() as engine:
        table = open_table(load_config(None, work.overrides(None, {})).input, engine)
    before, peak = pa.total_allocated_bytes(), 0
    for piece in table.pieces:
        for _ in table.reader.batches(piece, columns, width=500):
            peak = max(peak, pa.total_allocated_bytes() - before)
    assert 0 < peak < 2e6


def test_a_second_run_replaces_nothing_and_reads_no_output(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    for n_shards in (4, 2, 2):
        work.shard({"x": np.arange(12.0) ** 2}, n_shards)
        before = {path: path.read_bytes() for path in work.table.glob("*.parquet")}
        assert len(labels(work.run(3, input_path="table", output_path="./table/out"))) == 12
        assert {path: path.read_bytes() for path in work.table.glob("*.parquet")} == before
