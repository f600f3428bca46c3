"""`history` and `moves`, against pandas on the label files."""

import datetime
import decimal
import errno
import json
import shutil
import tempfile
import uuid
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.commands import moves
from scalable_hc.store import label_join
from scalable_hc.store.label_join import Portioner
from tests.helpers import ROOT, blobs, columns_of, labels

UNCHECKED = dict.fromkeys(["checks_kept", "checks_row_change", "checks_duplicate_ids"])
QUICK = {"micro_clusters": 16, "cut_stability": False}
UTC_NANOSECONDS = pa.timestamp("ns", "UTC")
ID_TYPES = {
    "int32": lambda n: pa.array(n, pa.int32()),
    "uint64": lambda n: pa.array(n.astype(np.uint64) + np.uint64(2**63)),
    "text": lambda n: pa.array([f"O'Né {i:05}" for i in n]),
    "category": lambda n: pa.array([f"c{i}" for i in n]).dictionary_encode(),
    "float": lambda n: pa.array(n + 0.5),
    "bytes": lambda n: pa.array([b"\xff%d" % i for i in n]),
    "uuid": lambda n: pa.array([uuid.UUID(int=int(i)).bytes for i in n], pa.uuid()),
    "decimal": lambda n: pa.array([decimal.Decimal(10**25 + int(i)) for i in n]),
    "date": lambda n: pa.array(n, pa.int32()).cast(pa.date32()),
    "time": lambda n: pa.array(n + 10**18).cast(UTC_NANOSECONDS),
    "struct": lambda n: pa.array([{"shop": int(i) % 3, "till": str(i)} for i in n]),
}


def week(work, number, ids, n_shards=1, **settings):
    """Publish a week in which each row's segment is drawn anew."""
    n_rows = len(next(iter(ids.values())))
    work.shard(ids | columns_of(blobs(n_rows, seed=number)[0], with_id=False), n_shards)
    as_of = datetime.date(2025, 1, 6) + datetime.timedelta(weeks=number)
    return work.update(4, input_id=list(ids), input_as_of=as_of, **QUICK | UNCHECKED | settings)


def joined(before, after, ids):
    """The rows that `moves` must write, where no id repeats."""
    sides = []
    for run in (before, after):
        rows = labels(run).select([*ids, "segment"])
        keys = list(map(repr, rows.select(ids).to_pylist()))
        sides.append(rows.select(["segment"]).to_pandas().astype("Int32").assign(key=keys))
    both = sides[0].merge(sides[1], "outer", "key", suffixes=("_before", ""))
    moved = both[(both["segment_before"] != both["segment"]).fillna(True)]
    columns = pa.table(moved).select(["key", "segment_before", "segment"]).to_pydict().values()
    return sorted(zip(*columns, strict=True), key=repr)


def written(result, ids):
    rows = pq.read_table(result.path)
    keys = map(repr, rows.select(ids).to_pylist())
    segments = rows.select(["segment_before", "segment"]).to_pydict().values()
    return sorted(zip(keys, *segments, strict=True), key=repr)


# These sizes make a small table take the way of a large one.
JOINS = {
    "ranges": {},
    "buckets": {"usual_rows": 250, "most_rows": 450},
    "buckets too large for memory": {"usual_rows": 250, "most_rows": 0},
}


def use_sizes(monkeypatch, **sizes):
    monkeypatch.setattr(moves, "Portioner", partial(Portioner, **sizes))


@pytest.fixture(params=JOINS)
def each_join(request, monkeypatch):
    use_sizes(monkeypatch, **JOINS[request.param])


@pytest.mark.parametrize("kind", ID_TYPES)
def test_ids_of_each_type(work, kind, monkeypatch):
    make = ID_TYPES[kind]
    before = week(work, 0, {"the id": make(np.arange(300))})
    after = week(work, 1, {"the id": make(np.arange(20, 330))})
    expected = joined(before, after, ["the id"])
    for join in JOINS:
        use_sizes(monkeypatch, **JOINS[join])
        assert written(shc.moves(work.store, work.folder / join), ["the id"]) == expected

    value = make(np.array([25]))[0].as_py()
    segments = [labels(before)["segment"][25].as_py(), labels(after)["segment"][5].as_py()]
    for typed in [value] if kind in ("bytes", "struct") else [value, str(value)]:
        assert [record["segment"] for record in shc.history(work.store, typed)] == segments


