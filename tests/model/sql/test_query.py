"""The query gives the labels' segments in real databases."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlglot

import scalable_hc as shc
from tests.cluster.awkward import NAME, SETTINGS, awkward_table
from tests.helpers import ROOT, blobs, columns_of, customers, labels
from tests.model.sql.databases import DuckDB, SQLite, postgresql

TABLE = awkward_table()


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def database(request):
    if request.param == "duckdb":
        yield DuckDB()
    else:
        with postgresql() as server:
            yield server


def scored(database, run, table):
    return database.run(table, run.model.to_sql("the rows", database.dialect))


def assert_agrees(database, run, table=TABLE):
    expected = labels(run).to_pydict()
    for name in ("micro_cluster", "distance"):
        expected.pop(name, None)
    assert scored(database, run, table) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tree_linkage": "complete"},
        {"tree_linkage": "average", "tree_metric": "cosine"},
        {"features_scale": "standard", "features_balance": True},
        {"cut_k": [3, 7]},
    ],
    ids=str,
)
def test_every_kind_of_column(work, database, settings):
    work.write(TABLE)
    run = work.run(8, **SETTINGS | settings)
    assert {"price", "idle", "usage.calls", "member", NAME} <= set(run.summary["features"])
    assert_agrees(database, run)


def test_finer_cuts_merges_and_names(work, database):
    work.write(TABLE)
    work.run(4, **SETTINGS)
    finer = shc.cut(work.store, 7)
    assert_agrees(database, finer)
    name = "O'Neil's \"best\" \\"
    first, second, third = (segment["id"] for segment in finer.summary["segments"][-3:])
    assert_agrees(database, shc.edit(work.store, merge=[[first, second]], names={third: name}))
    assert_agrees(database, shc.cut(work.store, 1))


@pytest.mark.parametrize(
    "conditions",
    [
        [["consent", "==", True], [NAME, "not in", ["O'Neil"]], ["joined", ">=", "2025-02-01"]],
        [["ratio", ">", 0.1], ["seen", "<", "2025-01-02 06:00"], ["idle", "<", 80]],
        [["ratio", "in", [0.1, 0.3, None]], ["x0", "!=", None], ["usage.calls", "!=", 0]],
    ],
)
def test_the_runs_filter_holds(work, database, conditions):
    work.write(TABLE)
    assert_agrees(database, work.run(3, input_filter=conditions, **SETTINGS))


@pytest.mark.parametrize(
    "conditions",
    [
        [["ratio", "in", [0.1, -0.3, None]], ["ratio", "<", 1e300]],
        [["ratio", ">=", -0.3], ["ratio", "<=", 0.7], ["ratio", "!=", 0.2], ["idle", "<", 80]],
        [["consent", "==", True], [NAME, "not in", ["O'Neil"]], ["joined", ">=", "2025-02-01"]],
    ],
)
def test_sqlite_whose_floats_have_64_bits(work, no_stability, conditions):
    table = TABLE.drop_columns(["price", "usage", "taste", "seen"])
    work.write(table)
    chosen = {"features_include": [NAME], "features_exclude": ["joined", "ratio", "consent"]}
    run = work.run(3, input_filter=conditions, **SETTINGS | chosen)
    assert_agrees(SQLite(), run, table)


@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("price", "regular expressions"),
        ("usage", "structs"),
        ("taste", "arrays"),
        ("seen", "timestamps"),
    ],
)
def test_what_a_database_lacks_is_refused_by_name(work, no_stability, name, lacking):
    work.write(TABLE.select(["x0", name]))
    used = {"input_filter": [name, "<", "2025-01-02"]} if name == "seen" else {}
    model = work.run(2, features_columns=["x0"] if used else ["x0", name], **used).model
    with pytest.raises(shc.ConfigError, match=f"sqlite, which has no {lacking}.*'{name}'"):
        model.to_sql("customers", "sqlite")


def test_an_exact_tree_far_from_the_origin(work, database):
    table = pa.table(columns_of(blobs(150, spread=8)[0] + 1e9))
    work.write(table)
    assert_agrees(database, work.run(5, micro_clusters="rows", features_scale="none"), table)


def test_rows_that_predict_refuses_get_no_segment(work, database):
    table = customers(300) | {"plan": ["a", "b", "c"] * 100}
    work.write(table)
    run = work.run(3, features_missing="error", features_include="plan")
    rows = pa.table(table).slice(0, 4).to_pylist()
    rows[1]["x0"], rows[2]["plan"], rows[3]["plan"] = None, None, "new"
    expected = [run.model.predict(rows[0]), None, None, run.model.predict(rows[3])]
    assert scored(database, run, pa.Table.from_pylist(rows))["segment"] == expected


def test_pandas_categories_of_numbers(work, database):
    frame = pd.DataFrame(customers(300, spread=20))
    frame["whole"] = pd.Categorical([1, 2, 3] * 100)
    frame["real"] = pd.Categorical([1.0, 2.5, 0.0, None] * 75)
    path = work.write(pa.Table.from_pandas(frame))
    run = work.run(8, features_include=["whole", "real"])
    assert [column.kind for column in run.model.encoder.features[-2:]] == ["text", "text"]
    assert_agrees(database, run, pq.read_table(path))


def test_with_no_id_the_features_come_back(work, database):
    table = pa.table(columns_of(blobs(300)[0], with_id=False))
    work.write(table)
    run = work.run(4)
    segments = {"segment": labels(run)["segment"].to_pylist()}
    assert scored(database, run, table) == table.to_pydict() | segments


@pytest.mark.parametrize("kind", ["cosine", "exact", "graph", "refined", "text", "weights"])
def test_models_of_format_1(database, kind):
    kinds = ROOT / "tests/store/format_1/kinds"
    assert_agrees(database, shc.load(kinds / kind), pq.read_table(kinds / "customers.parquet"))


def test_the_command_reads_parquet_where_durations_are_plain_numbers(work):
    path = work.write(TABLE)
    run = work.run(8, **SETTINGS)
    query = work.command("sql", "store", "--table", f"read_parquet('{path}')").stdout
    assert DuckDB().run(TABLE, query)["segment"] == labels(run)["segment"].to_pylist()


def test_other_dialects_parse_and_keep_names_and_values_as_text(work):
    work.write(TABLE)
    model = work.run(3, **SETTINGS).model
    for dialect in ("snowflake", "bigquery", "spark", "trino", "redshift", "clickhouse"):
        (query,) = sqlglot.parse(model.to_sql("a; DROP TABLE b", dialect), dialect)
        assert {"a; DROP TABLE b", NAME} <= {n.name for n in query.find_all(sqlglot.exp.Identifier)}
        assert {"O'Neil", "back\\slash"} <= {n.name for n in query.find_all(sqlglot.exp.Literal)}
    for dialect, first in {"bigquery": 0, "spark": 0, "snowflake": 0, "trino": 1}.items():
        places = re.findall(r"taste.\[(\d)\]", model.to_sql("customers", dialect))
        assert list(map(int, places)) == [first, first + 1, first + 2]
    with pytest.raises(shc.ConfigError, match="Did you mean 'snowflake'"):
        model.to_sql("customers", "snowflak")


def test_too_long_a_query_is_refused_with_the_reason(work):
    work.write(columns_of(np.random.default_rng(0).normal(size=(1000, 60))))
    model = work.run(4, micro_clusters="rows").model
    with pytest.raises(shc.ConfigError, match=r"1,000 points in 60 features.*cut\.refine"):
        model.to_sql("customers")


def test_some_databases_take_only_shorter_queries(work):
    work.write(columns_of(np.random.default_rng(0).normal(size=(500, 30))))
    model = work.run(4, micro_clusters="rows").model
    assert len(model.to_sql("customers")) > 262_144
    for dialect in ("athena", "clickhouse", "spark"):
        with pytest.raises(shc.ConfigError, match=f"limit of 262,144 for {dialect}"):
            model.to_sql("customers", dialect)
