"""Rules, examples and shares of totals, each against the table itself."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalable_hc as shc
from scalable_hc.columns.encoder import Encoding
from scalable_hc.describe.rules import RuleColumn, RuleSearch
from tests.helpers import ROOT, blobs, columns_of, customers, segments

pytestmark = pytest.mark.usefixtures("no_stability")


def table(run, name):
    return pq.read_table(f"{run.path}/{name}.parquet")


def joined(work, run):
    database = duckdb.connect()
    both = f"'{run.labels_path}/*.parquet' JOIN '{work.table}/*.parquet' USING (id)"
    database.execute(f"CREATE TABLE t AS FROM {both}")
    return database


def rule_column(name, values, weights):
    every = SimpleNamespace(rows=np.arange(len(values)), weights=weights)
    return RuleColumn(Encoding(name, "number"), pa.table({name: values * 1.0}), every, every.rows)


def mixed(n, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "id": np.arange(n),
        'the "spend"': pa.array(rng.lognormal(4, 1.5, n), mask=rng.random(n) < 0.2),
        "days": np.where(rng.random(n) < 0.3, 999, rng.integers(0, 30, n)),
        "tiny": rng.normal(0, 1e-7, n).astype(np.float32),
        "paid": rng.random(n) < 0.4,
        "plan": pa.array(rng.choice(["o'clock", "b", "c", "d"], n), mask=rng.random(n) < 0.1),
        "w": rng.integers(1, 9, n),
    }


MIXED = {
    "features_columns": ['the "spend"', "days", "tiny", "paid", "plan"],
    "features_importance": {"plan": 3, "paid": 3},
}


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_rule_run_as_sql_on_the_held_out_rows_has_the_stated_figures(work, weight):
    work.write(mixed(4000))
    run = work.run([4, 25], input_weight=weight, **MIXED)
    database, held_out = joined(work, run), table(run, "sample_ids")[2000:]
    database.register("held_out", held_out)
    rows = table(run, "segments").to_pylist()
    for row in rows:
        member, w = f"segment_k{row['k']} = {row['segment']}", weight or 1
        query = (
            f"SELECT sum({w}) FILTER ({member} AND {row['rule']}), sum({w}) FILTER ({row['rule']}),"
            f" sum({w}) FILTER ({member}) FROM t JOIN held_out USING (id)"
        )
        hits, selected, members = database.execute(query).fetchone()
        assert row["rule_precision"] == pytest.approx(hits / selected)
        assert row["rule_recall"] == pytest.approx(hits / members)
        assert row["rule"].count(" and ") <= 2
    rules = " ".join(row["rule"] for row in rows)
    assert all(part in rules for part in ("plan = 'o''clock'", "paid = 1", '"the ""spend""" >'))


def test_answers_outside_an_order_get_a_rule_and_spoil_no_other(work):
    rng, scale = np.random.default_rng(0), ["never", "sometimes", "always"]
    rank = rng.choice(4, 2000, p=[0.2, 0.2, 0.2, 0.4])
    hint = (rank == 2) + rng.normal(0, 0.25, 2000)
    work.write({"use": np.array([*scale, "no idea"])[rank], "hint": hint})
    declared = {"features_types": {"use": scale}, "features_missing_values": {"use": ["no idea"]}}
    run = work.run(4, features_importance={"use": 100}, **declared)
    rules = {segment["rule"] for segment in run.summary["segments"]}
    assert rules == {f"use not in {tuple(scale)}", *(f"use in ('{answer}')" for answer in scale)}
    assert all(s["rule_precision"] == s["rule_recall"] == 1 for s in run.summary["segments"])


def test_a_rule_on_a_column_named_like_a_word_of_sql_is_valid_sql():
    database = duckdb.connect()
    query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'"
    for name in ["Limit", "left", "spend", *(word for (word,) in database.sql(query).fetchall())]:
        rule = rule_column(name, np.array([1, 2]), np.ones(2)).condition(offer=3)
        found = database.sql(f'FROM (VALUES (1), (2)) AS t("{name}") WHERE {rule}').fetchall()
        assert found == [(2,)]


def test_boxes_get_their_own_round_borders_and_no_needless_condition(work):
    rng, n = np.random.default_rng(0), 60_000
    box = rng.choice(4, n, p=[0.6, 0.3, 0.098, 0.002])
    age = np.where(box == 0, rng.uniform(20, 39.9, n), rng.uniform(60, 80, n))
    spend = np.array([0, 0, 3000, 9000])[box] + rng.uniform(100, 900, n)
    work.write({"id": np.arange(n), "age": age, "spend": spend, "noise": rng.random(n)})
    weights = {"age": 100, "noise": 1}
    run = work.run(4, features_scale="none", features_importance=weights, tree_linkage="single")
    found = run.summary["segments"]
    assert [(s["rule_precision"], s["rule_recall"]) for s in found] == [(1, 1)] * 4
    conditions = [segment["rule"].split(" and ") for segment in found]
    assert list(map(len, conditions)) == [1, 2, 2, 1]
    thresholds = [c.split()[-1] for of_segment in conditions for c in of_segment]
    assert all(len(threshold.rstrip("0")) == 1 for threshold in thresholds)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 9))
