import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import customers, labels


@pytest.fixture
def run(work):
    work.write(customers(300))
    return work.run(4)


def test_the_layout(work, run):
    beside_runs = ["CURRENT", "history.json", "latest"]
    assert sorted(path.name for path in work.store.iterdir()) == [*beside_runs, "runs"]
    assert (work.store / "CURRENT").read_text().strip() == run.run_id
    assert sorted(path.name for path in (work.store / "latest").iterdir()) == [
        *("config.yaml", "examples.parquet", "labels", "model", "profiles.parquet"),
        *("report.html", "sample_ids.parquet", "segments.parquet", "summary.json"),
    ]
    assert {path.suffix for path in (work.store / "latest/model").iterdir()} == {
        ".json",
        ".parquet",
    }
    assert json.loads((work.store / "latest/summary.json").read_text()) == run.summary


def test_the_model_holds_no_id(work):
    work.write(customers(300) | {"id": [f"secret-{n}" for n in range(300)]})
    run = work.run(4, input_filter=["x0", "<", 1000])
    for path in Path(run.path).rglob("*"):
        holds_ids = path.parent.name == "labels" or path.stem in ("examples", "sample_ids")
        if path.is_file() and not holds_ids:
            content = (
                pq.read_table(path).to_pydict() if path.suffix == ".parquet" else path.read_text()
            )
            assert "secret-" not in str(content)


def test_a_newer_format_is_refused(work, run):
    path = work.store / "latest/model/model.json"
    path.write_text(json.dumps({"format_version": 99}))
    for command in (lambda: shc.load(work.store), work.update, work.run):
        with pytest.raises(shc.StoreError, match=r"format version 99.*Upgrade"):
            command()


@pytest.mark.parametrize(
    "name", ["model.json", "checksums.json", "centres.parquet", "tree.parquet"]
)
@pytest.mark.parametrize("damage", ["deleted", "truncated", "altered"])
def test_a_damaged_model_is_named_and_an_earlier_run_can_be_published(work, run, name, damage):
    path = Path(work.run(3).path) / "model" / name
    content = path.read_bytes()
    path.write_bytes(content[:40] if damage == "truncated" else content.replace(b"1", b"0"))
    if damage == "deleted":
        path.unlink()
    with pytest.raises(shc.StoreError, match=r"damaged|Cannot read the model"):
        shc.load(work.store)
    shc.publish(work.store, run.run_id)
    assert shc.load(work.store).summary["k"] == 4


@pytest.mark.parametrize("content", ["", "../../elsewhere", "20200101T000000.000Z-0000"])
def test_a_damaged_current(work, run, content):
    (work.store / "CURRENT").write_text(content)
    with pytest.raises(shc.StoreError, match=f"CURRENT names no run.*{run.run_id}"):
        work.update()
    assert shc.publish(work.store, run.run_id).run_id == shc.load(work.store).run_id


def test_only_whole_runs_of_this_store_can_be_published(work, run):
    with pytest.raises(shc.StoreError, match="has no run"):
        shc.publish(work.store, f"../runs/{run.run_id}")
    with pytest.raises(shc.StoreError, match="not a store"):
        shc.publish(work.folder / "typo", run.run_id)
    staged = work.run(3, publish=False)
    next(Path(staged.labels_path).iterdir()).unlink()
    with pytest.raises(shc.StoreError, match="labels lack part-000000"):
        shc.publish(work.store, staged.run_id)


def test_keep_deletes_only_earlier_published_runs(work, run):
    staged = work.run(3, publish=False)
    for mine in ("runs/notes", "runs/20200101T000000.000Z-0000"):
        (work.store / mine).mkdir()
        (work.store / mine / "mine.txt").touch()
    later = [work.run(4, output_keep=2).run_id for _ in range(3)]
    assert [summary["run_id"] for summary in shc.runs(work.store)] == [staged.run_id, *later[1:]]
    assert len(list(work.store.glob("runs/*/mine.txt"))) == 2


def test_a_second_job_must_wait(work, run):
    codes = []

    def second_job(name, done, total):
        if (name, done) == ("label", 0):
            codes.append(work.command("cut", "store", "-k", 2).returncode)

    assert work.run(3, progress=second_job).status == "published"
    assert codes == [75]


def test_a_run_does_not_publish_if_current_has_moved(work, run):
    work.run(3)
    with pytest.raises(shc.TryAgain, match="Another job published"):
        work.run(2, progress=lambda *_: (work.store / "CURRENT").write_text(run.run_id))
    assert (shc.load(work.store).run_id, len(shc.runs(work.store))) == (run.run_id, 2)


def test_export_and_predict_never_overwrite(work, run):
    export = work.folder / "export"
    assert labels(work.run(3, output_export=export)).equals(pq.read_table(export))
    assert (export / "_SUCCESS").exists()
    before = work.snapshot(work.folder)
    for folder in (export, work.table, work.table / "part-0.parquet"):
        with pytest.raises(shc.ConfigError, match="new or empty"):
            work.run(3, output_export=folder)
        with pytest.raises(shc.ConfigError, match="new or empty"):
            shc.predict(work.store, work.table, folder)
    assert work.snapshot(work.folder) == before
