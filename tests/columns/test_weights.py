"""How much each column counts: listed text, `features.include` and `features.balance`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats.contingency import association, crosstab

import scalable_hc as shc
from scalable_hc.columns.importance import alike_columns
from tests.columns.fitted import fitted
from tests.helpers import ROOT, column_of, labels

N_ROWS = 2000


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    spend, school = rng.normal(size=N_ROWS), rng.integers(6, size=N_ROWS)
    return {
        "spend": spend,
        "age": rng.normal(size=N_ROWS),
        "refund": rng.normal(-spend, 0.2),
        "tax": rng.normal(spend, 0.2),
        "school": np.array(list("dbfaec"))[school],
        "years": school * 2.0,
        "plan": rng.choice(["a", "b", None], N_ROWS, p=[0.5, 0.3, 0.2]).tolist(),
        "rare": rng.choice(["no", "yes"], N_ROWS, p=[0.99, 0.01]),
    }


def variances(work, table, **settings):
    work.write(table)
    encoder, _ = fitted(work, **settings)
    by_feature = encoder.encode(pa.table(table)).block.var(axis=1)
    return {name: by_feature[span].sum() for name, span in encoder.spans.items()}


def groups(work, table, **settings):
    work.write(table)
    encoder, _ = fitted(work, features_columns=list(table), **settings)
    rows = pa.table(table)
    return alike_columns(encoder, rows, np.ones(len(rows)))


def test_included_text_varies_as_much_as_a_number(work, table):
    found = variances(work, table, features_include=["school", "plan"])
    assert found == pytest.approx(dict.fromkeys(table.keys() - {"rare"}, 1))


@pytest.mark.parametrize("scale", ["auto", "standard", "none"])
def test_the_distance_to_a_rare_value(work, table, scale):
    variance = variances(work, table, features_include="rare", features_scale=scale)["rare"]
    share = np.mean(table["rare"] == "yes")
    z_score = (share * (1 - share)) ** -0.5
    distance = {"auto": 3, "standard": z_score, "none": 2**0.5}[scale]
    assert variance**0.5 * z_score == pytest.approx(distance)


def test_weights_count_as_repeated_rows(work, table):
    repeats = 1 + 4 * (table["school"] == "a")
    work.write(table | {"repeats": repeats})
    encoder = work.run(2, features_columns="school", input_weight="repeats").model.encoder
    block = encoder.encode(pa.table({"school": table["school"].repeat(repeats)})).block
    assert block.var(axis=1).sum() == pytest.approx(1)


def test_include_keeps_what_auto_profiles_and_lasts_through_updates(work, table):
    work.write(table)
    run = work.run(3, features_include="plan")
    assert column_of(run, "plan")["reason"] == "in features.include"
    assert column_of(run, "school")["role"] == "profile"
    assert work.update().status == "unchanged"
    with pytest.raises(shc.ConfigError, match=r"features\.include names 'plans'"):
        work.run(3, features_include="plans")


def test_a_stored_model_keeps_its_own_weights():
    kinds = ROOT / "tests/store/format_1/kinds"
    run = shc.load(kinds / "text")
    found = run.model.predict(pq.read_table(kinds / "customers.parquet"))
    assert found.tolist() == labels(run)["segment"].to_pylist()


def test_alike_columns_share_one_weight(work, table):
    found = variances(work, table, features_include="school", features_balance=True)
    thirds = dict.fromkeys(["spend", "refund", "tax"], 1 / 3)
    assert found == pytest.approx(thirds | {"school": 1 / 2, "years": 1 / 2, "age": 1})


def test_a_chain_of_alike_pairs_is_no_group(work):
    steps = np.random.default_rng(0).normal(size=(3, N_ROWS))
    table = {"a": steps[0], "b": steps[0] + 0.35 * steps[1], "c": steps[0] + 0.85 * steps[1]}
    correlations = np.corrcoef(list(table.values()))
    assert correlations[0, 1] > correlations[1, 2] > 0.9 > correlations[0, 2]
    assert groups(work, table) == [("a", "b")]


@pytest.mark.parametrize("changed", [0.05, 0.15])
def test_texts_are_alike_by_cramers_v(work, table, changed):
    rng, school = np.random.default_rng(0), table["school"]
    other = np.where(rng.random(N_ROWS) < changed, rng.permutation(school), school)
    cramers_v = association(crosstab(school, other).count)
    assert bool(groups(work, {"a": school, "b": other})) == (cramers_v > 0.9) == (changed < 0.1)


def test_varied_text_constants_and_coordinates_are_like_nothing(work, table):
    spend = table["spend"][:200]
    table = {"lat": 40 + spend, "lon": spend, "x": spend, "same": np.ones(200), "too": np.ones(200)}
    assert groups(work, table | {"name": [f"n{n // 2}" for n in range(200)]}) == []
