"""Columns that hold numbers or categories in another form give the plain column's result."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import haversine_distances

import scalable_hc as shc
from scalable_hc.tables.text_format import UNREADABLE, parse_numbers
from tests.columns.fitted import fitted
from tests.helpers import column_of, labels, segments

N = 600
rng = np.random.default_rng(0)
AMOUNTS, OTHER = rng.lognormal(7, 1.5, N).round(2), rng.normal(size=N)
SWAPPED = str.maketrans(",.", ".,")
NOTATIONS = {
    "plain": str,
    "thousands": "{:,.2f}".format,
    "dollars": " ${:,.2f} ".format,
    "decimal comma": lambda number: f"{number:.2f}".translate(SWAPPED),
    "euros": lambda number: f"{number:,.2f}\N{NO-BREAK SPACE}€".translate(SWAPPED),
    "francs": lambda number: f"{number:,.2f}".replace(",", "'"),
}


def parsed(values):
    return parse_numbers(pa.array(values, pa.large_string())).to_pylist()


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from(list(NOTATIONS)))
def test_each_notation_reads_back(cents, notation):
    numbers = [whole / 100 for whole in cents]
    assert parsed([NOTATIONS[notation](number) for number in numbers]) == numbers


def test_words_are_null_and_other_text_is_unreadable():
    values = [None, " ", "n/a", "(1.5)", "3-", "12%", "1,23,456", "1-2"]
    assert parsed(values) == [None, None, None, -1.5, -3, 12, 123456, UNREADABLE]


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("columns", ["auto", ["amount", "other"]])
def test_amounts_stored_as_text_equal_the_numbers(work, notation, columns):
    blanks = {3: "", 50: " ", 99: "NA", 400: "k.A.", 500: None}
    work.write({"amount": pa.array(AMOUNTS, mask=np.isin(range(N), [*blanks])), "other": OTHER})
    expected = fitted(work, features_columns=columns)[0].features[0].scalings
    text = [blanks.get(row, NOTATIONS[notation](x)) for row, x in enumerate(AMOUNTS.tolist())]
    work.write({"amount": text, "other": OTHER})
    assert fitted(work, features_columns=columns)[0].features[0].scalings == expected


def test_text_is_read_as_numbers_again_by_update_and_predict(work):
    text = [str(amount) for amount in AMOUNTS]
    work.write({"amount": text, "other": OTHER})
    run = work.run(3)
    for amounts in (text, AMOUNTS):
        assert (
            run.model.predict(pa.table({"amount": amounts, "other": OTHER})) == segments(run)
        ).all()
    work.write({"amount": ["", "1-2", *text[2:]], "other": OTHER})
    counts = column_of(work.update(), "amount")
    assert (counts["missing"], counts["wild"]) == (1, 1)


@pytest.mark.parametrize(
    ("values", "use"),
    [
        (["007", "12", "130", ""], "profile"),
        (["1", "2", "3"], "profile"),
        (["1", "2", "3", "more"], "profile"),
        (["1", "2", "3", " "], "feature"),
        (["0.5", "1.25"], "feature"),
        ([str(code) for code in range(20_000, 90_000, 700)], "left out"),
        ([f"2024-01-{day:02}" for day in range(1, 29)], "profile"),
    ],
)
def test_codes_stay_text(work, values, use):
    work.write({"other": OTHER, "x": rng.choice(values, N)})
    assert fitted(work)[1].by_column["x"].use == use


@pytest.mark.parametrize("values", [["1.234", "850", "12.500"], ["1,234", "0,5", "2.25"]])
def test_ambiguous_separators_are_not_guessed(work, values):
    work.write({"other": OTHER, "x": values * (N // 3)})
    assert "two ways" in fitted(work)[1].by_column["x"].reason
    with pytest.raises(shc.InputError, match=r"'x' is text in which.*two ways"):
        fitted(work, features_columns="x")


@pytest.mark.parametrize("columns", ["auto", ["other", "region"]])
def test_a_category_of_integers_equals_one_of_text(work, columns):
    codes, runs = rng.choice([11, 25, 90], N), []
    for values in (codes.astype(str), codes):
        frame = pd.DataFrame({"other": OTHER, "region": pd.Categorical(values)})
        work.write(pa.Table.from_pandas(frame))
        runs.append(work.fresh(3, features_columns=columns))
    assert runs[0].summary["segments"] == runs[1].summary["segments"]
    assert (runs[1].model.predict(frame) == segments(runs[0])).all()


@pytest.mark.parametrize("writer", ["s", "ns", "duckdb"])
def test_a_duration_is_a_feature_in_days(work, writer):
    hours = pa.array(rng.integers(9000, size=N), mask=np.arange(N) == 7)
    days = hours.to_numpy(zero_copy_only=False) / 24
    path = work.write({"recency": days})
    expected = fitted(work)[0].features[0].scalings[0]
    if writer == "duckdb":
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.register("away", pa.table({"days": days, "hours": hours}))
            interval = "to_days((hours // 24)::INT) + to_hours(hours % 24)"
            database.sql(f"SELECT {interval} AS recency FROM away").write_parquet(str(path))
    else:
        work.write(
            {"recency": pa.array(pd.to_timedelta(hours.to_pandas(), "h").dt.as_unit(writer))}
        )
    assert fitted(work)[0].features[0].scalings[0] == pytest.approx(expected)


@pytest.mark.parametrize("columns", ["auto", "usage", ["usage.calls", "usage.web.data"]])
def test_the_fields_of_a_struct_are_columns(work, columns):
    absent = np.arange(N) % 50 == 0
    work.write({"calls": pa.array(AMOUNTS, mask=absent), "data": pa.array(OTHER, mask=absent)})
    expected = labels(work.fresh(4))
    web = pa.StructArray.from_arrays([OTHER], ["data"])
    usage = pa.StructArray.from_arrays([AMOUNTS, web], ["calls", "web"], mask=pa.array(absent))
    work.write({"usage": usage}, row_group_size=250)
    run = work.fresh(4, features_columns=columns)
    assert run.summary["features"] == ["usage.calls", "usage.web.data"]
    assert labels(run).equals(expected)


def test_a_field_can_be_the_id_or_be_filtered_on(work):
    people = [{"id": row, "country": "DE" if row % 2 else "FR"} for row in range(N)]
    work.write({"customer": people, "other": OTHER})
    run = work.run(2, input_filter=["customer.country", "==", "DE"])
    assert labels(run)["customer.id"].to_pylist() == list(range(1, N, 2))


@pytest.mark.parametrize(
    ("names", "centre"),
    [
        (("latitude", "longitude"), (40, -100)),
        (("homeLat", "homeLng"), (-62, 10)),
        (("lat1", "lon1"), (-17, 179)),
    ],
)
def test_coordinates_are_true_to_distance(work, names, centre):
    north = rng.normal(centre[0], 0.05, N)
    east = (rng.normal(centre[1], 1, N) + 180) % 360 - 180
    work.write(rows := pa.table([north, east, OTHER], [*names, "other"]))
    block = fitted(work)[0].encode(rows).block[:-1]
    arcs = haversine_distances(np.radians(np.c_[north, east]))[np.triu_indices(N, 1)]
    ratios = pdist(block.T) / arcs
    assert ratios.max() / ratios.min() < 1.001
    assert block.var(axis=1).sum() == pytest.approx(2)


@pytest.mark.parametrize(("factor", "scale"), [(1000, "auto"), (1, "standard")])
def test_other_columns_of_those_names_are_scaled_apart(work, factor, scale):
    work.write({"lat": OTHER * factor, "long": rng.normal(size=N) * 9})
    assert {c.transform for c in fitted(work, features_scale=scale)[0].features} == {"z-score"}
