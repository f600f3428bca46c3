import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import scalable_hc as shc
from scalable_hc.config.load import parse_assignments
from tests.helpers import customers, labels, segments

DAYS = [datetime.datetime(2024, 1, day) for day in (1, 2, 3, 4)]
COLUMNS = {
    "id": [0, 1, 2, 3, 4],
    "x": [0.0, 1, 2, 3, 4],
    "f": [1, np.nan, 3, None, 1],
    "small": pa.array([0.1, 0.2, 0.1, None, 0.3], pa.float32()),
    "n": pa.array([1, 2, 3, None, 100], pa.int8()),
    "big": [2**53, 2**53 + 1, 0, 0, 0],
    "money": [Decimal("19.99"), Decimal("0.10"), None, Decimal("5.00"), Decimal("0.10")],
    "country": pa.array(["DE", "FR", None, "NO", "DE"]).dictionary_encode(),
    "ok": [True, False, None, True, True],
    "day": [*(day.date() for day in DAYS), None],
    "rounded": [-0.0, 0.0, 1, 2, None],
    "away": [*(datetime.timedelta(hours=hours) for hours in (1, 36, 48, 72)), None],
    "at": pa.array([*DAYS, None], pa.timestamp("ms", "UTC")),
}


def kept(work, condition):
    conditions = parse_assignments([f"filter={condition}"])["filter"]
    run = work.fresh(1, input_filter=conditions, features_columns="x")
    return labels(run)["id"].to_pylist()


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("[f, '!=', 1]", [2]),
        ("[f, '==', null]", [1, 3]),
        ("[f, '!=', null]", [0, 2, 4]),
        ("[f, not in, [3]]", [0, 4]),
        ("[f, in, [3, null]]", [1, 2, 3]),
        ("[small, ==, 0.1]", [0, 2]),
        ("[n, <, 2.5]", [0, 1]),
        ("[n, <, 300]", [0, 1, 2, 4]),
        ("[big, ==, 9007199254740993]", [1]),
        ("[money, ==, 0.1]", [1, 4]),
        ("[country, in, [DE, NO]]", [0, 3, 4]),
        ("[[country, '=', DE], [n, '>', 1]]", [4]),
        ("[ok, ==, false]", [1]),
        ("[rounded, in, [0, 1]]", [0, 1, 2]),
        ("[rounded, not in, [-0.0, 1]]", [3]),
        ("[away, <=, 1.5]", [0, 1]),
        ("[day, '>=', 2024-01-03]", [2, 3]),
        ("[at, <, 2024-01-03]", [0, 1]),
        ("[at, <=, '2024-01-02T01:00:00+01:00']", [0, 1]),
    ],
)
def test_rows_that_pass(work, condition, ids):
    work.write(COLUMNS, row_group_size=2)
    assert kept(work, condition) == ids


@pytest.mark.parametrize(
    ("condition", "error", "message"),
    [
        ("[contry, ==, DE]", shc.ConfigError, "Did you mean 'country'"),
        ("[country, ==, 007]", shc.ConfigError, "in quotes"),
        ("[n, ==, many]", shc.ConfigError, "not such a value"),
        ("[x, <, .inf]", shc.ConfigError, "cannot compare"),
        ("[n, like, 1]", shc.ConfigError, "not an option"),
        ("[country, ==, XX]", shc.InputError, "No row passes"),
    ],
)
def test_a_wrong_filter_is_named(work, condition, error, message):
    work.write(COLUMNS)
    with pytest.raises(error, match=message):
        kept(work, condition)


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("[date, ==, 2024-01-02]", [1]),
        ("[[date, '>', 2024-01-01], [date, <, 2024-02-01]]", [1, 2]),
        ("[month, '>=', 9]", [1, 2]),
        ("[month, ==, 7]", [0]),
        ("[city, ==, a/b]", [0]),
    ],
)
def test_folders_are_skipped_before_their_footers_are_read(work, condition, ids):
    keys = [("01", "07", "a%2Fb"), ("02", "9", "c"), ("03", "10", "__HIVE_DEFAULT_PARTITION__")]
    for n, (day, month, city) in enumerate(keys):
        work.write(
            {"id": [n], "x": [1.0]}, f"date=2024-01-{day}/month={month}/city={city}/a.parquet"
        )
    work.write({"id": [9]}, "date=2024-02-01/month=1/city=z/a.parquet").write_bytes(b"PAR1 cut")
    assert kept(work, condition) == ids


def test_spark_times_far_in_the_future(work):
    ends = [datetime.datetime(9999, 12, 31), DAYS[0], datetime.datetime(1, 1, 2)]
    columns = {"id": [0, 1, 2], "x": [1.0, 2, 3], "valid_to": ends}
    work.write(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert kept(work, "[valid_to, '>', 2025-01-01]") == [0]


def test_a_filter_equals_a_table_filtered_beforehand(work):
    table = pa.table(customers(60_000) | {"keep": np.arange(60_000) % 20 == 0})
    work.shard(table, 3)
    settings = {"micro_sample": 1000, "micro_clusters": 32}
    filtered = work.fresh(4, input_filter=["keep", "==", True], **settings)
    work.shard(table.filter(table["keep"]), 1)
    direct = work.fresh(4, **settings)
    assert filtered.summary["input"]["rows_filtered_out"] == 57_000
    assert (segments(filtered, "micro_cluster") == segments(direct, "micro_cluster")).all()
