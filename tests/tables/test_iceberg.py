"""Tables that pyiceberg writes, with delete files added as the Iceberg specification has them."""

import gzip
import json
import shutil
import struct
import uuid
import zlib
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap

import scalable_hc as shc
from scalable_hc.commands.init import init
from tests.helpers import labels
from tests.tables.alike import mixed_rows, rows_read

pytest.importorskip("pyiceberg", reason="pyiceberg has no build for every Python")

import pyiceberg.catalog
from pyiceberg import manifest
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.table import StaticTable
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType
from pyiceberg.utils.config import Config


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


def metadata_of(table):
    return Path(table.metadata_location.removeprefix("file://"))


UUIDS = ["98765432-7425-40de-944b-e07fc1f90ae7", "f47ac10b-58cc-4372-a567-0e02b2c3d479"]


@pytest.mark.parametrize(
    ("stems", "hint"),
    [(UUIDS, UUIDS[1]), (["v9", "v8"], "8"), (["00002-a", "00002-b"], "00002-b.metadata.json")],
)
def test_a_version_hint_names_the_current_metadata(work, create, stems, hint):
    table = create(pa.table({"x": [1]}))
    other = metadata_of(table).read_bytes()
    table.append(pa.table({"x": [2]}))
    current, folder = metadata_of(table).read_bytes(), work.table / "metadata"
    for path in folder.glob("*.metadata.json"):
        path.unlink()
    for stem, content in zip(stems, (other, current), strict=True):
        (folder / f"{stem}.metadata.json").write_bytes(content)
    if stems == UUIDS:
        with pytest.raises(shc.InputError, match="Only its catalog knows"):
            rows_read(work.table)
    (folder / "version-hint.text").write_text(hint)
    theirs = StaticTable.from_metadata(str(work.table)).scan().to_arrow().sort_by("x")
    assert rows_read(work.table) == theirs.to_pydict() == {"x": [1, 2]}
    (folder / "version-hint.text").write_text("77\n")
    with pytest.raises(shc.InputError, match=r"version-hint\.text names '77'"):
        rows_read(work.table)


@pytest.mark.parametrize("suffix", [".metadata.json.gz", ".gz.metadata.json"])
def test_gzipped_metadata(work, create, suffix):
    plain = metadata_of(create(pa.table({"x": [1, 2]})))
    packed = plain.with_name(f"v7{suffix}")
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert rows_read(packed) == rows_read(work.table) == {"x": [1, 2]}
    packed.with_name("version-hint.text").write_text("7\n")
    assert rows_read(work.table) == {"x": [1, 2]}
    for path, content in ((packed, packed.read_bytes()[:50]), (plain, packed.read_bytes())):
        path.write_bytes(content)
        with pytest.raises(shc.InputError, match="Cannot read the Iceberg table"):
            rows_read(path)


def test_older_files_get_the_defaults_of_new_fields_at_any_depth(create):
    path = metadata_of(create(pa.table({"u": [{"v": {"a": 1.5}}, {"v": None}, None]})))
    metadata = json.loads(path.read_text())
    struct = metadata["schemas"][0]
    for number, (kind, value) in enumerate([("long", 7), ("string", "new"), ("double", 0.5)], 50):
        new = {"id": number, "name": "b", "type": kind, "required": False, "initial-default": value}
        struct["fields"].append(new)
        struct = struct["fields"][0]["type"]
    newer = {"format-version": 3, "next-row-id": 0, "last-column-id": 52}
    path.write_text(json.dumps(metadata | newer))
    theirs = StaticTable.from_metadata(str(path)).scan().to_arrow().to_pydict()
    assert rows_read(path, ["u", "b"]) == theirs
    expected = {"b": [7, 7, 7], "u.b": ["new", "new", None], "u.v.b": [0.5, None, None]}
    assert rows_read(path, list(expected)) == expected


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
