"""The order of publishing, what `keep` deletes, what is checked first, and where `latest` leads."""

import errno
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import customers, labels

pytestmark = pytest.mark.usefixtures("no_stability")


@pytest.fixture
def first(work):
    work.shard(customers(300), 2)
    return work.run(4)


def ids(*runs):
    return [run.run_id for run in runs]


def left(work):
    return sorted(os.listdir(work.store / "runs"))


def test_the_order_is_that_of_each_run_s_last_publishing(work, first):
    staged, second, third = work.run(2, publish=False), work.run(3), work.run(5)
    assert first.store.published() == ids(first, second, third)
    shc.publish(work.store, staged.run_id)
    for _ in range(2):
        shc.publish(work.store, first.run_id)
    assert first.store.published() == ids(second, third, staged, first)


@pytest.mark.parametrize("has_history", [True, False])
def test_keep_spares_the_run_that_was_gone_back_to(work, first, has_history):
    work.run(3, output_keep=2)
    shc.publish(work.store, first.run_id)
    if not has_history:  # as the first release leaves a store
        (work.store / "history.json").unlink()
    third = work.run(4, output_keep=2)
    assert left(work) == ids(first, third)


def test_publish_deletes_no_run(work, first):
    runs = [work.run(3, output_keep=keep) for keep in (2, 2, "all", "all")]
    runs.append(work.run(3, publish=False, output_keep=1))
    for run in (runs[0], runs[1], runs[-1]):
        shc.publish(work.store, run.run_id)
    assert left(work) == ids(*runs)


def test_keep_leaves_nothing_of_a_run_but_a_user_s_files(work):
    work.write(customers(300) | {"note": [f"note {n}" for n in range(300)]})
    whole, shared = work.run(4, features_text="note"), work.run(4, cut_refine=False)
    names = ("notes.tmp", "labels/part-000001.parquet", "model/mine.parquet", "plots/a.png")
    mine = {Path(shared.path, name): b"mine" for name in names}
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"mine")
    for _ in range(2):
        last = work.run(3, output_keep=1)
    assert not os.path.exists(whole.path)
    assert {path: text for path, text in work.snapshot(Path(shared.path)).items() if text} == mine
    assert [run["run_id"] for run in shc.runs(work.store)] == ids(last)


def next_week(work, **settings):
    work.shard(customers(320), 2)
    return work.update(**settings)


def suggested_commands(refusal):
    """Return the commands of each remedy, as arguments."""
    remedies = re.findall("`(.*?)`", str(refusal.value))
    return [[shlex.split(line)[1:] for line in remedy.split(" && ")] for remedy in remedies]


def test_an_edit_staged_before_an_update_is_refused_with_the_commands_that_repeat_it(work, first):
    merged = shc.edit(work.store, merge=[[0, 1]], names={0: "Joe's $5 deal"}, publish=False)
    staged = shc.cut(work.store, 2, run=merged.run_id, publish=False)
    today = next_week(work, output_keep=1)
    with pytest.raises(shc.StoreError, match="older ones back") as refusal:
        shc.publish(work.store, staged.run_id)
    assert shc.load(work.store).run_id == today.run_id
    for arguments in suggested_commands(refusal)[0]:
        assert work.command(*arguments).returncode == 0
    again = labels(shc.load(work.store))
    columns = ["id", "segment", "segment_name"]
    assert len(again) == 320 and again.select(columns)[:300] == labels(staged).select(columns)


@pytest.mark.parametrize("day", ["2025-03-03", "2025-03-10"])
def test_a_run_staged_before_an_update_is_refused_too(work, day):
    work.shard(customers(300), 2)
    work.run(4, input_as_of="2025-03-03")
    staged = work.run(3, publish=False, input_as_of="2025-03-03")
    next_week(work, input_as_of=day)
    with pytest.raises(shc.StoreError, match="Make it again") as refusal:
        shc.publish(work.store, staged.run_id)
    assert suggested_commands(refusal) == [
        [["cut", str(work.store), "--run", staged.run_id, "-k", "3"]]
    ]


