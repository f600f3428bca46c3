"""Tables that deltalake writes, and logs written from the Delta protocol for what it cannot."""

import base64
import json
import struct
import uuid
import zlib
from datetime import date
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap

import scalable_hc as shc
from scalable_hc.commands.init import init
from tests.helpers import labels
from tests.tables.alike import mixed_rows, rows_read


def test_every_command_gives_the_labels_of_the_live_rows_in_parquet(work):
    rows, path = mixed_rows(), work.folder / "a table 100%"
    expected = labels(work.fresh(4, input_path=work.write(rows)))
    write_deltalake(path, mixed_rows(seed=1))
    write_deltalake(path, rows, mode="overwrite")
    run = work.run(4, input_path=path)
    assert labels(run).equals(expected)
    assert (run.summary["input"]["format"], run.summary["input"]["version"]) == ("delta", "1")
    assert labels(shc.predict(work.store, path, work.folder / "scored")).equals(expected)
    assert '- "visits"' in init([str(path)])
    assert work.update(input_path=path).status == "unchanged"
    DeltaTable(path).delete("id < 10")
    assert work.update(input_path=path, engine_scheduler="processes").summary["rows"] == 590
    assert work.update(input_path=path, input_version=1).summary["rows"] == 600
    assert work.update(input_path=path).summary["input"]["version"] == "2"


def test_a_commit_in_mid_run_changes_nothing(work):
    write_deltalake(work.table, mixed_rows())
    expected = labels(work.fresh(4))

    def commit(name, done, total):
        if done == 0:
            write_deltalake(work.table, mixed_rows(50, seed=1), mode="overwrite")

    assert labels(work.run(4, progress=commit)).equals(expected)
    assert DeltaTable(work.table).version() >= 3


def test_partition_values_keep_their_types_and_spare_files(work):
    days = [date(2025, 1, 9), date(2025, 1, 10), date(2025, 1, 10), None]
    rows = {"x": [1, 2, 3, 4], "day": days, "shop": ["007", "a b/c%20=é", None, "7"]}
    write_deltalake(work.table, pa.table(rows), partition_by=["day", "shop"])
    found = pa.table(rows_read(work.table)).sort_by("x")
    assert found.to_pydict() == rows
    next(work.table.glob("day=2025-01-09/*/*.parquet")).unlink()
    assert rows_read(work.table, ["x"], filter=["shop", "==", "7"]) == {"x": [4]}
    assert sorted(rows_read(work.table, ["x"], latest="day")["x"]) == [2, 3]
    with pytest.raises(shc.InputError, match="is gone"):
        rows_read(work.table)


def test_a_column_that_was_added_is_null_in_older_rows(work):
    write_deltalake(work.table, pa.table({"x": [1.0]}))
    write_deltalake(work.table, pa.table({"y": [2]}), mode="append", schema_mode="merge")
    assert rows_read(work.table) == {"x": [1.0, None], "y": [None, 2]}


def column(name, kind, number=None, stored=None):
    mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": stored}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if stored else {}}


