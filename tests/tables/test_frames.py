import tracemalloc

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from distributed import Client, get_worker

import scalable_hc as shc
from scalable_hc.tables import frames
from tests.helpers import Workspace, columns_of, labels
from tests.tables.alike import mixed_rows

ROWS = mixed_rows(900)


DATABASE = duckdb.connect(config={"autoinstall_known_extensions": False})


FRAMES = {
    "arrow": lambda rows: pa.concat_tables([rows[:7], rows[7:]]),
    "stream": lambda rows: rows.to_reader(100),
    "dataset": ds.dataset,
    "pandas": lambda rows: rows.to_pandas(),
    "polars": pl.from_arrow,
    "lazy polars": lambda rows: pl.from_arrow(rows).lazy(),
    "duckdb": DATABASE.from_arrow,
    "dask": lambda rows: dd.from_pandas(rows.to_pandas(), npartitions=3),
}


def run_on(work, data, store="store", client=None, **settings):
    overrides = work.overrides(4, settings) | {"output.path": work.folder / store}
    del overrides["input.path"]
    return shc.run(None, overrides, data=data, client=client)


def treatment(run):
    """Libraries differ in the order of their columns, and in their types for text."""
    return {column["name"]: column | {"type": None} for column in run.summary["columns"]}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("parquet"))
    work.write(ROWS)
    return work.run(4, input_filter=["plan", "!=", "free"])


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "set_as_default": False,
    }
    with Client(processes=False, n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_what_the_same_rows_in_parquet_give(work, expected, kind):
    run = run_on(work, FRAMES[kind](ROWS), input_filter=["plan", "!=", "free"])
    assert labels(run).to_pydict() == labels(expected).to_pydict()
    assert treatment(run) == treatment(expected)
    scored = shc.predict(work.store, data=FRAMES[kind](ROWS), output=work.folder / "scored")
    assert labels(scored).to_pydict() == labels(expected).to_pydict()
    assert not list(work.store.rglob("_work"))


@pytest.mark.parametrize("kind", ["pandas", "stream", "dask"])
def test_rows_with_no_id_are_numbered_through_the_frame(work, monkeypatch, kind):
    monkeypatch.setattr(frames, "_FILE_BYTES", 1)
    found = labels(run_on(work, FRAMES[kind](ROWS.drop_columns("id"))))
    assert found["_row"].to_pylist() == list(range(len(ROWS)))
    assert set(found["_file"].to_pylist()) == {"data"}


def test_update_sees_a_frame_that_was_changed_in_place(work):
    frame = ROWS.to_pandas()
    before = labels(run_on(work, frame))["segment"].to_pylist()
    other = next(row for row, segment in enumerate(before) if segment != before[0])
    frame.iloc[0, 1:] = frame.iloc[other, 1:]
    updated = shc.update({"output": {"path": work.store}}, data=frame)
    assert labels(updated)["segment"][0].as_py() == before[other]
    with pytest.raises(shc.ConfigError, match="data="):
        shc.update(f"{updated.path}/config.yaml")


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize("index", [pd.RangeIndex(5, 1805, 2), [f"c{n}" for n in range(900)]])
def test_pandas_types_and_index_mean_what_they_do_in_parquet(work, client, index, lent):
    frame = ROWS.drop_columns("id").to_pandas().set_axis(pd.Index(index, name="who"))
    frame["tier"] = pd.Categorical(np.arange(900) % 3)
    frame["visits"] = frame["visits"].astype("Int32").mask(frame["x0"].isna())
    frame["idle"] = pd.to_timedelta(frame["x2"], "D")
    frame["usage"] = [{"calls": x} for x in frame["x1"]]
    frame["plan"] = frame["plan"].astype(object)
    frame.to_parquet(work.folder / "t.parquet")
    expected = work.fresh(4, input_path=work.folder / "t.parquet")
    run = run_on(work, frame, client=client if lent else None)
    assert labels(run).to_pydict() == labels(expected).to_pydict()
    assert treatment(run) == treatment(expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_polars_text_ids_categories_and_structs(work, lazy):
    frame = pl.from_arrow(ROWS).with_columns(
        id=pl.format("customer-number-{}", "id"),
        plan=pl.col("plan").cast(pl.Categorical),
        about=pl.struct("plan", calls="x1"),
    )
    frame.write_parquet(work.folder / "t.parquet")
    wanted = {"input_filter": ["about.plan", "!=", "free"]}
    expected = work.fresh(4, input_path=work.folder / "t.parquet", **wanted)
    run = run_on(work, frame.lazy() if lazy else frame, **wanted)
    assert labels(run).to_pydict() == labels(expected).to_pydict()
    assert treatment(run) == treatment(expected)


@pytest.mark.parametrize("in_memory", [False, True])
def test_intervals_are_durations_and_unions_are_left_out(work, no_stability, in_memory):
    relation = DATABASE.from_arrow(ROWS).project(
        "id, x0, CASE WHEN id > 0 THEN to_months(id % 3) + to_days(id % 7) + to_hours(id) END idle,"
        "{'gap': to_minutes(id % 50), 'either': union_value(n := id)} AS visit,"
        "union_value(n := id) AS either, [to_days(1)] AS gaps"
    )
    data = pa.table(relation) if in_memory else relation
    relation.project("id, x0, idle, {'gap': visit.gap} visit").to_parquet(
        f"{work.folder}/t.parquet"
    )
    expected, run = work.fresh(4, input_path=work.folder / "t.parquet"), run_on(work, data)
    assert run.summary["features"] == expected.summary["features"] == ["x0", "idle", "visit.gap"]
    segments = labels(expected)["segment"].to_pylist()
    assert labels(run)["segment"].to_pylist() == run.model.predict(data).tolist() == segments
    for name, kind in {"either": "union", "visit.either": "union", "gaps": "interval"}.items():
        assert kind in treatment(run)[name]["reason"]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("first_id", [2**100, 2**127 - 1000])
def test_polars_integers_of_128_bits(work, no_stability, lazy, first_id):
    narrow = pl.from_arrow(ROWS).select("id", "x0", "visits", use=pl.struct(n=pl.col("id") % 9))
    ids = [first_id + n for n in range(len(ROWS))]
    wide = narrow.cast({"visits": pl.Int128, "use": pl.Struct({"n": pl.UInt128})}).with_columns(
        id=pl.Series(ids, dtype=pl.Int128), unused=pl.lit([1], pl.List(pl.Int128))
    )
    data = wide.lazy() if lazy else wide
    segments = labels(run_on(work, narrow, "narrow"))["segment"].to_pylist()
    run = run_on(work, data)
    assert labels(run)["segment"].to_pylist() == run.model.predict(data).tolist() == segments
    assert list(map(int, labels(run)["id"].to_pylist())) == ids


def test_pandas_bins_in_a_frame_that_is_copied(work, no_stability, client):
    frame = ROWS.to_pandas()
    expected = labels(run_on(work, frame, "plain"))
    binned = frame.assign(bin=pd.cut(frame["x1"], 3))
    assert labels(run_on(work, binned, client=client)).equals(expected)


def test_a_frame_that_pandas_holds_row_by_row_is_not_copied(work):
    values = np.random.default_rng(0).normal(size=(1_500_000, 8))
    frame = pd.DataFrame(values, copy=False)
    peaks = []

    def measure(*_):
        peaks.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])

    run_on(work, frame[:100])
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        shc.predict(work.store, data=frame, output=work.folder / "out", progress=measure)
    finally:
        tracemalloc.stop()
    assert max(peaks) - before < values.nbytes / 2