def test_rows_that_are_newer_or_were_asked_for_are_published(work, first):
    staged = [next_week(work, publish=False) for _ in range(2)]
    for run in staged:
        shc.publish(work.store, run.run_id)
    old_rows = shc.edit(work.store, names={0: "Old"}, run=first.run_id, publish=False)
    assert len(labels(shc.publish(work.store, old_rows.run_id))) == 300


def test_the_segment_ids_of_a_deleted_run_are_not_used_again(work, first):
    rejected = work.run(6, output_keep=2)
    shc.publish(work.store, first.run_id)
    first.store.prune(1)
    assert left(work) == ids(first)
    assert first.store.history().next_id > max(s["id"] for s in rejected.summary["segments"])


def test_a_damaged_history_is_named_with_the_way_out(work, first):
    work.run(3)
    (work.store / "history.json").write_text('{"published": ')
    with pytest.raises(shc.StoreError, match=r"history\.json is damaged. Delete it"):
        work.run(3)


def flip_a_bit(path):
    first_column = pq.read_metadata(path).row_group(0).column(0)
    start = first_column.dictionary_page_offset or first_column.data_page_offset
    content = bytearray(path.read_bytes())
    content[start + first_column.total_compressed_size - 1] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "cut short": lambda part: os.truncate(part, 100),
    "empty": lambda part: os.truncate(part, 0),
    "a flipped bit": flip_a_bit,
    "rows lost": lambda part: pq.write_table(pq.read_table(part)[:-1], part),
    "twice": lambda part: shutil.copy(part, part.with_name("part-000000 copy.parquet")),
    "segments cut short": lambda part: os.truncate(part.parents[1] / "segments.parquet", 100),
    "no profiles": lambda part: (part.parents[1] / "profiles.parquet").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_is_not_published(work, first, damage):
    staged = work.run(3, publish=False)
    DAMAGE[damage](Path(staged.labels_path) / "part-000000.parquet")
    with pytest.raises(shc.StoreError, match=r"damaged|checksum"):
        shc.publish(work.store, staged.run_id)
    assert shc.load(work.store).run_id == first.run_id


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("follow_links", [True, False])
def test_latest_in_a_copied_store_never_serves_an_old_run(
    work, first, monkeypatch, follow_links, has_links
):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    copy = shutil.copytree(work.store, work.folder / "copy", symlinks=not follow_links)
    if not has_links:
        monkeypatch.setattr(os, "symlink", refuse)
    run = work.run(3, output_path=copy)
    if has_links:
        assert json.loads((copy / "latest/summary.json").read_text())["run_id"] == run.run_id
    else:
        assert not os.path.lexists(copy / "latest")
    assert shc.load(copy, first.run_id).summary["k"] == 4


def test_a_folder_of_the_user_s_called_latest_is_left_alone(work, first):
    (work.store / "latest").unlink()
    (work.store / "latest").mkdir()
    (work.store / "latest/summary.json").write_text('{"run_id": "mine"}')
    work.run(3)
    assert work.snapshot(work.store / "latest") == {
        work.store / "latest/summary.json": b'{"run_id": "mine"}'
    }


@pytest.mark.parametrize("name", ["notes.txt", "labels/part-20250331.parquet"])
def test_a_user_s_file_in_a_copied_latest_survives(work, first, name, caplog):
    copy = shutil.copytree(work.store, work.folder / "copy")
    mine = copy / "latest" / name
    mine.write_text("mine")
    work.run(3, output_path=copy)
    assert [path for path in (copy / "latest").rglob("*") if path.is_file()] == [mine]
    assert "until they are moved" in caplog.text
    shutil.rmtree(copy / "latest")
    assert work.run(3, output_path=copy).run_id == (copy / "latest").resolve().name