@pytest.mark.parametrize("order", ["same", "shifted", "shuffled"])
def test_tables_of_many_row_groups(work, order, monkeypatch):
    use_sizes(
        monkeypatch, usual_rows=100_000, most_rows=250_000, file_rows=60_000, part_rows=150_000
    )
    rng, n_rows = np.random.default_rng(0), 170_000
    ids = np.arange(n_rows) * 2
    before = week(work, 0, {"id": ids}, 5)
    if order != "same":
        ids = np.union1d(ids[rng.random(n_rows) < 0.9], rng.integers(3 * n_rows, size=10_000))
    after = week(work, 1, {"id": rng.permutation(ids) if order == "shuffled" else ids}, 4)

    old, new = (labels(run).to_pandas()[["id", "segment"]] for run in (before, after))
    both = old.merge(new, "outer", "id", suffixes=("_before", "")).fillna(-1).astype(int)
    expected = both[both["segment_before"] != both["segment"]]
    passes = set()
    result = shc.moves(work.store, work.folder / "m", progress=lambda name, *_: passes.add(name))
    assert ("buckets" in passes) == (order == "shuffled")
    assert len(list(Path(result.path).glob("part-*"))) > 1
    found = pq.read_table(result.path).to_pandas().fillna(-1).astype(int).sort_values("id")
    assert np.array_equal(found, expected)
    came, left = ((expected[name] == -1).sum() for name in ("segment_before", "segment"))
    counts = [result.summary[key] for key in ("moved", "came", "left")]
    assert counts == [len(expected) - came - left, came, left]


