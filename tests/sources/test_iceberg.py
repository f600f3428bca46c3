"""Tables that pyiceberg writes, with delete files added as the Iceberg specification has them."""

import json
import shutil
import struct
import sys
import uuid
import zlib
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.catalog
import pytest
from pyiceberg import manifest
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType
from pyiceberg.utils.config import Config
from pyroaring import BitMap

import scalable_hc as shc
from scalable_hc.commands.init import init
from tests.helpers import labels
from tests.sources.alike import mixed_rows, rows_read


@pytest.fixture
def create(work, monkeypatch):
    """Return a function that makes the table shop.customers in the catalog `lake`."""
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{work.folder}/catalog.db")
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())
    catalog = pyiceberg.catalog.load_catalog("lake")
    catalog.create_namespace("shop")

    def create(rows, partition_by=()):
        table = catalog.create_table("shop.customers", rows.schema, work.table.as_uri())
        with table.update_spec() as spec:
            for name in partition_by:
                spec.add_identity(name)
        table.append(rows)
        return table

    return create


def test_every_command_gives_the_labels_of_the_live_rows_in_parquet(work, create):
    rows, path = mixed_rows(), "iceberg://lake/shop.customers"
    pq.write_table(rows, work.folder / "t.parquet")
    expected = labels(work.fresh(4, input_path=work.folder / "t.parquet"))
    table = create(mixed_rows(seed=1))
    table.overwrite(rows[:200])
    table.append(rows[200:])
    run, first = work.run(4, input_path=path), table.current_snapshot().snapshot_id
    assert labels(run).equals(expected) and run.summary["input"]["version"] == str(first)
    assert labels(shc.predict(work.store, path, work.folder / "scored")).equals(expected)
    assert '- "visits"' in init([path])
    assert work.update(input_path=path).status == "unchanged"
    table.delete("id < 10")
    assert work.update(input_path=path).summary["rows"] == 590
    assert work.update(input_path=path, input_version=first).summary["rows"] == 600
    with pytest.raises(shc.InputError, match=f"no snapshot 5.*{first}"):
        rows_read(path, version=5)
    with pytest.raises(shc.InputError, match=r"shop\.typo"):
        rows_read("iceberg://lake/shop.typo")


def test_a_commit_in_mid_run_changes_nothing(work, create):
    table = create(mixed_rows())
    expected = labels(work.fresh(4))

    def commit(name, done, total):
        if done == 0:
            table.overwrite(mixed_rows(50, seed=1))

    assert labels(work.run(4, progress=commit)).equals(expected)
    assert len(rows_read(work.table)["id"]) == 50


def test_a_folder_a_metadata_file_and_a_table_that_was_moved(work, create):
    table = create(pa.table({"x": [1, 2]}))
    older = table.metadata_location.removeprefix("file://")
    table.append(pa.table({"x": [3]}))
    assert rows_read(older) == {"x": [1, 2]}
    moved = Path(shutil.move(work.table, work.folder / "moved"))
    assert rows_read(moved) == {"x": [1, 2, 3]}
    newest = moved / "metadata" / Path(table.metadata_location).name
    shutil.copy(newest, newest.with_name(f"{newest.name[:5]}-failed-commit.metadata.json"))
    with pytest.raises(shc.InputError, match="Only its catalog knows"):
        rows_read(moved)


def test_columns_are_found_by_id_after_renames_and_a_new_column_of_the_old_name(work, create):
    rows = {"a": pa.array([1], pa.int32()), "c": [7.0], "u": [{"p": 1.5, "q": 2.5}]}
    table = create(pa.table(rows))
    first = table.current_snapshot().snapshot_id
    with table.update_schema() as change:
        change.rename_column("a", "b").delete_column("c").rename_column("u.p", "r")
    with table.update_schema() as change:
        change.add_column("a", LongType()).add_column("c", DoubleType())
        change.update_column("b", LongType())
    table.append(pa.table({"b": [2], "a": [3], "c": [4.0]}))
    assert rows_read(work.table, ["b", "a", "c", "u.r"]) == {
        "b": [1, 2],
        "a": [None, 3],
        "c": [None, 4.0],
        "u.r": [1.5, None],
    }
    assert rows_read(work.table, ["a", "c"], version=first) == {"a": [1], "c": [7.0]}


def test_imported_files_are_read_by_the_name_mapping(work, create):
    table = create(pa.table({"x": [1]}))
    pq.write_table(pa.table({"x": [2]}), work.folder / "old.parquet")
    table.add_files([str(work.folder / "old.parquet")])
    table.update_schema().rename_column("x", "y").commit()
    assert rows_read(work.table) == {"y": [1, 2]}


