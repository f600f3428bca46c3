import datetime
import json
import uuid
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import scalable_hc as shc
from scalable_hc.commands import profile as module
from scalable_hc.store.label_join import Portioner
from tests.helpers import Workspace, customers, labels

N = 1200
QUICK = {"cut_stability": False, "micro_clusters": 16, "checks_duplicate_ids": None}
# These sizes make a small table take the way of a large one.
JOINS = {
    "whole": {},
    "ranges": {"usual_rows": 100},
    "buckets": {"usual_rows": 250, "most_rows": 0, "file_rows": 100},
}


def run_with(folder, **ids):
    space = Workspace(folder)
    space.shard(customers(N) | ids, 4)
    return space, space.run(4, input_id=list(ids), features_columns=["x0", "x1"], **QUICK)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return run_with(tmp_path_factory.mktemp("profile"), id=np.arange(N))


@pytest.fixture(params=JOINS)
def each_join(request, monkeypatch):
    monkeypatch.setattr(module, "Portioner", partial(Portioner, **JOINS[request.param]))


def later(ids):
    rng, n = np.random.default_rng(1), len(ids)
    spend = np.where(rng.random(n) < 0.1, np.nan, 1e9 + rng.exponential(50, n))
    answers = rng.choice(["Yes", "no", "yes ", ""], n)
    plans = rng.choice(np.array(["a", "b", "c", None]), n)
    return pd.DataFrame({"id": ids, "spend": spend, "bought": answers, "plan": plans})


def by_segment(records, column, value=None):
    return {r["segment"]: r for r in records if (r["column"], r["value"]) == (column, value)}


def test_figures_equal_a_pandas_join_with_scipys_intervals(made, each_join, tmp_path, caplog):
    space, run = made
    table = later(np.arange(300, N + 200))
    for n in range(3):
        table[n * 400 : (n + 1) * 400].to_parquet(tmp_path / f"{n}.parquet")
    before = space.snapshot()
    records = shc.profile(space.store, tmp_path, ["spend", "bought", "plan"])
    assert space.snapshot() == before
    assert "Matched 900 of the run's 1,200 ids, in 900 of the table's 1,100 rows" in caplog.text

    joined = table.merge(labels(run).to_pandas())
    joined["bought"] = joined.bought.str.strip().str.lower().map({"yes": 1, "no": 0})
    joined["plan"] = joined.plan.map({"a": 0, "b": 1, "c": 0})
    assert len(records) == 4 * (1 + 1 + 3)
    for column, value in (("spend", None), ("bought", "yes"), ("plan", "b")):
        for segment, rows in joined.groupby("segment"):
            found, values = by_segment(records, column, value)[segment], rows[column].dropna()
            if value is None:
                interval = stats.ttest_1samp(values, 0).confidence_interval()
            else:
                interval = stats.binomtest(int(values.sum()), len(values)).proportion_ci(
                    method="wilson"
                )
            assert (found["rows"], found["matched"]) == (len(values), len(rows))
            expected = (values.mean(), *interval, values.mean() / joined[column].mean())
            figures = tuple(found[key] for key in ("mean", "low", "high", "lift"))
            assert figures == pytest.approx(expected, rel=1e-12)


def test_repeated_rows_count_but_do_not_narrow_the_interval(made, each_join):
    table = later(np.arange(N))
    once = shc.profile(made[0].store, data=table, columns="spend")
    thrice = shc.profile(made[0].store, data=pd.concat([table] * 3), columns="spend")
    for one, three in zip(once, thrice, strict=True):
        assert (three["rows"], three["matched"]) == (3 * one["rows"], one["matched"])
        assert three["high"] - three["low"] == pytest.approx(one["high"] - one["low"])


def test_a_row_counts_once_in_each_segment_of_its_id_and_null_ids_in_none(tmp_path, each_join):
    ids = pa.array([n % 400 or None for n in range(N)])
    space, run = run_with(tmp_path, id=ids)
    table = later(pd.array([None, None, *range(400)], "Int64"))
    joined = labels(run).to_pandas()[["id", "segment"]].dropna().drop_duplicates().merge(table)
    found = by_segment(shc.profile(space.store, data=table, columns="spend"), "spend")
    expected = joined.groupby("segment").spend.agg(["count", "mean"])
    assert {s: r["rows"] for s, r in found.items()} == expected["count"].to_dict()
    assert [r["mean"] for r in found.values()] == pytest.approx(list(expected["mean"]), rel=1e-12)


