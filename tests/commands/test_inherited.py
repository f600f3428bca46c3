"""A plain `update` forgets nothing that the published run was given."""

from operator import attrgetter

import numpy as np
import pytest

import scalable_hc as shc
from tests.helpers import customers, labels

pytestmark = pytest.mark.usefixtures("no_stability")

N = 3000
CONSENT = np.arange(N) % 3 > 0


def write_week(work, week):
    work.write(customers(N, spread=1 + week / 100) | {"consent": CONSENT, "key": np.arange(N) + 7})


def test_the_filter_id_checks_and_outputs_are_taken_over_and_named(work):
    write_week(work, 0)
    given = {"input_filter": ["consent", "==", True], "input_id": "key", "checks_kept": 0.99}
    first = work.run(4, output_distance=True, seed=5, **given)
    for week in (1, 2):
        write_week(work, week)
        run = work.update()
        assert labels(run)["key"].to_pylist() == (np.flatnonzero(CONSENT) + 7).tolist()
        assert labels(run).schema == labels(first).schema
        assert run.saved.settings.checks.kept == 0.99
        assert all(key in run.summary["notes"][0] for key in ("input.filter", "input.id", "seed"))


def test_a_given_setting_wins_even_if_it_is_the_default(work):
    write_week(work, 0)
    work.run(4, input_filter=["consent", "==", True])
    assert work.update(input_filter=[], checks_row_change=None).summary["rows"] == N


def test_a_fresh_run_says_that_it_dropped_a_filter(work):
    write_week(work, 0)
    work.run(4, input_filter=["consent", "==", True])
    assert "filtered on 'consent'" in work.run(4).summary["notes"][0]


def test_a_tiny_model_on_a_large_table_is_neither_exact_nor_fresh(work):
    work.write(customers(8))
    assert work.run(2).summary["tree"]["exact"]
    work.write(customers(N, seed=1))
    summary = work.update(checks_row_change=None, checks_kept=None, checks_drift=None).summary
    assert (summary["tree"]["exact"], summary["quality"]["stale"]) == (False, True)


@pytest.mark.parametrize(
    "given",
    [{"checks_drift": 0.5}, {"checks_outside": None}, {"cut_min_share": 0.1}, {"seed": 3}],
    ids=str,
)
def test_another_setting_on_the_same_files_takes_effect(work, given):
    write_week(work, 0)
    work.run(4)
    assert work.update(**given).status == "published"
    assert work.update(**given).status == work.update().status == "unchanged"
    write_week(work, 1)
    ((key, value),) = given.items()
    assert attrgetter(key.replace("_", ".", 1))(work.update().saved.settings) == value


def test_keep_takes_effect_on_the_same_files(work):
    write_week(work, 0)
    runs = [work.run(k) for k in (3, 4)]
    assert work.update(output_keep=1).status == "unchanged"
    assert [run["run_id"] for run in shc.runs(work.store)] == [runs[1].run_id]


def test_naming_an_id_that_repeats_takes_effect_on_the_same_files(work):
    work.write(customers(1000))
    work.write(customers(100), "again.parquet")
    work.run(4)
    assert work.update().status == "unchanged"
    with pytest.raises(shc.HeldBack, match="duplicate_ids"):
        work.update(input_id="id")