def write_log(work, columns, adds, features=(), partition_by=(), reader=3, **configuration):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": features, "writerFeatures": features}
    if reader < 3:
        protocol = {"minReaderVersion": reader, "minWriterVersion": {1: 2, 2: 5}[reader]}
    about = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": columns}),
        "partitionColumns": list(partition_by),
        "configuration": configuration,
    }
    actions = [
        {"protocol": protocol},
        {"metaData": about},
        *({"add": add} for add in adds),
    ]
    (work.table / "_delta_log").mkdir()
    (work.table / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def added(work, rows, name="part-0.parquet", **more):
    size = work.write(rows, name, row_group_size=10_001).stat().st_size
    facts = {"path": quote(name), "size": size, "modificationTime": 0, "dataChange": True}
    return facts | {"partitionValues": {}, "stats": json.dumps({"numRecords": len(rows)})} | more


def deletion_vector(work, positions, storage="p"):
    """Store a vector in the log (i), in the table's folder (u) or at a full address (p)."""
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(positions).serialize()
    about = {"storageType": storage, "sizeInBytes": len(bitmap), "cardinality": len(positions)}
    if storage == "i":
        padded = bitmap + bytes(-len(bitmap) % 4)
        return about | {"pathOrInlineDv": base64.z85encode(padded).decode()}
    name = uuid.uuid4()
    path = work.table / f"ab/deletion_vector_{name}.bin"
    path.parent.mkdir(parents=True, exist_ok=True)
    framed = struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    path.write_bytes(b"\1" + bytes(8) + framed)
    place = path.as_uri() if storage == "p" else "ab" + base64.z85encode(name.bytes).decode()
    return about | {"pathOrInlineDv": place, "offset": 9}


@pytest.mark.parametrize("storage", "iup")
def test_deletion_vectors_leave_the_rows_that_deltalake_leaves(work, storage):
    vector = deletion_vector(work, [3, 4, 7, 11, 18], storage)
    adds = [
        added(work, pa.table({"x": range(30)}), "a.parquet", deletionVector=vector),
        added(work, pa.table({"x": [30]}), "b.parquet"),
    ]
    write_log(work, [column("x", "long")], adds, ["deletionVectors"])
    live = sorted(pa.table(DeltaTable(work.table).scan())["x"].to_pylist())
    assert len(live) == 26 and rows_read(work.table) == {"x": live}
    DeltaTable(work.table).create_checkpoint()
    (work.table / f"_delta_log/{0:020}.json").unlink()
    assert rows_read(work.table) == {"x": live}


@pytest.mark.parametrize("feature", ["typeWidening", "typeWidening-preview"])
def test_deletion_vectors_in_a_table_with_widened_types(work, feature):
    narrow = pa.table({"x": pa.array([1, 2, 3], pa.int32())})
    adds = [
        added(work, narrow, "a.parquet", deletionVector=deletion_vector(work, [1], "u")),
        added(work, pa.table({"x": [2**40]}), "b.parquet"),
    ]
    write_log(work, [column("x", "long")], adds, ["deletionVectors", feature])
    assert rows_read(work.table) == {"x": [1, 3, 2**40]}
    (stored,) = work.table.glob("ab/*.bin")
    stored.write_bytes(stored.read_bytes()[:-6] + bytes(6))
    with pytest.raises(shc.InputError, match=f"{stored.name} is truncated or damaged"):
        rows_read(work.table)
    stored.unlink()
    with pytest.raises(shc.InputError, match=f"Cannot read .*{stored.name}"):
        rows_read(work.table)


@pytest.mark.parametrize(
    ("reader", "stored", "expected"), [(1, None, 1), (1, "y", 1), (2, "y", 2), (3, "y", 1)]
)
def test_a_mapping_mode_counts_only_if_the_protocol_has_mapping(work, reader, stored, expected):
    adds = [added(work, pa.table({"x": [1], "y": [2]}))]
    mode = {"delta.columnMapping.mode": "name"}
    write_log(work, [column("x", "long", 1, stored)], adds, reader=reader, **mode)
    assert rows_read(work.table) == {"x": [expected]}


def test_deletion_vectors_hold_across_row_groups_and_pieces(work):
    x = np.arange(100_000)
    gone = [0, *np.random.default_rng(0).choice(np.arange(1, 90_000), 30_000, False).tolist()]
    adds = [
        added(work, pa.table({"x": x}), "a b%.parquet", deletionVector=deletion_vector(work, gone)),
        added(work, pa.table({"x": [-1]}), "b.parquet", deletionVector=deletion_vector(work, [0])),
    ]
    write_log(work, [column("x", "long")], adds, ["deletionVectors"])
    live = np.setdiff1d(x, gone).tolist()
    assert rows_read(work.table, ["x", "_row"]) == {"x": live, "_row": live}
    assert rows_read(work.table, ["_row"]) == {"_row": live}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping_with_renames_structs_and_a_wider_type(work, mode):
    def stored(name, kind, number):
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})

    inner = pa.struct([stored("col-4", pa.float64(), 4)])
    schema = pa.schema(
        [stored("b", pa.int32(), 1), stored("a", pa.int64(), 2), stored("u", inner, 3)]
    )
    rows = pa.table({"b": [1, 2], "a": [8, 9], "u": [{"col-4": 0.5}, None]}, schema)
    usage = {"type": "struct", "fields": [column("calls", "double", 4, "col-4")]}
    columns = [
        column("a", "long", 1, "b"),  # The first a was dropped, and b took its name.
        column("usage", usage, 3, "u"),
        column("land", "string", 5, "col-5"),
    ]
    adds = [added(work, rows, partitionValues={"col-5": "DE"})]
    write_log(
        work, columns, adds, ["columnMapping"], ["land"], **{"delta.columnMapping.mode": mode}
    )
    assert rows_read(work.table) == {
        "a": [1, 2],
        "usage": [{"calls": 0.5}, None],
        "land": ["DE", "DE"],
        "usage.calls": [0.5, None],
    }


@pytest.mark.parametrize("feature", ["catalogManaged", "aFutureFeature"])
def test_a_feature_that_is_not_honoured_is_refused_by_name(work, feature):
    write_log(work, [column("x", "long")], [added(work, pa.table({"x": [1]}))], [feature])
    with pytest.raises(shc.InputError, match=f"(?i){feature}|catalog-managed"):
        rows_read(work.table)


def test_what_cannot_be_read_is_named(work):
    write_deltalake(work.table, mixed_rows(9))
    with pytest.raises(shc.InputError, match=r"Delta table .*version"):
        rows_read(work.table, version=7)
    with pytest.raises(shc.ConfigError, match="only path"):
        rows_read([work.table, work.folder / "other"])
    with pytest.raises(shc.TryAgain, match="_SUCCESS"):
        rows_read(work.table, require="_SUCCESS")
    pq.write_table(mixed_rows(9), work.folder / "plain.parquet")
    with pytest.raises(shc.ConfigError, match=r"input\.version"):
        rows_read(work.folder / "plain.parquet", version=0)
    DeltaTable(work.table).delete()
    with pytest.raises(shc.InputError, match="no rows"):
        rows_read(work.table)
