import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.preprocessing import StandardScaler

import scalable_hc as shc
from tests import reference
from tests.helpers import blobs, canonical, column_of, columns_of, customers, labels, segments


def shapes(n=2000):
    rng = np.random.default_rng(0)
    return {
        "normal": rng.normal(1.7e9, 5, n),
        "money": rng.lognormal(3, 2, n),
        "debt": -rng.lognormal(3, 1.5, n),
        "sparse": np.where(rng.random(n) < 0.03, rng.lognormal(6, 1, n), 0),
        "few": rng.choice([0.0, 1, 2, 40], n, p=[0.9, 0.06, 0.035, 0.005]),
        "two": rng.choice([3.0, 8], n, p=[0.97, 0.03]),
    }


def encoded(run, columns):
    return run.model.encoder.encode(pa.table(columns)).block


def test_each_scale_equals_its_definition(work):
    work.write(columns := shapes())
    raw = np.array(list(columns.values()))
    np.testing.assert_array_equal(encoded(work.fresh(2, features_scale="none"), columns), raw)
    standard = StandardScaler().fit_transform(raw.T).T
    np.testing.assert_allclose(
        encoded(work.fresh(2, features_scale="standard"), columns), standard, atol=1e-6
    )
    auto = np.array([reference.auto_scaled(values) for values in raw])
    np.testing.assert_allclose(encoded(work.fresh(2), columns), auto, atol=1e-12)
    mixed = work.fresh(2, features_scale={"money": "none"}, features_importance={"two": 3})
    np.testing.assert_allclose(
        encoded(mixed, columns), [auto[0], raw[1], *auto[2:5], 3 * auto[5]], atol=1e-12
    )


def test_values_beyond_ten_deviations_are_capped_and_counted(work):
    values = np.append(np.arange(1000) % 5, [-400, 400.0])
    work.write({"x": values})
    run = work.run(2)
    assert column_of(run, "x")["capped"] == 2
    assert encoded(run, {"x": [-400.0, 400]}).tolist() == [[-10, 10]]


@pytest.mark.parametrize("wild", [1e300, -1e9, np.inf])
@pytest.mark.parametrize("scale", ["auto", "standard", "none"])
@pytest.mark.parametrize(("n_rows", "sample"), [(12, "auto"), (2000, "auto"), (2000, 100)])
def test_a_wild_value_gives_the_result_of_a_null(work, wild, scale, n_rows, sample):
    columns = shapes(n_rows) | {"constant": np.full(n_rows, 5.0), "count": np.arange(n_rows) % 7.0}
    runs = []
    for value in (np.nan, wild):
        for row, values in enumerate(columns.values()):
            values[row] = value
        work.write({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
        runs.append(work.fresh(3, features_scale=scale, micro_sample=sample, micro_clusters=20))
    assert labels(runs[0]).equals(labels(runs[1]))
    assert pq.read_table(f"{runs[0].path}/profiles.parquet") == pq.read_table(
        f"{runs[1].path}/profiles.parquet"
    )
    # Rules differ, since they must be true of the table as it is stored.
    for ours, theirs in zip(*(run.summary["segments"] for run in runs), strict=True):
        assert all(ours[key] == theirs[key] for key in ours if not key.startswith("rule"))
    counts = [(column_of(run, "money")["missing"], column_of(run, "money")["wild"]) for run in runs]
    assert counts == [(1, 0), (1, 0) if wild == np.inf else (0, 1)]


@pytest.mark.parametrize("amounts", [[1.0], [0.01, 5000], [0.5] * 8 + [30] * 9 + [9000]])
def test_rare_real_amounts_among_zeros_are_not_wild(work, amounts):
    work.write({"refund": [0.0] * 14_000 + amounts})
    assert column_of(work.run(2), "refund")["wild"] == 0


def test_missing_values_take_the_median_or_stop_the_run(work):
    work.write({"x": [1, 2, 50, None, np.nan], "y": [1, 2, 50, 50, None]})
    run = work.run(2, features_scale="none")
    assert encoded(run, {"x": [np.inf], "y": pa.nulls(1)}).ravel().tolist() == [2, 26]
    assert (len(labels(run)), run.summary["input"]["rows_all_missing"]) == (5, 1)
    with pytest.raises(shc.InputError, match="'x' has null, NaN or infinite values"):
        work.run(2, features_missing="error")


def test_listed_text_becomes_one_column_per_value(work):
    work.write({"plan": ["b", "a", "b", None]})
    run = work.run(2, features_columns="plan", features_scale="none")
    assert encoded(run, {"plan": ["a", "b", "new", None]}).T.tolist() == [
        [0, 1],
        [1, 0],
        [0, 0],
        [0, 0],
    ]
    assert column_of(run, "plan")["missing"] == 1


def spark(values):
    kind = pa.struct(
        {
            "type": pa.int8(),
            "size": pa.int32(),
            "indices": pa.list_(pa.int32()),
            "values": pa.list_(pa.float64()),
        }
    )
    return pa.array([row and {"type": 1, "values": row} for row in values], kind)


@pytest.mark.parametrize(
    "as_column",
    [
        pa.array,
        # Not every pyarrow can write a null list of fixed size.
        lambda v: pa.array([row or [None] * 3 for row in v], pa.list_(pa.float32(), 3)),
        lambda v: pa.array(v, pa.large_list(pa.float64())),
        spark,
    ],
)
def test_a_vector_equals_its_components_unscaled(work, as_column):
    rows = blobs(700)[0].astype(np.float32).astype(float)
    vectors = rows.tolist()
    rows[5], vectors[5] = np.nan, None
    work.write(columns_of(rows))
    expected = work.fresh(4, features_scale="none")
    work.shard({"v": as_column(vectors)}, 2, row_group_size=100)
    run = work.fresh(4, features_columns="v")
    assert (segments(run, "micro_cluster") == segments(expected, "micro_cluster")).all()
    assert pq.read_table(f"{run.path}/profiles.parquet")["column"].to_pylist() == ["v"] * 4


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ({"type": 1, "values": [1.0]}, "of 2 and of 1 numbers"),
        ({"type": 0, "size": 2, "indices": [2], "values": [1.0]}, "do not fit"),
        ({"type": 0, "size": 2, "indices": [], "values": [1.0]}, "do not fit"),
        ({"type": 0, "size": 2**30, "indices": [1], "values": [1.0]}, "over the limit"),
    ],
)
def test_ragged_and_damaged_vectors_are_refused(work, vector, message):
    work.write({"v": pa.array([{"type": 1, "values": [1.0, 2]}, vector], spark([]).type)})
    with pytest.raises(shc.InputError, match=message):
        work.run(1, features_columns="v")