def test_the_search_is_at_least_as_good_as_every_single_condition(seed, n_values):
    rng, rows = np.random.default_rng(seed), np.arange(200)
    values = rng.integers(n_values, size=(3, 200)) + rng.integers(3, size=(3, 1)) * (rows < 60)
    weights = rng.random(200)
    columns = [rule_column(name, x, weights) for name, x in zip("abc", values, strict=True)]

    def f1(meets):
        return 2 * weights[:60][meets[:60]].sum() / (weights[meets].sum() + weights[:60].sum())

    meets = np.ones(200, bool)
    for condition in RuleSearch(columns, weights, slice(0, 60)).best():
        meets &= condition.is_met_by(condition.column.held_out)
    single = [side for x in values for t in range(12) for side in (x <= t, x > t)]
    assert f1(meets) >= max(map(f1, single)) - 0.008


def test_examples_are_the_rows_nearest_to_the_mean_also_after_a_cut(work):
    rows = blobs(2000, spread=4)[0] + 1e7
    work.write(columns_of(rows) | {"segment": ["a", "b"] * 1000})
    first = work.run(4, features_scale="none", micro_clusters="rows")
    shutil.rmtree(work.table)
    for run in (first, shc.cut(work.store, 9)):
        examples, labels = table(run, "examples"), segments(run)
        assert examples.column_names == ["k", "segment", "id", "x0", "x1", "x2", "segment_input"]
        assert examples["x1"].to_pylist() == rows[examples["id"].to_numpy(), 1].tolist()
        expected = []
        for segment in np.unique(labels):
            own = np.flatnonzero(labels == segment)
            distances = np.linalg.norm(rows[own] - rows[own].mean(axis=0), axis=1)
            expected += [(segment, row) for row in own[np.argsort(distances)[:5]]]
        assert (
            list(zip(*examples.select(["segment", "id"]).to_pydict().values(), strict=True))
            == expected
        )


def test_rows_with_missing_or_wild_values_do_not_pass_for_typical(work):
    rows = np.random.default_rng(0).normal(size=(1000, 3))
    rows[:100], rows[:5], rows[5] = np.nan, -999, 1e12
    work.write(columns_of(rows))
    assert table(work.run(1), "examples")["id"].to_numpy().min() >= 100


def test_a_store_of_format_1_gets_rules_and_examples_without_ids(tmp_path):
    store = shutil.copytree(ROOT / "tests/store/format_1/store", tmp_path / "store")
    run = shc.cut(store, 3)
    examples = table(run, "examples")
    assert all(segment["rule"] for segment in run.summary["segments"])
    assert examples[run.summary["input"]["id"][0]].null_count == examples.num_rows == 15


def test_shares_of_totals_equal_a_group_by(work):
    rng, n = np.random.default_rng(0), 3000
    spend = pa.array(rng.lognormal(4, 1, n) - 10, mask=rng.random(n) < 0.1)
    work.write(
        {"id": np.arange(n), "spend": spend, "z": rng.normal(0.05, 1, n), "w": 1 + np.arange(n) % 3}
    )
    run = work.run(5, input_weight="w")
    query = "SELECT sum(w * spend) / (SELECT sum(w * spend) FROM t) FROM t GROUP BY segment"
    expected = joined(work, run).execute(query + " ORDER BY segment").fetchall()
    profiles = table(run, "profiles").to_pylist()
    shares = {
        name: [p["share_of_total"] for p in profiles if p["column"] == name]
        for name in ("spend", "z")
    }
    assert shares == {"spend": pytest.approx([share for (share,) in expected]), "z": [None] * 5}


def test_only_amounts_have_shares_of_a_total(work):
    rng, n = np.random.default_rng(0), 1000
    skewed = rng.lognormal(4, 1, n)
    names = ["spend", "spend_last_30_days", "orders_per_month", "day_calls", "umsatz"]
    amounts = dict.fromkeys(names, skewed) | {"profit": skewed - 20, "churned": skewed > 90}
    amounts["claims"] = np.where(skewed > 500, skewed, 0)
    names = ["return_rate", "idleDays", "days_since_order", "AVG_BASKET", "age", "margin %"]
    others = dict.fromkeys(names, skewed) | {
        "quote": rng.beta(1, 9, n),
        "t2m": rng.normal(10, 8, n),
    }
    work.write(amounts | others)
    profiles = table(work.run(2, features_columns=[*amounts, *others]), "profiles").to_pylist()
    assert {p["column"] for p in profiles if p["share_of_total"] is not None} == set(amounts)


def test_the_terminal_shows_rules_and_texts_as_text(work):
    text = [f"\x1b[31m{word}\nsecond line" for word in ("t\u200cea", "\u202erum")] * 500
    work.write({"id": np.arange(1000), "x": [1.5, 7.5] * 500, "note": text})
    shown = work.command(
        "run", "--input", work.table, "--output", work.store, "-k", 2, "--set", "features.text=note"
    )
    assert "  \\x1b[31mt\u200cea second line\n" in shown.stdout
    assert "\x1b" not in shown.stdout and "\u202e" not in shown.stdout
    assert "100%    100%  x > 5" in shown.stderr


def test_a_run_imports_neither_scikit_learn_nor_pandas(work):
    work.write(customers() | {"note": ["some words", "other ones"] * 1500})
    settings = {"input.path": str(work.table), "output.path": str(work.store)}
    settings["features.text"] = "note"
    code = f"import sys, scalable_hc; scalable_hc.run(None, {settings}); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sklearn" not in imported and "pandas" not in imported
