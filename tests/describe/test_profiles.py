from itertools import pairwise

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import silhouette_score

import scalable_hc as shc
from tests import reference
from tests.helpers import blobs, customers, segments


def test_profiles_equal_a_group_by_over_the_joined_labels(work):
    rng, n = np.random.default_rng(0), 5000
    extra = {
        "spend": pa.array(rng.lognormal(4, 2, n), mask=rng.random(n) < 0.1),
        "epoch": pa.array(1.7e9 + rng.integers(0, 9, n), mask=rng.random(n) < 0.5),
        "paid": rng.random(n) < 0.3,
        "plan": pa.array(rng.choice(["a", "b", "c"], n), mask=rng.random(n) < 0.1),
    }
    work.shard(customers(n, spread=5) | extra, 3)
    run = work.run([7, 40], features_describe="epoch")
    database = duckdb.connect()
    joined = f"'{run.labels_path}/*.parquet' JOIN '{work.table}/*.parquet' USING (id)"
    database.execute(f"CREATE TABLE t AS FROM {joined}")
    profiles = pq.read_table(f"{run.path}/profiles.parquet").to_pylist()
    assert len(profiles) == 47 * 7
    for p in profiles:
        rows = f"FROM t WHERE segment_k{p['k']} = {p['segment']}"
        if p["kind"] == "text":
            query = f"SELECT plan, count(*) / {p['rows']} {rows} GROUP BY plan"
            shares = {entry["value"]: entry["share"] for entry in p["shares"]}
            assert shares == pytest.approx(dict(database.execute(query).fetchall()))
            continue
        x = f"{p['column']}::DOUBLE"
        query = (
            f"SELECT count(*), count(*) - count({x}), avg({x}), median({x}), stddev_pop({x}) {rows}"
        )
        *expected, deviation = database.execute(query).fetchall()[0]
        assert [p["rows"], p["missing"], p["mean"], p["median"]] == pytest.approx(
            expected, rel=1e-10
        )
        assert p["std"] == pytest.approx(deviation, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("clusters", [40, "rows"])
def test_scores_equal_their_definitions(work, clusters):
    rows = blobs(900, spread=5)[0]
    run = work.cluster(rows, 5, micro_clusters=clusters)
    quality, error = run.summary["quality"], reference.error_of_cut(rows, segments(run))
    assert quality["silhouette"] == pytest.approx(silhouette_score(rows, segments(run)))
    assert quality["squared_error"] == pytest.approx(error, rel=1e-5)
    assert quality["variance_explained"] == pytest.approx(
        1 - error / (rows.var(axis=0).sum() * 900)
    )


def test_a_height_is_what_the_merge_costs_after_settling_and_after_an_edit(work):
    rows = np.random.default_rng(0).lognormal(0, 0.7, (3000, 3))
    settled = work.cluster(rows, 6, cut_stability=False)
    n_moved = 0
    for source in (settled, shc.edit(work.store, merge=[[0, 5]])):
        cuts = [shc.cut(work.store, k, run=source.run_id, publish=False) for k in (4, 5, 6)]
        for coarse, fine in pairwise(cuts):
            errors = [reference.error_of_cut(rows, segments(run)) for run in (coarse, fine)]
            cost = np.sqrt(2 * (errors[0] - errors[1]))
            assert fine.summary["quality"]["height"] == pytest.approx(cost, rel=0.006)
            n_moved += abs(fine.model.linkage_matrix[1 - fine.summary["k"], 2] / cost - 1) > 0.05
    assert n_moved


@pytest.mark.parametrize("refine", [False, True])
def test_real_groups_are_stable_and_slices_of_a_cloud_are_not(work, refine):
    def stabilities(rows):
        return [
            s["stability"] for s in work.cluster(rows, 4, cut_refine=refine).summary["segments"]
        ]

    assert min(stabilities(blobs(3000, 6)[0])) > 0.99
    assert max(stabilities(blobs(3000, 6, k=1)[0])) < 0.65


@pytest.mark.parametrize("clusters", [6, 16, 512, "rows"])
@pytest.mark.parametrize("refine", [False, "auto"])
def test_uniform_noise_is_unstable_whatever_the_micro_clusters(work, clusters, refine):
    rows = np.random.default_rng(0).random((2000 if clusters == "rows" else 30_000, 6))
    run = work.cluster(rows, 6, micro_clusters=clusters, cut_refine=refine)
    assert np.mean([segment["stability"] for segment in run.summary["segments"]]) < 0.5


def test_stability_is_off_by_default_on_many_leaves(work):
    for wanted, expected in ((None, None), (True, 1)):
        run = work.cluster(blobs(2049, 6)[0], 4, micro_clusters="rows", cut_stability=wanted)
        assert run.summary["segments"][0]["stability"] == expected


def test_a_text_value_of_any_length_is_stored_whole(work):
    values = ["é" * 1_200_000, "short"]
    work.write({"x": np.repeat([0.0, 9.0], 10) + np.arange(20) / 99, "kind": np.repeat(values, 10)})
    run = work.run(2, features_columns=["x"], features_describe=["kind"])
    profiles = pq.read_table(f"{run.path}/profiles.parquet").to_pylist()
    assert {row["top_value"] for row in profiles if row["column"] == "kind"} == set(values)


@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("n_null", [0, 3])
def test_a_vector_is_profiled_by_its_length_as_it_was_read(work, scale, n_null):
    vectors = np.random.default_rng(0).normal(1, 2, (1_000, 6))
    column = [*map(list, vectors), *[None] * n_null]
    work.write({"id": np.arange(len(column)), "v": column})
    run = work.run(1, features_columns="v", features_scale={"v": scale}, tree_metric="cosine")
    [profile] = pq.read_table(f"{run.path}/profiles.parquet").to_pylist()
    lengths = np.linalg.norm(vectors, axis=1)
    assert profile["missing"] == n_null
    assert [profile["mean"], profile["std"]] == pytest.approx([lengths.mean(), lengths.std()])
