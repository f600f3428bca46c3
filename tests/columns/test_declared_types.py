"""Categories and ordered answers: from `features.types`, from the table, and as a last resort."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import scalable_hc as shc
from tests.columns.fitted import fitted, same_labels_everywhere
from tests.helpers import column_of, segments

pytestmark = pytest.mark.usefixtures("no_stability")

SCALE = ["never", "rarely", "sometimes", "often", "always"]
RANKS = np.random.default_rng(0).choice(5, 400, p=[0.3, 0.15, 0.1, 0.15, 0.3])
ANSWERS = np.array(SCALE)[RANKS]
Z_SCORES = (RANKS - RANKS.mean()) / RANKS.std()


def test_a_survey_in_words_is_clustered_on_them(work):
    rng, kind = np.random.default_rng(0), np.arange(450) % 3
    usual = np.array([[0, 0, 1, 1, 0, 1], [1, 0, 0, 0, 1, 1], [1, 1, 1, 0, 0, 0]])[kind] * 3 + 0.5
    ranks = np.rint(rng.normal(usual, 0.6)).clip(0, 4).astype(int)
    answers = {f"q{n}": np.array(SCALE)[ranks[:, n]] for n in range(6)}
    others = {"n": np.arange(450), "wave": ["first"] * 450, "town": rng.choice(["a", "b"], 450)}
    work.write(answers | others)
    run = work.run(3, features_describe="town")
    assert run.summary["features"] == list(answers)
    assert adjusted_rand_score(kind, segments(run)) > 0.95


def survey(work, ranks, **settings):
    answers = {f"q{n}": np.array(SCALE)[column] for n, column in enumerate(ranks.T)}
    work.write(answers)
    return fitted(work, **settings)[0].features


@pytest.mark.parametrize("settings", [{}, {"features_columns": ["q0", "q1", "q2", "q3"]}])
def test_the_order_of_shared_answers_is_learnt_from_the_rows(work, settings):
    rng = np.random.default_rng(0)
    mood = rng.normal(size=(1000, 1)) * [1, -1, 1, 1]
    ranks = np.rint(rng.normal(2 + mood, 0.7)).clip(0, 4).astype(int)
    for column in survey(work, ranks, **settings):
        assert column.ordered and list(column.categories) in (SCALE, SCALE[::-1])
    assert not survey(work, ranks, features_types={"q0": "category"})[0].ordered


@pytest.mark.parametrize("loyalty", [0, 0.7])
def test_shared_values_that_are_no_scale_stay_flags(work, loyalty):
    rng = np.random.default_rng(0)
    favourite, any_ = rng.integers(5, size=(600, 1)), rng.integers(5, size=(600, 4))
    choices = np.where(rng.random((600, 4)) < loyalty, favourite, any_)
    assert [len(column.scalings) for column in survey(work, choices)] == [5] * 4


def test_a_declared_order_makes_ranks_and_rules_over_a_stretch(work):
    table = pa.table({"use": ANSWERS})
    work.write(table)
    run = work.run(2, features_types={"use": SCALE})
    assert run.model.encoder.encode(table).block[0] == pytest.approx(Z_SCORES)
    for segment in run.summary["segments"]:
        assert segment["rule"].startswith("use in (")
        assert duckdb.from_arrow(table).filter(segment["rule"]).shape[0] == segment["rows"]
    assert work.update(features_types={"use": SCALE}).status == "unchanged"


def test_a_rule_names_the_middle_of_an_order_once(work):
    work.write({"use": SCALE * 40})
    rules = [one["rule"] for one in work.run(5, features_types={"use": SCALE}).summary["segments"]]
    assert sorted(rules) == sorted(f"use in ('{answer}')" for answer in SCALE)


def test_every_way_of_labelling_reads_declared_types_alike(work):
    rng = np.random.default_rng(0)
    table = pa.table({
        "use": np.where(np.arange(400) % 4, ANSWERS, "no idea"),
        "age": rng.normal(np.where(np.arange(400) % 4, 30, 60), 5),
        "region": rng.integers(1, 4, 400),
        "version": rng.choice(["1.1", "1.10"], 400),
        "size_code": rng.choice(["007", "010", "250"], 400),
    })  # fmt: skip
    work.write(table)
    types = {"use": SCALE, "region": "category", "version": "Category", "size_code": "number"}
    run = work.run(8, features_types=types, features_missing_values={"use": ["no idea"]})
    use, _, region, version, size = run.model.encoder.features
    assert use.missing_flag and size.scalings[0].median == 10
    assert (sorted(region.categories), sorted(version.categories)) == (list("123"), ["1.1", "1.10"])
    assert "no use" in run.summary["segments"][segments(run)[0]]["description"].split(", ")
    same_labels_everywhere(run, table)


@pytest.mark.parametrize(
    ("type_", "message"),
    [
        (SCALE[:-1], "order of 'use' without 'always'"),
        ("number", "makes 'use' a number, but the sample has none"),
        ("categroy", "Did you mean 'category'"),
        (["never"], "features.types"),
    ],
)
def test_a_type_that_does_not_fit_is_refused(work, type_, message):
    work.write({"use": ANSWERS})
    with pytest.raises(shc.ScalableHCError, match=message):
        fitted(work, features_types={"use": type_})


@pytest.mark.parametrize("form", ["pandas", "polars", "stream", "parquet", "parquet numbers"])
def test_ordered_categories_keep_their_order(work, form):
    values, order = (2**RANKS, [1, 2, 4, 8, 16]) if "numbers" in form else (ANSWERS, SCALE)
    table = pa.table(pd.DataFrame({"use": pd.Categorical(values, order, ordered=True)}))
    if "parquet" in form:
        work.write(table)
        run = work.run(2)
    else:
        frames = {"pandas": table.to_pandas(), "stream": table.to_reader()}
        data = frames.get(form, pl.DataFrame({"use": ANSWERS}, {"use": pl.Enum(SCALE)}))
        run = shc.run({"output.path": work.store, "cut.k": 2}, data=data)
    assert column_of(run, "use")["transform"] == "rank, then z-score"
    assert run.model.encoder.encode(table).block[0] == pytest.approx(Z_SCORES)