NUMBERS = [10**12 + n for n in range(N)]
DAYS = [datetime.datetime(2020, 1, 1) + datetime.timedelta(n) for n in range(N)]
UUIDS = [uuid.UUID(int=n**9) for n in range(N)]
SPELLINGS = {
    "numbers": [
        pa.array(NUMBERS),
        pa.array(NUMBERS, pa.uint64()),
        pa.array(NUMBERS).cast(pa.float64()),
        pa.array(map(Decimal, NUMBERS), pa.decimal128(20, 2)),
        pa.array(map(str, NUMBERS)).dictionary_encode(),
        pa.array(f"{number}.0" for number in NUMBERS),
    ],
    "days": [pa.array(DAYS), pa.array(day.date() for day in DAYS), pa.array(map(str, DAYS))],
    "uuids": [pa.array([u.bytes for u in UUIDS], pa.uuid()), pa.array(map(str, UUIDS))],
}


@pytest.mark.parametrize(
    ("kind", "own"), [("numbers", 0), ("numbers", 2), ("numbers", 3), ("days", 1), ("uuids", 0)]
)
def test_ids_match_however_they_are_typed(tmp_path, kind, own):
    space, run = run_with(tmp_path, id=SPELLINGS[kind][own])
    truth = labels(run)["segment"]
    for ids in SPELLINGS[kind]:
        table = pa.table({"id": ids, "truth": truth})
        pq.write_table(table, tmp_path / "other.parquet")
        table.to_pandas().assign(id=ids.to_pylist()).to_csv(tmp_path / "other.csv", index=False)
        for name in ("other.parquet", "other.csv"):
            records = shc.profile(space.store, tmp_path / name, "truth")
            assert [(r["mean"], r["matched"]) for r in records] == [
                (segment["id"], segment["rows"]) for segment in run.summary["segments"]
            ]


def test_an_id_of_two_columns_can_have_other_names(tmp_path, each_join):
    shops, numbers = np.arange(N) % 3, [f"c{n // 3}" for n in range(N)]
    space, run = run_with(tmp_path, shop=shops, number=numbers)
    table = pd.DataFrame({"a": shops, "b": numbers, "truth": labels(run)["segment"]})[::-1]
    records = shc.profile(space.store, None, "truth", {"input.id": ["a", "b"]}, data=table)
    assert [(r["mean"], r["matched"]) for r in records] == [
        (r["segment"], r["ids"]) for r in records
    ]


def test_a_run_without_an_id_joins_only_its_own_table(tmp_path):
    space = Workspace(tmp_path)
    space.shard({name: values for name, values in customers(N).items() if name != "id"}, 2)
    run = space.run(4, **QUICK)
    means = [record["mean"] for record in shc.profile(space.store, space.table, "x0")]
    assert means == pytest.approx([segment["means"]["x0"] for segment in run.summary["segments"]])
    with pytest.raises(shc.StoreError, match="has no id"):
        shc.profile(space.store, data=later(range(N)), columns="spend")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": ["007", "008"], "y": [1, 2]}, "No id .* has 007, 008, and the run 0, 1, 2"),
        ({"id": pa.nulls(2, pa.int64()), "y": [1, 2]}, "No id"),
        ({"key": [1], "y": [1]}, "The run's id is id.*--set input.id=NAME"),
        ({"id": [1], "yy": [1]}, "Did you mean 'yy'"),
        ({"id": [1], "y": DAYS[:1]}, "takes numbers and text"),
        ({"id": range(99), "y": [f"some words {n}" for n in range(99)]}, "too many different"),
    ],
)
def test_bad_input_is_refused(made, table, message):
    with pytest.raises(shc.ScalableHCError, match=message):
        shc.profile(made[0].store, data=pa.table(table), columns="y")


def test_the_command_prints_the_records(made, tmp_path):
    space, _ = made
    later(np.arange(N)).to_csv(tmp_path / "later.csv", index=False)
    options = ("--input", tmp_path / "later.csv", "--columns", "spend,bought", "--json")
    done = space.command("profile", space.store, *options)
    assert "Matched 1,200 of" in done.stderr
    records = shc.profile(space.store, tmp_path / "later.csv", ["spend", "bought"])
    assert json.loads(done.stdout) == records


def test_outliers_are_a_segment_of_their_own(tmp_path):
    space = Workspace(tmp_path)
    space.write(customers(N))
    run = space.run(4, cut_outliers=0.05, features_outcome="x2", **QUICK)
    expected = labels(run).to_pandas().assign(x2=customers(N)["x2"]).groupby("segment").x2.mean()
    found = {one["segment"]: one["mean"] for one in shc.profile(space.store, space.table, "x2")}
    assert list(found) == [-1, 0, 1, 2, 3] and found == pytest.approx(expected.to_dict())
    for segment in run.summary["segments"][:-1]:
        assert segment["outcomes"][0]["mean"] == pytest.approx(found[segment["id"]])
