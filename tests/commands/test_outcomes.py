import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scalable_hc as shc
from scalable_hc import terminal
from tests.helpers import column_of, customers, labels, segments

pytestmark = pytest.mark.usefixtures("no_stability")

N = 900


@pytest.fixture(autouse=True)
def quick(work):
    work.usual |= {"micro.clusters": 16}


def with_outcomes(seed=0):
    rows, rng = pd.DataFrame(customers(N, seed=seed)), np.random.default_rng(seed)
    chance = 1 / (1 + np.exp(-rows.x0 / 10))
    spend = (100 + rows.x1 + rng.normal(0, 5, N)).where(rng.random(N) < 0.8)
    return rows.assign(bought=np.where(rng.random(N) < chance, "Yes", "no"), spend=spend)


def explained(values, groups):
    """Epsilon squared, from a one-way analysis of variance."""
    by_group = [group for _, group in values.dropna().groupby(groups)]
    f, k, n = stats.f_oneway(*by_group).statistic, len(by_group), values.count()
    return max(0, (f - 1) / (f + (n - k) / (k - 1)))


def assert_as_pandas(run, at, values):
    groups = pd.Series(segments(run))
    for segment in run.summary["segments"]:
        found, own = segment["outcomes"][at], values[groups == segment["id"]].dropna()
        if found["is_rate"]:
            interval = stats.binomtest(int(own.sum()), len(own)).proportion_ci(method="wilson")
        else:
            interval = stats.ttest_1samp(own, 0).confidence_interval()
        expected = [len(own), own.mean(), *interval, own.mean() / values.mean()]
        figures = [found[key] for key in ("rows", "mean", "low", "high", "lift")]
        assert figures == pytest.approx(expected)
    assert run.summary["outcomes"][at]["explained"] == pytest.approx(explained(values, groups))


def test_outcomes_are_shown_and_never_clustered_on(work, capsys):
    rows = with_outcomes()
    work.write(rows)
    run = work.run(4, features_outcome=["bought", "spend"])
    assert run.summary["features"] == ["x0", "x1", "x2"]
    assert_as_pandas(run, 0, (rows.bought == "Yes") * 1.0)
    assert_as_pandas(run, 1, rows.spend)

    terminal.print_result(run, as_json=False)
    printed, first = capsys.readouterr(), run.summary["segments"][0]["outcomes"][0]
    assert f"{first['mean']:.1%}  {first['low']:.1%} to {first['high']:.1%}" in printed.out
    assert f"Outcome bought = yes: {(rows.bought == 'Yes').mean():.1%} overall." in printed.err
    assert shc.update(f"{run.path}/config.yaml").status == "unchanged"

    coarser = shc.cut(work.store, 2)
    assert_as_pandas(coarser, 1, rows.spend)
    by_k = {point["k"]: point["value"] for point in run.summary["outcomes"][1]["by_k"]}
    assert by_k[2] == pytest.approx(coarser.summary["outcomes"][1]["explained"])


def test_two_other_words_count_the_rarer_one(work):
    rows = with_outcomes()
    status = pd.Series(np.where(np.arange(N) % 5, "stayed", "churned")).mask(rows.id < 50, "n/a")
    work.write(rows[["id", "x0", "x1"]].assign(status=status))
    run = work.run(3, features_outcome="status")
    assert run.summary["outcomes"][0]["value"] == "churned"
    assert_as_pandas(run, 0, status.map({"stayed": 0, "churned": 1}))


def test_an_update_adds_columns_which_may_then_be_absent_and_come_back(work):
    rows = with_outcomes().assign(plan=lambda rows: np.where(rows.x0 > 0, "a", "b"))
    features = rows[["id", "x0", "x1", "x2"]]
    work.write(features)
    before = work.run(4)
    work.write(rows.assign(spend=rows.spend.map("${:.12f}".format, na_action="ignore")))
    added = work.update(features_outcome=["spend", "bought"], features_describe="plan")
    assert labels(added)["segment"] == labels(before)["segment"]
    assert column_of(added, "plan")["role"] == "profile"
    assert_as_pandas(added, 0, rows.spend)

    work.write(features)
    absent = work.update().summary["outcomes"]
    assert [(one["rows"], one["mean"], one["explained"]) for one in absent] == [(0, None, None)] * 2
    assert shc.predict(work.store, work.table, work.folder / "new").summary["rows"] == N

    work.write(rows.assign(bought=rows.bought == "Yes"))
    back = work.update(features_outcome="bought", features_describe=[])
    assert_as_pandas(back, 0, (rows.bought == "Yes") * 1.0)
    assert [column_of(back, name)["role"] for name in ("spend", "plan")] == ["left out"] * 2


