"""A fixed export holds the published labels of its own store, whichever command published them."""

import errno
import itertools
import os
import shutil

import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import customers, labels

pytestmark = pytest.mark.usefixtures("no_stability")


@pytest.fixture
def export(work):
    return work.folder / "dashboard"


@pytest.fixture
def fixed(export):
    return {"output_export": export, "output_replace": True}


@pytest.fixture
def first(work, fixed):
    work.write(customers(300))
    return work.run(4, **fixed)


def holds(export, run):
    is_marked = (export / "_SCALABLE_HC").read_text().splitlines()[0] == run.run_id
    return is_marked and (export / "_SUCCESS").exists() and pq.read_table(export) == labels(run)


def as_version_0_3_left_it(store, export):
    (store / "export.json").unlink()
    marker = export / "_SCALABLE_HC"
    marker.write_text(marker.read_text().splitlines()[0] + "\n")


def test_it_follows_every_command(work, export, first):
    named = shc.edit(work.store, names={0: "Core"})
    assert holds(export, named)
    assert holds(export, shc.cut(work.store, 2))
    assert holds(export, work.run(3))
    shc.publish(work.store, named.run_id)
    work.write(customers(100))
    with pytest.raises(shc.HeldBack) as held:
        work.update()
    assert holds(export, named)
    assert holds(export, shc.publish(work.store, held.value.run.run_id))
    shutil.rmtree(export)
    assert holds(export, shc.publish(work.store, named.run_id))


def test_another_takes_its_place_when_its_run_is_published(work, export, first):
    later = work.folder / "later"
    staged = work.run(3, publish=False, output_export=later, output_replace=True)
    last = shc.edit(work.store, names={0: "Core"})
    assert holds(export, last) and not later.exists()
    assert holds(later, shc.publish(work.store, staged.run_id))
    assert holds(later, shc.publish(work.store, first.run_id)) and holds(export, last)


def test_an_export_for_one_week_is_written_beside_it_and_then_stays(work, export, first):
    week = work.run(3, output_export=work.folder / "week")
    assert holds(export, week)
    assert holds(export, shc.cut(work.store, 2)) and holds(work.folder / "week", week)


def test_deleting_the_record_ends_it(work, export, first):
    (work.store / "export.json").unlink()
    shc.cut(work.store, 2)
    assert holds(export, first)


def test_no_run_is_published_that_it_cannot_take(work, export, first):
    second = shc.cut(work.store, 2)
    (export / "notes.txt").write_text("mine")
    before = work.snapshot(work.folder)
    for command in (lambda: shc.cut(work.store, 3), lambda: shc.publish(work.store, first.run_id)):
        with pytest.raises(shc.ConfigError, match=r"notes\.txt.*deleting .*export\.json"):
            command()
    assert work.snapshot(work.folder) == before and shc.load(work.store).run_id == second.run_id


def test_nothing_else_may_replace_it(work, export, fixed, first):
    second, replacing = shc.cut(work.store, 2), {"output.replace": True}
    copy = shutil.copytree(work.store, work.folder / "copy", symlinks=True)
    for command in (
        lambda: shc.predict(work.store, work.table, export, replacing),
        lambda: shc.moves(work.store, export, overrides=replacing),
        lambda: work.run(3, output_path=copy, **fixed),
    ):
        with pytest.raises(shc.ConfigError, match="is the fixed export of the store"):
            command()
    assert holds(export, second)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_copy_of_the_store_inherits_none(work, export, fixed, first, is_old, caplog):
    second = work.run(5, **fixed)
    staged = work.run(3, publish=False, **fixed)
    if is_old:
        as_version_0_3_left_it(work.store, export)
    copy = shutil.copytree(work.store, work.folder / "copy", symlinks=True)
    shc.publish(copy, first.run_id)
    shc.publish(copy, staged.run_id)
    shc.cut(copy, 2)
    assert holds(export, second) and "is left alone" in caplog.text


def test_a_link_to_the_store_is_the_store(work, export, first):
    (work.folder / "link").symlink_to(work.store)
    assert holds(export, shc.cut(work.folder / "link", 2))


def test_a_moved_store_owns_it_once_it_is_named_again(work, export, fixed, first, caplog):
    moved = work.store.rename(work.folder / "moved")
    before = work.snapshot(export)
    shc.cut(moved, 2)
    assert work.snapshot(export) == before and "has moved here" in caplog.text
    assert holds(export, work.update(output_path=moved, **fixed))
    assert holds(export, shc.cut(moved, 3))


def test_a_disk_that_fills_at_any_write_never_leaves_a_mixture(work, export, first, monkeypatch):
    second, replace = shc.cut(work.store, 2), os.replace
    for n_writes in itertools.count():
        writes = iter(range(n_writes))

        def filling(source, target, writes=writes):
            if next(writes, None) is None:
                raise OSError(errno.ENOSPC, "full")
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", filling)
            try:
                shc.publish(work.store, first.run_id)
                break
            except shc.TryAgain:
                assert holds(export, second) or not (export / "_SUCCESS").exists()
        assert holds(export, shc.publish(work.store, first.run_id))
        shc.publish(work.store, second.run_id)
    assert n_writes > 5 and holds(export, first)


def test_the_export_of_version_0_3_is_taken_over(work, export, first):
    as_first_written = shutil.copytree(export, work.folder / "aside")
    shc.cut(work.store, 2)  # That version left the export as it was.
    shutil.copytree(as_first_written, export, dirs_exist_ok=True)
    as_version_0_3_left_it(work.store, export)
    assert holds(export, shc.cut(work.store, 3))
    assert holds(export, shc.publish(work.store, first.run_id))


@pytest.mark.parametrize("command", ["run", "predict"])
@pytest.mark.parametrize("name", ["part-20250331", "part-202503", "part-000001"])
def test_a_user_s_part_in_a_folder_of_version_0_3_survives(
    work, export, fixed, first, command, name
):
    def replace_it():
        if command == "run":
            return work.run(3, **fixed)
        return shc.predict(work.store, work.table, export, {"output.replace": True})

    as_version_0_3_left_it(work.store, export)
    # Of a prediction, no run says how many parts it has, so only the columns tell.
    is_a_copy = command == "run" or name != "part-000001"
    original = export / "part-000000.parquet" if is_a_copy else work.table / "part-0.parquet"
    mine = shutil.copy(original, export / f"{name}.parquet")
    with pytest.raises(shc.ConfigError, match=f"{name}.parquet, which scalable-hc did not write"):
        replace_it()
    mine.unlink()
    assert labels(replace_it()) == pq.read_table(export)