def test_partitions_spare_files(work, create):
    days = [date(2025, 1, 9), date(2025, 1, 10), date(2025, 1, 10)]
    create(pa.table({"x": [1, 2, 3], "day": days, "shop": ["a", "b/c", None]}), ["day", "shop"])
    next(work.table.glob("data/day=2025-01-09/*/*.parquet")).unlink()
    assert sorted(rows_read(work.table, ["x"], latest="day")["x"]) == [2, 3]
    assert rows_read(work.table, filter=["shop", "==", "b/c"]) == {
        "x": [2],
        "day": [days[1]],
        "shop": ["b/c"],
    }


class DeleteManifest(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def add_deletes(table, path, content, file_format=FileFormat.PARQUET):
    """Commit a delete file in a snapshot of its own."""
    before, io = table.current_snapshot(), table.io
    number, stem = before.sequence_number + 1, f"{table.location()}/metadata/{uuid.uuid4()}"
    file = manifest.DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=file_format,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    output = io.new_output(f"{stem}-m.avro")
    with DeleteManifest(table.spec(), table.schema(), output, number, "deflate") as deletes:
        added = manifest.ManifestEntryStatus.ADDED
        deletes.add(manifest.ManifestEntry.from_args(status=added, data_file=file))
    output = io.new_output(f"{stem}.avro")
    with manifest.write_manifest_list(
        2, output, number, before.snapshot_id, number, "deflate"
    ) as listed:
        listed.add_manifests([deletes.to_manifest_file(), *before.manifests(io)])
    changes = {"snapshot_id": number, "sequence_number": number, "manifest_list": output.location}
    snapshot = before.model_copy(update=changes)
    updates = (
        pyiceberg.table.update.AddSnapshotUpdate(snapshot=snapshot),
        pyiceberg.table.update.SetSnapshotRefUpdate(
            ref_name="main", type="branch", snapshot_id=number
        ),
    )
    table._do_commit(updates, ())


def test_positional_deletes_hold_across_files_and_row_groups(work, create):
    x = np.arange(80_000)
    table = create(pa.table({"x": [-1, -2]}))
    table.transaction().set_properties(
        {"write.parquet.row-group-limit": "9001"}
    ).commit_transaction()
    table.append(pa.table({"x": x}))
    small, large = (
        f.file for f in sorted(table.scan().plan_files(), key=lambda f: f.file.record_count)
    )
    gone = np.random.default_rng(0).choice(x, (2, 9_000))
    for number, positions in enumerate(gone):
        names = [small.file_path, *[large.file_path] * len(positions)]
        path = work.folder / f"{number}.parquet"
        pq.write_table(pa.table({"file_path": names, "pos": [0, *np.sort(positions)]}), path)
        add_deletes(table, path, DataFileContent.POSITION_DELETES)
    live = [-2, *np.setdiff1d(x, gone).tolist()]
    assert sorted(table.scan().to_arrow()["x"].to_pylist()) == live
    assert rows_read(work.table) == {"x": live}


def test_a_deletion_vector(work, create):
    table = create(pa.table({"x": [5, 6, 7, 8]}))
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + BitMap([1, 3]).serialize()
    blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    data_file = next(iter(table.scan().plan_files())).file.file_path
    about = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    about |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": data_file}}
    footer = json.dumps({"blobs": [about]}).encode()
    path = work.folder / "deletes.puffin"
    path.write_bytes(
        b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
    )
    add_deletes(table, path, DataFileContent.POSITION_DELETES, FileFormat.PUFFIN)
    assert rows_read(work.table) == {"x": [5, 7]}


@pytest.mark.parametrize(
    ("content", "file_format", "name"),
    [
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "has equality deletes"),
        (DataFileContent.POSITION_DELETES, FileFormat.AVRO, "has AVRO files"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(work, create, content, file_format, name):
    table = create(pa.table({"x": [1, 2]}))
    pq.write_table(pa.table({"x": [1]}), work.folder / "deletes")
    add_deletes(table, work.folder / "deletes", content, file_format)
    with pytest.raises(shc.InputError, match=name):
        rows_read(work.table)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "scalable_hc.sources.lake.iceberg", raising=False)
    monkeypatch.setitem(sys.modules, "pyiceberg.manifest", None)
    with pytest.raises(shc.ConfigError, match=r"pip install .*\[iceberg\]"):
        rows_read("iceberg://lake/shop.customers")
