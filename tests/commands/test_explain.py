"""`explain` agrees with the labels, and its contributions with distances worked out by hand."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import scalable_hc as shc
from scalable_hc.cli import app
from tests.helpers import blobs, columns_of, customers

pytestmark = pytest.mark.usefixtures("no_stability")


def by_column(explanation):
    return {one.column: one for one in explanation.contributions}


def two_groups(first, second, n_rows=200):
    """Return a table whose ids below `n_rows` have the first value in each column."""
    columns = {name: [first[name]] * n_rows + [second[name]] * n_rows for name in first}
    return pd.DataFrame({"id": range(2 * n_rows)} | columns)


def run_on(frame, **settings):
    features = [name for name in frame if name != "id"]
    usual = {"cut.k": 2, "cut.stability": False, "features.columns": features}
    return shc.run(usual | {key.replace("_", ".", 1): v for key, v in settings.items()}, data=frame)


def test_an_example_by_hand():
    frame = two_groups({"x": 0.0, "y": 0.0}, {"x": 7.0, "y": 1.0})
    model = run_on(frame, features_scale="none").model
    found = model.explain({"x": 3, "y": 4})
    # The row is 5 from (0, 0), and 5 from (7, 1): x speaks for the first, y for the second.
    assert (found.distance, found.runner_up_distance) == pytest.approx((5, 5))
    found = model.explain({"x": -5, "y": 6})
    near, far = 61**0.5, 13
    x, y = found.contributions
    assert x[:5] == pytest.approx(("x", (144 - 25) / (near + far), -5, 0, 7))
    assert y[:5] == pytest.approx(("y", (25 - 36) / (near + far), 6, 0, 1))
    assert found.segment == model.predict({"x": 0, "y": 0}) != found.runner_up


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cut_k": [3, 6]},
        {"tree_linkage": "average"},
        {"tree_metric": "cosine"},
        {"micro_clusters": "rows", "tree_linkage": "single"},
        {"cut_outliers": 0.1},
    ],
    ids=str,
)
def test_every_kind_of_model_agrees_with_its_labels(settings):
    frame = pd.DataFrame(customers(600, spread=6))
    run = run_on(frame, **{"cut_k": 4, "micro_clusters": 32, "output_scores": True} | settings)
    for label, row in zip(run.labels.to_pylist()[:80], frame.to_dict("records"), strict=False):
        found = run.model.explain(row)
        for name in ("segment", "runner_up", "margin", "oddness"):
            assert getattr(found, name) == pytest.approx(label[name], abs=1e-4)
        lead = found.runner_up_distance - found.distance
        assert sum(one.contribution for one in found.contributions) == pytest.approx(lead)
        assert lead >= 0
        assert {one.column: one.value for one in found.contributions} | {"id": row["id"]} == row


def test_a_split_segment_is_explained_against_its_other_half():
    frame = pd.DataFrame(customers(600))
    first = run_on(frame, cut_k=4, micro_clusters=32)
    split = shc.edit(first, split=[0])
    was_in_it = first.labels["segment"].to_numpy() == 0
    halves = set(split.labels["segment"].to_numpy()[was_in_it])
    found = shc.explain(split, data=frame, id=int(was_in_it.argmax()))
    assert {found.segment, found.runner_up} == halves


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_usual_values_are_the_segments_means_in_the_columns_own_units(linkage):
    frame = pd.DataFrame(columns_of(blobs(2000)[0] * [1, 1000, 0.01] + 5))
    run = run_on(frame, cut_k=4, tree_linkage=linkage)
    means = frame.groupby(run.labels["segment"].to_numpy()).mean()
    found = run.model.explain(frame.iloc[7])
    for one in found.contributions:
        expected = means.loc[[found.segment, found.runner_up], one.column]
        assert [one.usual, one.usual_in_runner_up] == pytest.approx(list(expected), rel=1e-3)


def test_a_skewed_column_is_unbent():
    spend = np.random.default_rng(0).lognormal(3, 2, 300)
    run = run_on(pd.DataFrame({"id": range(300), "spend": spend}), micro_clusters="rows")
    assert "asinh" in run.model.encoder.features[0].transform
    (one,) = run.model.explain({"spend": spend[0]}).contributions
    assert one.nearest == pytest.approx(spend[0])
    assert np.isclose(spend, one.nearest_in_runner_up).any()


def test_each_kind_of_column_speaks_in_its_own_terms():
    paris = {"plan": "basic", "use": "never", "lat": 48.9, "lon": 2.4, "spend": None}
    oslo = {"plan": "gold", "use": "often", "lat": 59.9, "lon": 10.8, "spend": 30.0}
    frame = two_groups(paris | {"vector": [1.0, 0.0]}, oslo | {"vector": [0.0, 1.0]})
    frame.loc[300:, "spend"] = 50.0
    run = run_on(frame, features_types={"use": ["never", "sometimes", "often"]})
    found = shc.explain(run, data=frame, id=0)
    shown = {name: one[2:5] + one[-2:] for name, one in by_column(found).items()}
    assert shown["plan"] == pytest.approx(("basic", "basic", "gold", 1, 0))
    assert shown["use"] == ("never", "never", "often", None, None)
    assert shown["lat"] == pytest.approx((48.9, 48.9, 59.9, None, None))
    assert shown["lon"] == pytest.approx((2.4, 2.4, 10.8, None, None))
    assert shown["spend"][:2] == (None, None) and shown["spend"][3:] == pytest.approx((1, 0))
    assert shown["vector"] == (None,) * 5
    assert all(one.contribution > 0 for one in found.contributions)
    json.dumps(asdict(found), allow_nan=False)

    unseen = run.model.explain(paris | {"vector": [1, 0], "plan": "trial"})
    assert by_column(unseen)["plan"].value == "trial"


def test_an_outlier_is_explained_by_what_makes_it_odd():
    frame = pd.DataFrame(customers(600))
    frame.loc[0, "x1"] += 60
    run = run_on(frame, cut_k=4, cut_outliers=0.01, features_scale="none")
    found = shc.explain(run, data=frame, id=0)
    first = found.contributions[0]
    assert (found.segment, first.column, first.usual) == (-1, "x1", None)
    assert first.contribution > 0.8 * found.runner_up_distance > 0


def test_a_single_segment_has_no_runner_up():
    found = run_on(pd.DataFrame(customers(100)), cut_k=1).model.explain({"x0": 0, "x1": 0, "x2": 0})
    assert found.runner_up == -1
    assert {(one.contribution, one.usual_in_runner_up) for one in found.contributions} == {
        (0, None)
    }


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_the_command_finds_an_id_of_several_columns_among_shards(work, ending):
    frame = pd.DataFrame(customers(300)).assign(shop=["a", "b", "007"] * 100)
    frame["id"] //= 3
    work.table.mkdir()
    for part in range(3):
        write = getattr(frame[100 * part : 100 * part + 100], f"to_{ending}")
        write(work.table / f"{part}.{ending}", index=False)
    work.run(4, input_id=["shop", "id"])
    run = shc.edit(work.store, names={n: f"Group {n}" for n in range(4)})
    line = ["explain", str(work.store), "--input", str(work.table), "--id", "007", "--id", "80"]

    found = json.loads(CliRunner().invoke(app, [*line, "--json"]).stdout)
    assert found["segment"] == run.labels["segment"][242].as_py()
    values = {one["column"]: one["value"] for one in found["contributions"]}
    assert values == pytest.approx(frame.loc[242, ["x0", "x1", "x2"]].to_dict())
    header, *rows = CliRunner().invoke(app, line).stdout.splitlines()
    assert f"usual in {found['segment']} Group {found['segment']}" in header
    assert [row.split()[0] for row in rows] == list(values)


def test_each_run_is_explained_in_its_own_snapshot(work):
    runs, weeks = [], [customers(300, seed=week) for week in range(2)]
    for week, rows in enumerate(weeks):
        work.write(rows, f"week={week}/part.parquet")
        runs.append(work.update(4, input_latest="week", checks_kept=None, checks_drift=None))
    for run, rows in zip(runs, weeks, strict=True):
        found = shc.explain(work.store, work.table, 5, run=run.run_id)
        assert by_column(found)["x0"].value == rows["x0"][5]


def test_a_row_with_no_id_goes_by_its_number():
    frame = pd.DataFrame(customers(100)).drop(columns="id")
    run = run_on(frame)
    assert shc.explain(run, data=frame, id=17) == run.model.explain(frame[17:18])


def test_an_id_must_name_one_row(work):
    rows = customers(300)
    work.write(rows)
    model = work.run(4, input_filter=[["id", "<", 200]]).model
    before = work.snapshot()
    with pytest.raises(shc.InputError, match=r"No row of the input has id = 250.*input.filter"):
        shc.explain(work.store, work.table, 250)
    assert shc.explain(work.store, work.table, 250, {"input.filter": []}).segment >= 0
    with pytest.raises(shc.ConfigError, match="of type int64, which 'A7' is not"):
        shc.explain(work.store, work.table, "A7")
    work.write(rows, "again.parquet")
    with pytest.raises(shc.InputError, match="2 rows of the input have id = 7"):
        shc.explain(work.store, work.table, 7)
    with pytest.raises(shc.InputError, match="takes one row, and this table has 300"):
        model.explain(pa.table(rows))
    assert work.snapshot() == before
