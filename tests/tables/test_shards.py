import datetime
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.tables.ids import hash_ids
from tests.helpers import canonical, column_of, customers, labels, segments

X = [1.0, 2.0, 10.0]
IDS = [
    pa.array([2**64 - 1, 0, None], pa.uint64()),
    pa.array([-1, 0, 1], pa.int8()),
    pa.array(["007", "7", "ü"]),
    pa.array(["a", "b", None], pa.large_string()),
    pa.array(["a", "b", "c"], pa.string_view()),
    pa.array(["a", "b", "c"]).dictionary_encode(),
    pa.array([b"\xff", b"", b"\0"]),
    pa.array([bytes([n] * 16) for n in range(3)], pa.uuid()),
    pa.array([Decimal("1.10"), Decimal("2.00"), None], pa.decimal128(38, 2)),
    pa.array([1.5, 2.5, 1e300]),
    pa.array([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
    pa.array([1, 2, 3], pa.timestamp("ns", "Europe/Berlin")),
    pa.array([{"a": 1}, {"a": 2}, None]),
]


@pytest.mark.parametrize("ids", IDS, ids=lambda ids: str(ids.type))
def test_ids_keep_their_type_and_value(work, ids):
    stored = pq.read_table(work.write({"key": ids, "x": X}))["key"]
    for result in (
        work.run(2),
        work.run(2, input_id="key", input_filter=["x", "!=", 99]),
        shc.cut(work.store, 3),
        shc.predict(work.store, work.table, work.folder / "out"),
    ):
        found = labels(result)["key"]
        assert (found.type, found.to_pylist()) == (stored.type, stored.to_pylist())


def test_hashes_of_ids_never_change():
    # SplitMix64's first output from state 0, and the same after FNV-1a's value for "a".
    assert hash_ids([pa.array([0], pa.int32())]).tolist() == [0xE220A8397B1DCDAF]
    as_number = hash_ids([pa.array([0xAF63DC4C8601EC8C], pa.uint64())])
    assert hash_ids([pa.array(["x", "a"]).slice(1)]).tolist() == as_number.tolist()


def test_composite_ids(work):
    work.write({"shop": ["a", "a", "b"], "n": [1, 2, 1], "x": X})
    run = work.run(2, input_id=["shop", "n"])
    assert labels(run).column_names == ["shop", "n", "segment", "micro_cluster"]
    assert (run.summary["features"], run.summary["checks"][0]["value"]) == (["x"], 0)


def test_ids_widen_only_without_loss(work):
    work.write({"id": pa.array([1, 2, 3], pa.int32()), "x": X})
    work.write({"x": X, "id": [2**40, 5, 6]}, "part-1.parquet")
    assert labels(work.run(2))["id"].to_pylist() == [1, 2, 3, 2**40, 5, 6]
    work.write({"x": X, "id": ["7", "8", "9"]}, "part-2.parquet")
    with pytest.raises(shc.InputError, match=r"int32 in .*part-0.*string in .*part-2"):
        work.run(2, input_id="id")


def test_without_an_id_rows_are_named_by_file_and_number(work):
    paths = [work.write({"x": X}, f"{name}.parquet", row_group_size=2) for name in "ab"]
    work.run(2, input_filter=["x", ">", 1])
    for found in map(labels, (shc.load(work.store), shc.cut(work.store, 1))):
        assert found["_file"].type == pa.string()
        assert found["_file"].to_pylist() == [str(path) for path in paths for _ in "12"]
        assert found["_row"].to_pylist() == [1, 2, 1, 2]


@pytest.mark.parametrize("index", [[5, 9, 7], pd.RangeIndex(10, 40, 10), ["a", "b", "c"]])
def test_a_named_pandas_index_is_the_id(work, index):
    work.write(pa.Table.from_pandas(pd.DataFrame({"x": X}, pd.Index(index, name="customer"))))
    run = work.run(2)
    assert (labels(run)["customer"].to_pylist(), run.summary["features"]) == (list(index), ["x"])


def test_an_unnamed_pandas_index_is_no_feature(work):
    work.write(pa.Table.from_pandas(pd.DataFrame({"x": X}, [50, 9, 700])))
    assert work.run(2).summary["features"] == ["x"]


def test_shards_from_different_writers(work):
    table = pa.table(customers(900) | {"plan": ["a", "b", "c"] * 300})
    work.write(table)
    expected = work.fresh(4, features_columns=["x0", "x1", "plan"])
    delta = {"use_dictionary": False, "column_encoding": {"plan": "DELTA_BYTE_ARRAY"}}
    work.write(table.slice(0, 300).select([4, 3, 2, 1, 0]), **delta)
    polars = pl.from_arrow(table.slice(300, 300)).with_columns(pl.col("plan").cast(pl.Categorical))
    polars.write_parquet(work.table / "part-1.parquet")
    table.slice(600).to_pandas().astype({"plan": "category"}).to_parquet(
        work.table / "part-2.parquet"
    )
    work.write({"other": pa.array([], pa.int8())}, "part-3.parquet")
    found = work.fresh(4, features_columns=["x0", "x1", "plan"])
    assert (segments(found) == segments(expected)).all()


def test_a_column_of_numbers_and_text_is_left_out_or_refused(work):
    work.write({"x": X, "y": X})
    work.write({"x": X, "y": ["1", "2", "3"]}, "part-1.parquet")
    assert "mixed types" in work.run(2).summary["left_out"]["y"]
    with pytest.raises(shc.InputError, match=r"string in .*part-1"):
        work.run(2, features_columns=["y"])


def test_a_dotted_name_is_not_a_struct_field(work):
    work.write({"a": [{"b": 5}] * 3, "a.b": X})
    assert segments(work.run(2)).tolist() == [0, 0, 1]


def test_two_columns_of_one_name(work):
    work.write(pa.Table.from_arrays([pa.array(X)] * 2, ["x", "x"]))
    with pytest.raises(shc.InputError, match="two columns named 'x'"):
        work.run(2)


def flip_a_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_page_checksums_are_verified_and_written(work):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = work.write(customers(), **options)
    run = work.run(2)
    flip_a_bit(path, 30_000)
    with pytest.raises(shc.InputError, match=r"part-0\.parquet.*CRC"):
        work.run(2)
    part = next((work.store / "latest/labels").iterdir())
    flip_a_bit(part, pq.read_metadata(part).row_group(0).column(2).data_page_offset + 500)
    with pytest.raises(shc.StoreError, match="CRC"):
        shc.cut(work.store, 3)
    assert shc.load(work.store).run_id == run.run_id


@pytest.mark.parametrize("before", ["survey", "label"])
@pytest.mark.parametrize("change", ["rewritten", "truncated", "deleted", "same size and time"])
def test_a_shard_that_changes_stops_the_run(work, before, change):
    options = {"compression": "none", "use_dictionary": False}
    path = work.write(customers(), **options)
    stamp = path.stat()

    def meddle(name, done, total):
        if (name, done) != (before, 0):
            return
        work.write(customers(seed=1), **options)
        if change == "truncated":
            os.truncate(path, 1000)
        elif change == "deleted":
            path.unlink()
        elif change == "same size and time":
            os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    with pytest.raises(shc.TryAgain, match=r"part-0\.parquet changed"):
        work.run(2, progress=meddle)
    assert not work.store.exists()


def test_a_folder_key_can_be_described_or_clustered_on(work):
    for key in "ab":
        work.write({"x": np.arange(10.0) / 100}, f"shop={key}/a.parquet")
    assert column_of(work.fresh(2), "shop")["role"] == "profile"
    run = work.fresh(2, features_columns=["x", "shop"], features_scale="none")
    assert canonical(segments(run)) == [0] * 10 + [1] * 10


@pytest.mark.parametrize("key", IDS, ids=lambda ids: str(ids.type))
def test_many_small_shards_are_joined_without_mixing_their_dictionaries(work, key):
    words = [[f"w{n % 7}", "same", None] for n in range(40)]
    for n, word in enumerate(words):
        work.write({"key": key, "word": word}, f"part-{n}.parquet")
    run = work.run(9, features_columns="word", input_id=["_file", "key"])
    assert canonical(segments(run)) == canonical([str(word) for shard in words for word in shard])
    assert labels(run)["key"].to_pylist() == key.to_pylist() * 40
    assert [Path(path).stem for path in labels(run)["_file"].to_pylist()[::3]] == [
        f"part-{n}" for n in range(40)
    ]