@pytest.mark.parametrize("command", ["run", "update"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (7, "the same value throughout"),
        ("no", "the same value throughout"),
        (np.nan, "no value"),
        ([f"wrote to us, time {n}" for n in range(N)], "text with 900 different values"),
    ],
)
def test_an_outcome_that_says_nothing_is_refused(work, command, values, message):
    work.write(customers(N))
    work.run(2)
    work.write(pd.DataFrame(customers(N)).assign(y=values))
    before = work.snapshot()
    with pytest.raises(shc.InputError, match=message):
        getattr(work, command)(2, features_outcome="y")
    assert work.snapshot() == before


def test_settings_that_contradict_each_other_are_refused(work):
    work.write(with_outcomes())
    with pytest.raises(shc.ConfigError, match="is outcome, so name one"):
        work.run(2, features_importance="outcome")
    with pytest.raises(shc.ConfigError, match="also a feature"):
        work.run(2, features_outcome="spend", features_include="spend")
    work.run(2, features_outcome="bought", features_importance="outcome")
    with pytest.raises(shc.ConfigError, match="'spend' is a feature of the published model"):
        work.update(features_outcome=["bought", "spend"])
    with pytest.raises(shc.ConfigError, match="update keeps the published model"):
        work.update(features_outcome=[])


STEERED = {"features_outcome": "y", "features_importance": "outcome"}


def noise(n_features):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        rng.normal(size=(N, n_features + 1)), columns=["y", *"abcdefgh"[:n_features]]
    )


def test_steering_finds_what_matters_and_is_judged_on_rows_that_did_not_steer(work):
    rows = noise(8).assign(y=lambda rows: rows.c + rows.y / 4)
    work.write(rows)
    plain, run = work.fresh(4, features_outcome="y"), work.run(4, **STEERED)
    [outcome] = run.summary["outcomes"]
    assert plain.summary["outcomes"][0]["explained"] < 0.4 and outcome["explained"] > 0.7
    assert (run.model.predict(rows.drop(columns="y")) == segments(run)).all()

    # Other outcomes in the rows that the figure comes from change no segment.
    held_out = rows.a.isin(run.saved.row_stats.sample["a"].to_numpy()[::3])
    groups = pd.Series(segments(run))
    assert outcome["explained"] == pytest.approx(explained(rows.y[held_out], groups))
    work.write(rows.assign(y=rows.y.mask(held_out, rows.b)))
    other = work.fresh(4, **STEERED)
    assert np.array_equal(segments(other), segments(run))

    # Another table is judged as a whole, with the weights as they were.
    later = work.update()
    assert (outcome["held_out"], later.summary["outcomes"][0]["held_out"]) == (True, False)
    assert_as_pandas(later, 0, rows.y.mask(held_out, rows.b))
    assert np.array_equal(later.model.encoder.scalings, run.model.encoder.scalings)


def test_steering_puts_a_border_where_the_outcome_changes(work):
    rows = noise(3).assign(y=lambda rows: rows.a + rows.b / 2 > 1.28)
    work.write(rows)
    run, unsettled = work.run(3, **STEERED), work.fresh(3, **STEERED, cut_refine=False)
    moved, halfway = (explained(1.0 * rows.y, pd.Series(segments(r))) for r in (run, unsettled))
    assert moved > 0.8 and halfway < 0.6
    means = rows.groupby(segments(run)).a.mean()
    found = run.model.explain(rows.iloc[0])
    [of_a] = [one for one in found.contributions if one.column == "a"]
    assert of_a.usual == pytest.approx(means[found.segment], abs=0.01)


def test_steered_borders_outlast_updates_without_the_outcome_and_follow_a_shift(work):
    rows = noise(3).assign(y=lambda rows: rows.a + rows.b / 2 > 1.28)
    work.write(rows)
    first = segments(work.run(3, **STEERED))
    for week in range(3):
        work.write(rows.assign(y=np.nan, c=rows.c + week / 1e6))
        later = work.update(cut_stability=True)
    assert np.mean(segments(later) == first) > 0.999
    assert not later.summary["quality"]["stale"]
    assert {segment["stability"] for segment in later.summary["segments"]} == {None}

    shifted = rows.assign(a=rows.a + 0.2)
    work.write(shifted)
    standing = np.mean(later.model.predict(shifted) == first)
    assert np.mean(segments(work.update()) == first) > standing + 0.01


def test_an_outcome_of_pure_noise_is_explained_by_no_k(work):
    work.write(noise(8))
    [outcome] = work.run(6, **STEERED).summary["outcomes"]
    assert max(point["value"] for point in outcome["by_k"]) < 0.05


def test_a_struct_stands_for_its_fields(work):
    rows = with_outcomes()
    later = rows[["bought", "spend"]].to_dict("records")
    work.write(rows.drop(columns=["bought", "spend"]).assign(later=later))
    run = work.run(3, features_outcome=["later", "later.spend"])
    assert run.model.encoder.outcomes == ("later.bought", "later.spend")
    assert_as_pandas(run, 1, rows.spend)
