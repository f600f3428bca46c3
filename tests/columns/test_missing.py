"""A missing value as a signal: which columns get a flag, and what is said of their segments."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import scalable_hc as shc
from tests.columns.fitted import fitted, same_labels_everywhere
from tests.helpers import blobs, column_of, columns_of, segments

pytestmark = pytest.mark.usefixtures("no_stability")


def customers(n=300):
    """Three kinds of buyer, and people who visit as often as one of them but never bought."""
    rng, kind = np.random.default_rng(0), np.arange(4 * n) % 4
    days, basket = np.array([[10, 60, 250, np.nan], [150, 70, 20, np.nan]])[:, kind]
    columns = {"days": rng.normal(days, days / 10), "basket": rng.normal(basket, basket / 12)}
    columns["visits"] = rng.poisson(np.array([20, 8, 1, 8])[kind])
    return pa.table(pd.DataFrame(columns)), kind


def flags(work, table, **settings):
    work.write(table)
    features = fitted(work, **settings)[0].features
    return {column.name: column.scalings[-1].factor for column in features if column.missing_flag}


def test_customers_who_never_bought_are_a_segment_that_says_so(work):
    table, kind = customers()
    work.write(table)
    run = work.run(4)
    assert adjusted_rand_score(kind, segments(run)) > 0.99
    never = run.summary["segments"][segments(run)[3]]
    assert sorted(never["description"].split(", ")) == ["no basket", "no days"]
    assert never["rule"] in ("days is null", "basket is null")
    assert duckdb.from_arrow(table).filter(never["rule"]).shape[0] == never["rows"] == 300
    assert column_of(run, "days")["missing"] == 300
    same_labels_everywhere(run, table)


def test_a_model_made_with_medians_stays_as_it_is(work):
    table, kind = customers()
    work.write(table)
    run = work.run(4, features_missing="median")
    assert adjusted_rand_score(kind, segments(run)) < 0.8
    assert work.update().status == work.update(features_missing="auto").status == "unchanged"
    work.shard(table, 2)
    assert work.update().model.encoder == run.model.encoder


@pytest.mark.parametrize("amounts", [False, True])
def test_the_blanks_of_a_pivot_shape_its_segments(work, amounts):
    rng, kind = np.random.default_rng(0), np.arange(600) % 3
    is_taken = rng.random((600, 15)) < np.where(np.arange(15) % 3 == kind[:, None], 0.9, 0.03)
    values = rng.lognormal(3, 0.5, is_taken.shape) if amounts else 1.0
    work.write(columns_of(np.where(is_taken, values, np.nan)))
    run = work.run(3)
    assert adjusted_rand_score(kind, segments(run)) > 0.98
    for phrase in run.summary["segments"][segments(run)[0]]["description"].split(", "):
        assert phrase.startswith(("has x0 ", "has x3 ", "has x6 ", "has x9 ", "has x12 "))


@pytest.mark.parametrize(("n_rows", "share"), [(60, 0.1), (200, 0.03), (200, 0.6), (5000, 0.2)])
def test_gaps_at_random_get_no_flag(work, n_rows, share):
    rng = np.random.default_rng(n_rows)
    rows = np.column_stack([blobs(n_rows, 10)[0], rng.random((n_rows, 10)) < 0.02, np.ones(n_rows)])
    rows[rng.random(rows.shape) < share] = np.nan
    assert flags(work, columns_of(rows)) == {}


@pytest.mark.parametrize(
    ("share", "shift", "is_flagged"), [(0.3, 0.4, False), (0.3, 0.8, True), (0.015, 3, False)]
)
def test_a_flag_needs_enough_rows_that_differ_enough(work, share, shift, is_flagged):
    rng = np.random.default_rng(0)
    lacks, (x, y) = rng.random(8000) < share, rng.normal(size=(2, 8000))
    found = flags(work, {"x": np.where(lacks, -999, x), "y": y + shift * lacks})
    assert list(found) == ["x"] * is_flagged


def test_columns_that_are_missing_together_weigh_as_one_flag(work):
    rng = np.random.default_rng(0)
    rows, lacks = rng.normal(size=(2000, 4)), np.arange(2000) % 2 == 0
    rows[lacks, :3] = np.nan
    sizes = flags(work, columns_of(rows))
    assert list(sizes) == ["x0", "x1", "x2"]
    assert sum((size * lacks).var() for size in sizes.values()) == pytest.approx(1)


def test_a_row_with_no_value_is_still_counted(work):
    table, _ = customers()
    work.write(table.drop_columns("visits"))
    assert work.run(4).summary["input"]["rows_all_missing"] == 300
    with pytest.raises(shc.InputError, match="'days' has null"):
        work.run(4, features_missing="error")
