import os

import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc import files
from tests.helpers import customers, labels

pytestmark = pytest.mark.usefixtures("no_stability")


@pytest.fixture
def export(work):
    work.shard(customers(80_000), 2)
    work.run(3, output_export=work.folder / "export")
    return work.folder / "export"


def test_a_replaced_export_holds_the_new_run_alone(work, export):
    assert len(list(export.glob("part-*"))) == 2
    work.shard(customers(500), 1)
    with pytest.raises(shc.ConfigError, match=r"output\.replace=true"):
        work.run(2, output_export=export)
    run = work.run(2, output_export=export, output_replace=True)
    assert pq.read_table(export).equals(labels(run))
    assert (export / "_SUCCESS").exists()


def test_predict_can_replace_too(work, export):
    shc.predict(work.store, work.table / "part-0.parquet", export, {"output.replace": True})
    assert pq.read_table(export).num_rows == 40_000


@pytest.mark.parametrize("fault", ["other units", "a damaged shard"])
def test_a_refused_predict_leaves_the_earlier_result_as_it_was(work, export, fault):
    rows = customers(80_000)
    if fault == "other units":
        work.shard(rows | {"x0": 100 * rows["x0"]}, 2)
    else:
        with open(work.table / "part-1.parquet", "r+b") as shard:
            shard.write(bytes(1000))
    before = work.snapshot(export)
    with pytest.raises(shc.HeldBack if fault == "other units" else shc.InputError):
        shc.predict(work.store, work.table, export, {"output.replace": True})
    assert work.snapshot(export) == before


def test_the_parts_of_a_killed_replacement_are_cleared_by_the_next(work, export):
    before = sorted(os.listdir(export))
    left = export / f"._SCALABLE_HC.{'0' * 32}.new"
    left.mkdir()
    (left / "part-000007.parquet").write_text("half")
    shc.predict(work.store, work.table, export, {"output.replace": True})
    assert sorted(os.listdir(export)) == before


@pytest.mark.parametrize(
    "name",
    [
        *("notes.txt", ".a.tmp", "part-000009.parquet/a", "part-20250331.parquet"),
        *("part-000002.parquet", "part-000001.parquet"),  # The last takes the place of one of ours.
    ],
)
def test_what_others_wrote_is_never_replaced(work, export, name):
    (export / name).parent.mkdir(exist_ok=True)
    (export / name).write_text("mine")
    before = work.snapshot(work.folder)
    with pytest.raises(shc.ConfigError, match="did not write"):
        work.run(2, output_export=export, output_replace=True)
    assert work.snapshot(work.folder) == before


def test_a_folder_that_only_looks_like_an_export_is_not_replaced(work, export):
    (export / "_SCALABLE_HC").unlink()
    with pytest.raises(shc.ConfigError, match="did not write"):
        work.run(2, output_export=export, output_replace=True)


def test_an_interrupted_replacement_has_no_success_and_is_finished_later(work, export, monkeypatch):
    remove = files.remove

    def interrupted(path):
        if path == f"{export}/part-000001.parquet":
            raise KeyboardInterrupt
        remove(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "remove", interrupted)
        work.run(2, output_export=export, output_replace=True)
    assert "_SUCCESS" not in os.listdir(export)
    run = work.update(output_export=export, output_replace=True)
    assert pq.read_table(export).equals(labels(run))
    assert (export / "_SUCCESS").exists()


def test_a_refused_predict_claims_no_file_that_comes_later(work, export):
    rows, folder = customers(500), work.folder / "scored"
    cents = work.write(rows | {"x0": 100 * rows["x0"]}, "../cents.parquet")
    with pytest.raises(shc.HeldBack):
        shc.predict(work.store, cents, folder)
    (folder / "part-000000.parquet").write_text("mine")
    with pytest.raises(shc.ConfigError, match="did not write"):
        shc.predict(work.store, work.table, folder)
    assert work.snapshot(folder) == {folder / "part-000000.parquet": b"mine"}


def test_a_file_that_takes_a_part_s_name_during_the_job_is_not_overwritten(work, export):
    mine = work.folder / "scored/part-000001.parquet"
    with pytest.raises(shc.ConfigError, match="did not write"):
        shc.predict(
            work.store,
            work.table,
            mine.parent,
            progress=lambda name, *_: name == "predict" and mine.write_text("mine"),
        )
    assert work.snapshot(mine.parent) == {mine: b"mine"}


def test_a_prediction_is_not_taken_for_the_export_of_its_run(work, export):
    shc.predict(work.store, work.table / "part-0.parquet", export, {"output.replace": True})
    run = work.update(output_export=export, output_replace=True)
    assert run.status == "unchanged" and pq.read_table(export).equals(labels(run))
