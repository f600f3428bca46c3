import os

import pytest

import scalable_hc as shc
from scalable_hc.tables.discover import find_shards
from tests.helpers import customers, labels

ROWS = {"x": [1.0, 2.0, 9.0]}


def names(work, *paths):
    found = find_shards([str(work.table / path) for path in paths])[0]
    return [os.path.relpath(shard.path, work.table) for shard in found]


def test_side_files_are_ignored_and_order_is_natural(work):
    shards = ["000000_0", "_k=1/a.parquet", "df.parquet.gzip", "part-2.parquet", "part-10.PARQUET"]
    for name in [
        *shards,
        "z.parquet.tmp",
        "_temporary/0/a.parquet",
        ".hidden.parquet",
        "_metadata",
    ]:
        work.write(ROWS, name)
    for name in ("README", "notes.csv", "_SUCCESS"):
        (work.table / name).write_text("x\n1\n")
    assert names(work, "") == shards


def test_files_globs_and_lists_give_each_shard_once(work):
    for name in ("a/1.parquet", "a/b/2.parquet", "c/3.parquet", "[d]/4.parquet"):
        work.write(ROWS, name)
    assert names(work, "*/[13].parquet") == ["a/1.parquet", "c/3.parquet"]
    assert names(work, "a/**/*.parquet") == names(work, "a*") == ["a/1.parquet", "a/b/2.parquet"]
    assert names(work, "c", "c/3.parquet", "c/*") == ["c/3.parquet"]
    assert names(work, "[d]") == names(work, "[d]/*.parquet") == ["[d]/4.parquet"]


@pytest.mark.parametrize("path", ["", "*"])
def test_a_latin_1_name_is_skipped_unless_it_hides_rows(work, path):
    shard = work.write(ROWS)
    stray = work.table / os.fsdecode(b"r\xe9sum\xe9")
    stray.write_text("notes")
    assert names(work, path) == ["part-0.parquet"]
    stray.write_bytes(shard.read_bytes())
    with pytest.raises(shc.InputError, match=r"r.xe9sum.xe9 is not UTF-8"):
        names(work, path)


def test_a_broken_link_to_a_shard_is_an_error(work):
    work.write(ROWS)
    (work.table / "part-1.parquet").symlink_to(work.folder / "gone.parquet")
    with pytest.raises(shc.InputError, match=r"part-1\.parquet"):
        work.run(2)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("path", ["", "t", "t/data", "t/data/k=1/a.parquet", "t/*/*/*.parquet"])
def test_the_files_of_a_table_are_never_read_as_they_lie(work, marker, name, path):
    work.write(ROWS, "t/data/k=1/a.parquet")
    (work.table / "t" / marker).parent.mkdir()
    (work.table / "t" / marker).write_text("{}")
    with pytest.raises(shc.InputError, match=f"{name} format.*(Export|Name that folder)"):
        names(work, path)


@pytest.mark.parametrize("path", ["", "a.jsonl"])
def test_the_conversion_offered_for_json_works(work, path, monkeypatch):
    import duckdb

    work.table.mkdir()
    (work.table / "a.jsonl").write_text('{"x": 1.5}\n{"x": 2}\n{"x": 9}\n')
    with pytest.raises(shc.InputError, match="duckdb -c") as refusal:
        work.run(2, input_path=work.table / path)
    monkeypatch.chdir(work.folder)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(str(refusal.value).split('"')[1])
    assert work.run(2, input_path="table.parquet").summary["rows"] == 3


def test_our_own_output_inside_the_input_is_not_read(work):
    work.write(customers(100))
    store = work.table / "out"
    work.run(2, output_path=store, output_export=work.table / "export")
    shc.predict(store, work.table, work.table / "predicted")
    shc.predict(store, work.table, work.table / "scored/dt=2027-01-02")
    for path in (work.table, work.table / "*", work.table / "**/*.parquet"):
        run = work.fresh(2, input_path=path)
        assert (len(labels(run)), run.summary["input"]["shards"]) == (100, 1)


def test_require_waits_for_the_marker(work):
    for _ in ("before the folder exists", "before the marker does"):
        with pytest.raises(shc.TryAgain, match="_SUCCESS"):
            work.run(2, input_require="_SUCCESS")
        work.write(ROWS)
    (work.table / "_SUCCESS").touch()
    assert work.run(2, input_require="_SUCCESS").summary["rows"] == 3