def test_sparse_spark_vectors_equal_dense_ones(work):
    rng = np.random.default_rng(0)
    rows = rng.random((300, 5)) * (rng.random((300, 5)) < 0.4)

    def stored(row):
        places = np.flatnonzero(row)
        if len(places) > 2:
            return {"type": 1, "values": row}
        return {"type": 0, "size": 5, "indices": places, "values": row[places]}

    work.write({"v": pa.array([*map(stored, rows), None], spark([]).type)}, row_group_size=70)
    mixed = work.fresh(4, features_columns="v")
    work.write({"v": [*rows.tolist(), None]})
    assert labels(mixed).equals(labels(work.fresh(4, features_columns="v")))


@pytest.mark.parametrize("scale", ["auto", "standard"])
def test_weights_act_as_repeated_rows(work, scale):
    table, weights = pa.table(shapes(200)), np.random.default_rng(0).integers(0, 4, 200)
    owner = np.repeat(np.arange(200), weights)
    work.write(table.take(owner))
    repeated = work.fresh(5, features_scale=scale)
    work.write(table.append_column("w", pa.array(weights)))
    weighted = work.fresh(5, features_scale=scale, input_weight="w")
    assert canonical(segments(weighted)[owner]) == canonical(segments(repeated))
    np.testing.assert_allclose(weighted.model.linkage_matrix, repeated.model.linkage_matrix, 1e-6)
    for name in ("mean", "median", "std"):
        found = [
            pq.read_table(f"{run.path}/profiles.parquet")[name] for run in (weighted, repeated)
        ]
        np.testing.assert_allclose(*found, rtol=1e-6, atol=1e-5)
    assert sum(segment["rows"] for segment in weighted.summary["segments"]) == 200


@pytest.mark.parametrize("bad", [-1, np.inf, None])
def test_a_bad_weight_is_refused(work, bad):
    work.write({"x": [1.0, 2], "w": [1.0, bad]})
    with pytest.raises(shc.InputError, match=r"'w' holds .* in .*part-0"):
        work.run(1, input_weight="w")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_the_model_predicts_on_any_frame(work, frame):
    columns = customers() | {"plan": ["a", "b", None] * 1000}
    work.write(columns)
    run = work.run([4, 9], features_columns=["x0", "x1", "plan"])
    model, reordered = shc.load(work.store).model, frame(dict(reversed(columns.items())))
    assert (model.predict(reordered) == segments(run)).all()
    assert (model.predict(reordered, k=9) == segments(run, "segment_k9")).all()
    with pytest.raises(shc.InputError, match="needs the column 'x0'"):
        model.predict(frame({"X0": [1.0]}))
    with pytest.raises(
        shc.InputError, match=r"'x0', which the frame lacks\. It also lacks 'plan'\.$"
    ):
        model.predict(frame({"x1": [1.0]}))


@pytest.mark.parametrize("values", [["1", "2"], ["1", 2]])
def test_the_model_refuses_text_for_a_number(work, values):
    with pytest.raises(shc.InputError, match="olumn"):
        work.cluster([1, 2, 9], 2).model.predict(pd.DataFrame({"x0": values}))