def test_a_dask_frame_is_computed_once_on_the_clients_workers(work, client):
    log = work.folder / "computed"

    def partition(number):
        with open(log, "a") as file:
            print(number, get_worker().name, file=file)
        rows = np.random.default_rng().normal(size=(200, 2))  # other rows each time
        return pd.DataFrame(columns_of(rows)).assign(id=lambda f: f["id"] + 200 * number)

    frame = dd.from_map(partition, range(4), meta={"id": int, "x0": float, "x1": float})
    run = run_on(work, frame, client=client)
    assert labels(run)["id"].to_pylist() == list(range(800))
    assert sorted(line[0] for line in log.read_text().splitlines()) == list("0123")
    scored = shc.predict(work.store, data=frame, output=work.folder / "out", client=client)
    assert pq.read_table(scored.labels_path).num_rows == 800
    assert not list(work.folder.rglob("*.scratch"))
    assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (np.zeros((9, 2)), shc.ConfigError, "not ndarray"),
        ("table.parquet", shc.ConfigError, "input.path"),
        (pd.Series([1.0, 2.0]), shc.ConfigError, "not Series"),
        (pd.DataFrame({"x": []}), shc.InputError, "no rows"),
        (ROWS[:0].to_reader(), shc.InputError, "no rows"),
        (pd.DataFrame({"x": [1.0, 2.0], "odd": [1, "a"]}), shc.InputError, "'odd' of data mixes"),
        (pd.DataFrame([[1.0, 2.0]], columns=["x", "x"]), shc.InputError, "two columns"),
    ],
)
def test_what_is_no_table_is_named(work, data, error, cause):
    with pytest.raises(error, match=cause):
        run_on(work, data)
    assert not work.store.exists()
