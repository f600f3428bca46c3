"""One reader types text once, in CSV and Parquet alike. Later jobs ask the model."""

import csv
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import scalable_hc as shc
from tests.helpers import blobs, canonical, column_of, labels, new_workspace, segments
from tests.tables.alike import rows_read

pytestmark = pytest.mark.usefixtures("no_stability")

N = 200
ROWS, GROUPS = blobs(N, 2, k=3)
SWAPPED = str.maketrans(",.", ".,")
FULL_WIDTH = {ord(sign): ord(sign) + 0xFEE0 for sign in ".0123456789"}


def write_csv(path, columns, delimiter=","):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [columns, *zip(*columns.values(), strict=True)]
        )
    return path


integers = st.integers(-(2**64), 2**64) | st.integers(0, 999)
NOTATIONS = ["{}", "{:05}", "{:,}", "{:#x}", "{:+}", "{}.0", "{}.10", "{:.5E}", "A{}", " {}", "${}"]
spelt = st.builds(str.format, st.sampled_from(NOTATIONS), integers)
others = st.sampled_from(["NA", "-", "true", "100.101.123", "01/02/2025", "00:02:35", "[1, 2]"])
anything = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=6)
id_columns = st.one_of(
    st.lists(ids, min_size=1, max_size=12, unique=True)
    for ids in (
        integers.map(str),
        st.dates().map(str),
        st.datetimes().map(lambda time: str(time.replace(microsecond=0))),
        st.floats(0, 1e6).map(repr),
        spelt,
        spelt | others | anything,
    )
)


@settings(max_examples=10)
@given(id_columns, id_columns, id_columns, st.sampled_from(["auto", "who"]))
@example(["12", "13"], ["007"], [], "auto")
@example(["12", "13"], ["14"], ["A12"], "auto")
@example(["12", "7"], ["14"], ["007"], "who")
@example(["100.101.123"], ["100.102.123"], ["100 101 123"], "who")
@example(["2025-01-01 10:00:00"], ["2025-01-01 10:01:00"], ["0"], "auto")
@example([str(10**17 + 1)], ["1.23457E+17"], [], "auto")
def test_ids_come_back_as_written_and_are_found_again(staying, leaving, coming, id_setting):
    leaving = [id_ for id_ in leaving if id_ not in staying] or ["gone"]
    coming = [id_ for id_ in coming if id_ not in staying + leaving]
    assume({*staying, *leaving} != {"0", "1"})  # `auto` takes these for a flag.
    name = "customer_id" if id_setting == "auto" else id_setting
    with new_workspace() as work:
        checks = dict.fromkeys(["checks.row_change", "checks.drift", "checks.kept"])
        work.usual = checks | {"input.id": id_setting, "cut.stability": False}
        runs = []
        for ids in (staying + leaving, staying + coming, staying[::-1]):
            path = write_csv(work.folder / "t.csv", {name: ids, "x": np.arange(len(ids)) + 0.5})
            runs.append(work.update(1, input_path=path))
            assert [str(id_) for id_ in labels(runs[-1])[name].to_pylist()] == ids
        changes = runs[1].summary["changes"]
        assert (changes["ids_left"], changes["ids_arrived"]) == (len(leaving), len(coming))
        moves = shc.moves(work.store, work.folder / "moves", runs[0].run_id, runs[1].run_id).summary
        assert (moves["left"], moves["came"]) == (len(leaving), len(coming))
        changes = runs[2].summary["changes"]
        assert (changes["ids_left"], changes["ids_arrived"]) == (len(coming), 0)


@settings(max_examples=40)
@given(id_columns, id_columns)
@example(["12"], ["NA"])
@example(["2025-01-01"], [" 2025-01-02"])
@example(["2025-01-01 10:00:00"], ["2025-01-01T10:00:00"])
def test_an_id_far_down_the_file_is_read_as_written_too(early, late):
    ids = (early * 150)[:150] + late
    with new_workspace() as work, patch("scalable_hc.tables.csv_file._FIRST_BYTES", 1):
        path = write_csv(work.folder / "t.csv", {"who": ids, "x": np.arange(len(ids)) + 0.5})
        assert list(map(str, rows_read(path, id="who")["who"])) == ids