def test_an_id_of_two_columns_of_which_one_can_be_null(work, each_join):
    ids = {"shop": [None, "a", "A"] * 100, "Shop": np.arange(300) // 3}
    before, after = week(work, 0, ids), week(work, 1, ids)
    found = written(shc.moves(work.store, work.folder / "moves"), list(ids))
    assert found == joined(before, after, list(ids))
    for typed, row in [(["A", "1"], 5), ({"Shop": 1, "shop": None}, 3)]:
        assert shc.history(work.store, typed)[1]["segment"] == labels(after)["segment"][row].as_py()
    with pytest.raises(shc.ConfigError, match="2 columns: shop, Shop"):
        shc.history(work.store, "a")


def test_repeated_ids_move_once_and_null_ids_never(work, each_join):
    ids = {"id": pa.array([0] * 200 + [None] * 50 + [n // 2 for n in range(2, 202)])}
    sets = []
    for run in (week(work, 0, ids), week(work, 1, ids)):
        sets.append(labels(run).to_pandas().groupby("id")["segment"].agg(set))
    expected = [
        (repr({"id": id_}), source, target)
        for id_, (old, new) in enumerate(zip(*sets, strict=True))
        if old != new
        for source in old - new or [None]
        for target in new - old or [None]
    ]
    assert written(shc.moves(work.store, work.folder / "m"), ["id"]) == sorted(expected, key=repr)
    assert [record["segment"] for record in shc.history(work.store, 0)] == [0, 1, 2, 3] * 2


def test_history_goes_by_as_of_and_shows_published_runs_only(work):
    runs = [week(work, n, {"id": np.arange(n, 300)}) for n in (1, 3)]
    with pytest.raises(shc.HeldBack) as held:
        week(work, 2, {"id": np.arange(2, 300)})
    assert len(shc.history(work.store, 2)) == 2
    assert (
        shc.moves(work.store, work.folder / "a", to_run=held.value.run.run_id).summary["came"] == 1
    )

    runs.insert(1, shc.publish(work.store, held.value.run.run_id))
    found = shc.history(work.store, 2)
    assert [record["run_id"] for record in found] == [run.run_id for run in runs]
    expected = [labels(runs[0])["segment"][1].as_py(), labels(runs[1])["segment"][0].as_py(), None]
    assert [record["segment"] for record in found] == expected
    with pytest.raises(shc.ConfigError, match=r"int64, which 1\.5 is not"):
        shc.history(work.store, 1.5)


def test_names_are_those_of_each_run(work):
    first = week(work, 0, {"id": np.arange(300)})
    shc.edit(work.store, names={0: "O'Neil's", 1: "Champions"})
    runs = [shc.load(work.store), week(work, 1, {"id": np.arange(300)})]
    old, new = (labels(run)["segment_name"].to_pylist() for run in runs)
    found = pq.read_table(shc.moves(work.store, work.folder / "moves").path).to_pydict()
    assert found["segment_name_before"] == [old[id_] for id_ in found["id"]]
    assert found["segment_name"] == [new[id_] for id_ in found["id"]]
    id_ = labels(first)["segment"].to_pylist().index(1)
    names = [record["segment_name"] for record in shc.history(work.store, id_)]
    assert names == [None, "Champions", new[id_]]


def test_pruned_runs_are_gone_from_both(work):
    first, last = (week(work, n, {"id": np.arange(300)}, output_keep=1) for n in range(2))
    assert [record["run_id"] for record in shc.history(work.store, 7)] == [last.run_id]
    with pytest.raises(shc.StoreError, match=r"output\.keep"):
        shc.moves(work.store, work.folder / "moves")
    with pytest.raises(shc.StoreError, match="has no run"):
        shc.moves(work.store, work.folder / "moves", first.run_id)


def test_a_id_that_widens_or_turns_to_text_is_matched_and_another_type_is_refused(work):
    before = week(work, 0, {"id": np.arange(300, dtype=np.int32)})
    after = week(work, 1, {"id": np.arange(300)})
    assert written(shc.moves(work.store, work.folder / "a"), ["id"]) == joined(
        before, after, ["id"]
    )
    week(work, 2, {"id": [*map(str, range(299)), "c7"]})
    as_text = shc.moves(work.store, work.folder / "b").summary
    assert (as_text["came"], as_text["left"]) == (1, 1)
    assert [r["segment"] is None for r in shc.history(work.store, "c7")] == [True, True, False]
    week(work, 3, {"id": np.arange(300).astype("datetime64[ms]")})
    with pytest.raises(shc.StoreError, match="string in the earlier run, timestamp"):
        shc.moves(work.store, work.folder / "c")


def test_without_an_id_only_runs_of_the_same_files_are_compared(work):
    work.shard(columns_of(blobs(300)[0], with_id=False), 1)
    before, after, ids = work.run(4), shc.cut(work.store, 2), ["_file", "_row"]
    assert written(shc.moves(work.store, work.folder / "a"), ids) == joined(before, after, ids)
    with pytest.raises(shc.StoreError, match="carry no id"):
        shc.history(work.store, 1)
    work.shard(columns_of(blobs(301)[0], with_id=False), 1)
    work.run(2)
    with pytest.raises(shc.StoreError, match="no id and read different files"):
        shc.moves(work.store, work.folder / "b")


def test_damaged_labels_give_no_result(work, each_join):
    _, run = (week(work, n, {"id": np.arange(300)}) for n in range(2))
    path = Path(run.labels_path) / "part-000000.parquet"
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    with pytest.raises(shc.StoreError, match="checksum"):
        shc.moves(work.store, work.folder / "moves")
    assert not (work.folder / "moves/_SUCCESS").exists()


def test_a_join_with_no_room_says_so_and_gives_no_result(work, each_join, monkeypatch):
    for number in range(2):
        week(work, number, {"id": np.arange(number, 300)})
    monkeypatch.setattr(label_join, "_MOST_MEMORY_BYTES", 300_000)
    with pytest.raises(shc.TryAgain, match="ran out of room"):
        shc.moves(work.store, work.folder / "moves")
    assert not (work.folder / "moves/_SUCCESS").exists()


def test_buckets_with_no_room_say_so_and_leave_no_scratch(work, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for number in range(2):
        week(work, number, {"id": np.arange(300)})
    use_sizes(monkeypatch, **JOINS["buckets"])
    monkeypatch.setattr(tempfile, "tempdir", str(work.folder))
    monkeypatch.setattr(pa.ipc, "new_file", full_disk)
    with pytest.raises(shc.TryAgain, match=r"ran out of room.*TMPDIR"):
        shc.moves(work.store, work.folder / "moves")
    assert not list(work.folder.glob("scalable-hc-*"))


def test_a_run_of_format_1_beside_a_new_one(work):
    shutil.copytree(ROOT / "tests/store/format_1/store", work.store)
    before, after = shc.load(work.store), shc.cut(work.store, 2)
    ids = list(before.saved.ids)
    assert written(shc.moves(work.store, work.folder / "m"), ids) == joined(before, after, ids)
    found = shc.history(work.store, labels(before)[ids[0]][0].as_py())
    assert [record["as_of"] for record in found] == ["2027-01-02"] * 2


def test_the_commands(work):
    runs = [week(work, n, {"id": np.arange(300)}) for n in range(2)]
    lines = work.command("history", "store", "--id", 7).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["as_of", "2025-01-06", "2025-01-13"]
    assert [int(line.split()[3]) for line in lines[1:]] == [
        labels(run)["segment"][7].as_py() for run in runs
    ]
    header, *lines = work.command("moves", "store", "--output", "moves").stdout.splitlines()
    assert header.split() == ["ids", "from", "to"]
    printed = {(int(old), int(new)): int(n_ids) for n_ids, old, new in map(str.split, lines)}
    assert printed == Counter((old, new) for _, old, new in joined(*runs, ["id"]))
    same = ["--from", runs[1].run_id, "--set", "output.replace=true", "--json"]
    summary = json.loads(work.command("moves", "store", "--output", "moves", *same).stdout)
    assert summary["moved"] == pq.read_table(work.folder / "moves").num_rows == 0
