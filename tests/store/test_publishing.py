"""The order of publishing, what `keep` deletes, what is checked first, and where `latest` leads."""

import errno
import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import customers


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


def test_publish_applies_keep(work, first):
    staged = [work.run(3, publish=False, output_keep=2) for _ in range(3)]
    for run in staged[:2]:
        shc.publish(work.store, run.run_id)
    assert left(work) == ids(*staged)


def test_going_back_does_not_revive_an_old_keep(work, first):
    runs = [work.run(3, output_keep=1), work.run(3, output_keep=5), work.run(3, output_keep=5)]
    shc.publish(work.store, runs[0].run_id)
    assert left(work) == ids(*runs)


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