@pytest.mark.parametrize(
    "ids", [np.arange(N) + 1.0, pd.date_range("2025-01-01", periods=N, freq="1500ms", unit="us")]
)
def test_ids_from_parquet_are_found_again_in_csv(work, ids):
    frame = pd.DataFrame({"who": ids, "x": ROWS[:, 0], "y": ROWS[:, 1]})
    run = work.run(3, input_path=work.write(frame), input_id="who")
    frame.to_csv(work.folder / "t.csv", index=False)
    assert labels(work.update(input_path=work.folder / "t.csv")) == labels(run)
    frame["who"] = ["A12", *frame["who"][1:].astype(str)]
    frame.to_csv(work.folder / "t.csv", index=False)
    predicted = shc.predict(work.store, work.folder / "t.csv", work.folder / "out")
    assert labels(predicted)["who"].to_pylist() == frame["who"].tolist()


def test_moves_and_history_follow_ids_that_turned_to_text(work):
    path, ids = work.folder / "t.csv", [*range(N)]
    for _ in range(2):
        run = work.update(
            3, input_path=write_csv(path, {"id": ids, "x": ROWS[:, 0], "y": ROWS[:, 1]})
        )
        ids[0] = "A12"
    assert run.status == "published" and run.summary["changes"]["kept"] == 1
    moved = pd.read_parquet(shc.moves(work.store, output=work.folder / "moves").path)
    assert sorted(moved["id"]) == ["0", "A12"]
    assert [record["segment"] for record in shc.history(work.store, 7)] == [segments(run)[7]] * 2


@pytest.mark.parametrize("usual", [["1.5", "2.0", "2.50"], ["True", "False"], ["1", "2"]])
def test_predict_on_some_of_a_runs_rows_repeats_their_labels(work, usual):
    plan = ["old", "new", "2.0-beta", *np.resize(usual, N - 3)]
    columns = {"id": range(N), "x": ROWS[:, 0], "plan": plan}
    run = work.run(
        8, input_path=write_csv(work.folder / "all.csv", columns), features_include="plan"
    )
    some = write_csv(work.folder / "some.csv", {name: v[3:] for name, v in columns.items()})
    assert labels(shc.predict(work.store, some, work.folder / "out")) == labels(run)[3:]


def test_the_model_keeps_the_decimal_mark_and_the_order_of_dates(work):
    amounts = ["0,5", *(f"{amount:,}".translate(SWAPPED) for amount in 900 + 2000 * GROUPS[1:])]
    columns = {"id": range(N), "amount": amounts, "day": ["13/01/2025"] + ["01/02/2025"] * (N - 1)}
    path = write_csv(work.folder / "all.csv", columns, ";")
    run = work.run(3, input_path=path, input_filter=["day", ">", "2025-01-10"])
    some = write_csv(work.folder / "some.csv", {name: v[1:] for name, v in columns.items()}, ";")
    assert labels(shc.predict(work.store, some, work.folder / "out")) == labels(run)[1:]


