"""With `cut.borders: fixed`, a row's segment follows from its own values alone."""

import numpy as np
import pytest

import scalable_hc as shc
from tests.helpers import columns_of, segments

pytestmark = pytest.mark.usefixtures("no_stability")

STILL = 1000  # So many rows keep their values, and the others drift.
NO_CHECKS = {"checks_drift": None, "checks_kept": None}


def write_week(work, week):
    rows = np.random.default_rng(0).normal(size=(3000, 2))
    rows[STILL:] += 0.3 * week
    work.shard(columns_of(rows), 1)


@pytest.mark.parametrize(
    ("settings", "split"),
    [({}, None), ({}, [0]), ({"tree_linkage": "average"}, None), ({"cut_outliers": 0.02}, None)],
)
def test_rows_that_stay_the_same_keep_their_segment(work, settings, split):
    write_week(work, 0)
    first = work.run(4, micro_clusters=64, **settings)
    if split:
        first = shc.edit(work.store, split=split)
    expected = segments(first)

    write_week(work, 1)
    turned_on = work.update(cut_borders="fixed", **NO_CHECKS)
    write_week(work, 2)
    inherited = work.update()
    for run in (turned_on, inherited):
        assert (segments(run)[:STILL] == expected[:STILL]).all()
        assert (segments(run)[STILL:] != expected[STILL:]).any()

    followed = work.update(cut_borders="follow")
    assert (segments(followed)[:STILL] != expected[:STILL]).any()


def test_an_edit_can_fix_the_borders(work):
    write_week(work, 0)
    expected = segments(work.run(4, micro_clusters=64))
    shc.edit(work.store, names={0: "Most"}, overrides={"cut.borders": "fixed"})
    write_week(work, 1)
    assert (segments(work.update(**NO_CHECKS))[:STILL] == expected[:STILL]).all()
