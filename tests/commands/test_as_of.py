import datetime

import pytest

import scalable_hc as shc
from tests.helpers import ROOT, customers


@pytest.fixture
def march(work):
    work.shard(customers(), 1)
    return work.run(4, input_as_of="2025-03-10")


def test_an_update_with_older_rows_is_held(work, march):
    work.shard(customers(spread=1.01), 1)
    with pytest.raises(shc.HeldBack, match=r"2025-03-03.*2025-03-10 is 7"):
        work.update(input_as_of=datetime.date(2025, 3, 3))
    assert shc.load(work.store).run_id == march.run_id
    assert work.update(input_as_of="2025-03-10").status == "published"


def test_the_same_files_under_another_date_are_a_new_run(work, march):
    assert work.update().status == work.update(input_as_of="2025-03-10").status == "unchanged"
    assert work.update(input_as_of="2025-03-17").status == "published"


def test_a_cut_keeps_the_date_and_an_update_does_not_inherit_it(work, march):
    assert shc.cut(work.store, 3).summary["as_of"] == "2025-03-10"
    work.shard(customers(spread=1.01), 1)
    before = str(datetime.datetime.now(datetime.UTC).date())
    assert before <= work.update().summary["as_of"]


def test_a_run_of_format_1_has_the_day_on_which_it_began():
    run = shc.load(ROOT / "tests/store/format_1/store")
    assert run.summary["as_of"] == str(run.saved.table.as_of) == "2027-01-02"


@pytest.mark.parametrize("wrong", ["03/10/2025", 7, "2025-02-30"])
def test_what_is_no_date_is_refused(work, wrong):
    with pytest.raises(shc.ConfigError, match=r"input\.as_of.*expected a date"):
        work.run(input_as_of=wrong)