@pytest.mark.parametrize("values", [ROWS[:, 0].round(2), GROUPS])
def test_one_word_among_numbers_is_missing_for_update_and_predict(work, values):
    columns = {"id": range(N), "x": list(values), "y": ROWS[:, 1]}
    path = write_csv(work.folder / "t.csv", columns)
    run = work.run(3, input_path=path)
    columns["x"][7] = "unknown"
    predicted = shc.predict(work.store, write_csv(path, columns), work.folder / "out")
    assert (np.delete(segments(predicted), 7) == np.delete(segments(run), 7)).all()
    assert column_of(work.update(input_path=path), "x")["missing"] == 1
    with pytest.raises(shc.InputError, match="'x' has values such as 'red'"):
        work.update(input_path=write_csv(path, columns | {"x": ["red", "blue"] * (N // 2)}))


SECONDS = np.array([40, 4000, 90_000])[GROUPS] + np.arange(N) % 25
AMOUNTS = SECONDS + 0.25
SPELLINGS = {
    "code first": (AMOUNTS, [f"USD {x:,.2f}" for x in AMOUNTS]),
    "code last": (AMOUNTS, [f"{x:,.2f} EUR".translate(SWAPPED) for x in AMOUNTS]),
    "thousands": (SECONDS, ["40,0", *(f"{x:,} €".translate(SWAPPED) for x in SECONDS[1:])]),
    "dollar": (AMOUNTS, [f"R$ {x:,.2f}".translate(SWAPPED) for x in AMOUNTS]),
    "full width": (AMOUNTS, [str(x).translate(FULL_WIDTH) for x in AMOUNTS]),
    "unit": (AMOUNTS, [f"{x} kg" for x in AMOUNTS]),
    "clock": (SECONDS / 86_400, [f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in SECONDS]),
    "days": (SECONDS / 86_400, [str(pd.Timedelta(seconds=s)) for s in SECONDS]),
    "flag": (GROUPS == 1, [str(flag) for flag in GROUPS == 1]),
}
BLANKS = ["", " ", "NA", "#N/A", "#DIV/0!", "-", "\\N", "null"]


@pytest.mark.parametrize("stored_as", ["csv", "parquet"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_gives_the_result_of_what_it_spells_in_every_reader(work, spelling, stored_as):
    numbers, text = SPELLINGS[spelling]
    numbers = np.array([40 if spelling == "thousands" else numbers[0], *numbers[1:]], float)
    numbers[-len(BLANKS) :] = np.nan
    columns = {"id": range(N), "x": [*text[: -len(BLANKS)], *BLANKS], "y": ROWS[:, 1]}
    expected = work.fresh(5, input_path=work.write(columns | {"x": numbers}))
    path = write_csv(work.folder / "t.csv", columns) if stored_as == "csv" else work.write(columns)
    run = work.run(5, input_path=path)
    scalings = [one.model.encoder.features[0].scalings[0] for one in (run, expected)]
    assert scalings[0] == pytest.approx(scalings[1])
    assert (column_of(run, "x")["missing"], column_of(run, "x")["wild"]) == (len(BLANKS), 0)

    rows, labelled = pa.table(columns), segments(run).tolist()
    assert segments(shc.predict(work.store, path, work.folder / "out")).tolist() == labelled
    assert run.model.predict(rows).tolist() == labelled
    assert [run.model.predict(row) for row in rows.to_pylist()] == labelled
    if (spelling, stored_as) != ("flag", "csv"):  # A database loads those as booleans.
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.register("customers", rows)
            found = database.sql(run.model.to_sql("customers")).order("id").df()
        assert found["segment"].tolist() == labelled


@pytest.mark.parametrize(("early", "expected"), [("12.345", 12_345), ("", None), (None, None)])
def test_text_in_parquet_is_judged_over_all_files(work, early, expected):
    work.table.mkdir(exist_ok=True)
    for number, values in enumerate([[early] * 6000, [early] * 6000, ["1.234,5"] * 10]):
        rows = pa.table({"amount": pa.array(values, pa.string())})
        pq.write_table(rows, work.table / f"{number}.parquet")
    amounts = rows_read(work.table)["amount"]
    assert (amounts[0], amounts[-1]) == (expected, 1234.5)


@pytest.mark.parametrize("stored_as", ["csv", "parquet"])
@pytest.mark.parametrize("spell", [lambda row: str(row.tolist()), str])
def test_embeddings_as_text_give_topics(work, spell, stored_as):
    vectors, topics = blobs(N, 64, k=3)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"score": rng.integers(1, 6, N), "n_tokens": rng.integers(20, 99, N)})
    frame["embedding"] = list(map(spell, vectors))
    path = work.write(frame) if stored_as == "parquet" else work.folder / "t.csv"
    frame.to_csv(work.folder / "t.csv")
    run = work.run(3, input_path=path)
    assert run.summary["features"] == ["embedding"]
    assert canonical(segments(run)) == canonical(topics)
    assert labels(shc.predict(work.store, path, work.folder / "out")) == labels(run)
    assert (run.model.predict(frame) == segments(run)).all()


def test_a_listed_text_whose_values_all_differ_is_refused(work):
    work.write({"x": ROWS[:, 0], "remark": [f"remark {n}" for n in range(N)]})
    with pytest.raises(shc.ConfigError, match=r"'remark'.*200 different values in 200 rows"):
        work.run(3, features_include="remark")
