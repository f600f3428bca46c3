from datetime import date, datetime

import pyarrow as pa
import pytest

import scalable_hc as shc
from scalable_hc.tables.filters import day_of
from tests.helpers import customers
from tests.tables.alike import rows_read


def test_each_update_reads_the_newest_day_and_is_dated_by_it(work):
    work.write(customers(300), "dt=2025-03-30/a.parquet")
    (work.table / "dt=2025-03-30/damaged.parquet").write_text("never opened")
    work.write(customers(310), "dt=2025-03-31/a.parquet")
    summary = work.run(4, input_latest="dt").summary
    assert (summary["rows"], summary["as_of"]) == (310, "2025-03-31")
    assert work.update().status == "unchanged"
    work.write(customers(320), "dt=2025-04-01/a.parquet")
    summary = work.update().summary
    assert (summary["rows"], summary["as_of"]) == (320, "2025-04-01")
    assert summary["input"]["latest"] == "2025-04-01"
    assert work.update(input_as_of="2025-04-02").summary["as_of"] == "2025-04-02"


@pytest.mark.parametrize(
    ("older", "newer"),
    [("9", "10"), ("2025-9-30", "2025-10-01"), ("v9", "v10"), ("__HIVE_DEFAULT_PARTITION__", "1")],
)
def test_keys_are_ordered_as_numbers_and_dates(work, older, newer):
    work.write({"x": [1]}, f"land=DE/dt={older}/a.parquet")
    work.write({"x": [2]}, f"land=FR/dt={newer}/a.parquet")
    assert rows_read(work.table, ["x"], latest="dt") == {"x": [2]}
    with pytest.raises(shc.InputError, match="No folder passes"):  # and no older day is read
        rows_read(work.table, latest="dt", filter=["land", "==", "DE"])


@pytest.mark.parametrize("keys", [("31-01-2025", "01-02-2025"), ("Jan2025", "Feb2025")])
def test_keys_in_no_plain_order_are_refused(work, keys):
    for key in keys:
        work.write({"x": [1]}, f"dt={key}/a.parquet")
    with pytest.raises(shc.InputError, match="cannot tell"):
        rows_read(work.table, latest="dt")


def test_a_marker_is_awaited_in_the_newest_folder_and_a_filter_goes_back(work):
    for day in (1, 2):
        work.write({"x": [day]}, f"dt={day}/land=DE/a.parquet")
    (work.table / "dt=1/_SUCCESS").touch()
    settings = {"latest": "dt", "require": "_SUCCESS"}
    with pytest.raises(shc.TryAgain, match="dt=2"):
        rows_read(work.table, **settings)
    assert rows_read(work.table, ["x"], filter=["dt", "<", 2], **settings) == {"x": [1]}


@pytest.mark.parametrize(
    "values",
    [
        [9, 10],
        ["2025-9-30", "2025-10-01"],
        [date(2025, 1, 9), date(2025, 1, 10)],
        pa.array([datetime(2025, 1, 9, 5), datetime(2025, 1, 9, 6)], pa.timestamp("us", "CET")),
    ],
)
def test_a_column_inside_the_files_serves_too(work, values):
    work.write({"x": [1, 2, 3], "dt": pa.array(values).take([1, 0, None])})
    work.write({"x": [4], "dt": pa.array(values).take([0])}, "part-1.parquet")
    assert rows_read(work.table, ["x"], latest="dt") == {"x": [1]}
    with pytest.raises(shc.ConfigError, match=r"input\.latest names 'day'"):
        rows_read(work.table, latest="day")


def test_only_a_date_dates_the_run():
    for text in ("2025-03-01", "20250301", "2025-3-1", "2025-03-01 06:00:00Z"):
        assert day_of(text) == date(2025, 3, 1)
    assert [day_of(text) for text in ("7", "2025-03", "20251301", "1735689600")] == [None] * 4
