import shutil

import numpy as np
import pyarrow as pa
import pytest

import scalable_hc as shc
from tests.helpers import blobs, columns_of, customers, labels, segments

pytestmark = pytest.mark.usefixtures("no_stability")

N = 6000


@pytest.fixture
def published(work):
    work.shard(customers(N, spread=4), 4)
    return work.update(6, input_id="id")


def next_week(seed=1, step=0.3):
    rows = blobs(N, spread=4)[0]
    return columns_of(rows + np.random.default_rng(seed).normal(0, step, rows.shape))


def test_update_keeps_the_tree_and_reports_the_moves(work, published):
    work.shard(next_week(), 3)
    run = work.update(6, input_id="id")
    assert (run.status, run.summary["parent_run"]) == ("published", published.run_id)
    assert (run.model.linkage_matrix == published.model.linkage_matrix).all()
    assert run.model.encoder == published.model.encoder
    pairs, counts = np.unique([segments(published), segments(run)], axis=1, return_counts=True)
    changes = run.summary["changes"]
    assert [(m["from"], m["to"], m["ids"]) for m in changes["moves"]] == list(
        zip(*pairs, counts, strict=True)
    )
    assert changes["kept"] == np.mean(segments(published) == segments(run)) > 0.9
    assert [size["rows"] for size in changes["sizes"]] == np.bincount(segments(run)).tolist()
    assert not run.summary["quality"]["stale"]
    assert labels(shc.predict(work.store, work.table, work.folder / "out")).equals(labels(run))


@pytest.mark.parametrize(("clusters", "centres"), [(512, [1, 12]), ("rows", [0, 10])])
def test_centres_take_one_step_unless_they_are_rows(work, clusters, centres):
    work.cluster([0, 0, 10, 10], 2, micro_clusters=clusters)
    work.write({"x0": [0, 2, 11, 13]})
    assert work.update(checks_drift=None).model.leaves.centres.points.ravel().tolist() == centres


def test_unchanged_input_does_nothing(work, published, caplog):
    before = work.snapshot()
    with caplog.at_level("INFO"):
        again = work.update(6, input_id="id", engine_workers=1)
    assert (again.status, again.run_id) == ("unchanged", published.run_id)
    assert "unchanged" in caplog.text
    assert work.snapshot() == before
    assert work.update(6, output_distance=True).status == "published"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 8}, r"cut.k is 8 here and 6 in the published run.*scalable-hc cut .*store -k 8"),
        ({"cut_height": 3}, "--height 3"),
        ({"tree_linkage": "average"}, "tree.linkage.*scalable-hc run"),
        ({"features_exclude": "x0"}, "features.exclude.*scalable-hc run"),
    ],
)
def test_a_changed_model_setting_names_the_command_that_applies_it(
    work, published, settings, message
):
    with pytest.raises(shc.ConfigError, match=message):
        work.update(**settings)


def test_auto_is_not_resolved_again(work, published):
    work.shard(next_week() | {"new": np.random.default_rng(0).random(N)}, 2)
    summary = work.update("auto", features_columns="auto").summary
    assert (summary["k"], summary["features"]) == (6, ["x0", "x1", "x2"])
    assert summary["left_out"]["new"] == "not in the published model"


@pytest.mark.parametrize(
    ("accident", "check"),
    [
        ("half missing", "row_change"),
        ("twice", "duplicate_ids"),
        ("cents", "drift"),
        ("null", "drift"),
        ("ids", "kept"),
    ],
)
def test_an_accident_is_held_back_until_it_is_accepted(work, published, accident, check):
    columns = next_week()
    changed = {
        "cents": {"x0": columns["x0"] * 100},
        "null": {"x0": pa.nulls(N)},
        "ids": {"id": columns["id"][::-1]},
    }
    work.shard(columns | changed.get(accident, {}), 200)
    if accident == "twice":
        shutil.copy(work.table / "part-7.parquet", work.table / "copy.parquet")
    for n in range(100 * (accident == "half missing")):
        (work.table / f"part-{n}.parquet").unlink()
    with pytest.raises(
        shc.HeldBack, match=rf"checks.{check}: .* is [\d.]+, .* the limit of 0\."
    ) as held:
        work.update(output_export=work.folder / "export")
    assert shc.load(work.store).run_id == published.run_id
    assert [run["status"] for run in shc.runs(work.store)] == ["published", "held"]
    assert not (work.folder / "export").exists()
    accepted = shc.publish(work.store, held.value.run.run_id)
    assert shc.load(work.store).summary == accepted.summary
    assert (work.folder / "export/_SUCCESS").exists()
    assert shc.publish(work.store, published.run_id).run_id == shc.load(work.store).run_id


def test_run_only_reports_checks_but_for_duplicates_of_a_named_id(work):
    work.write(customers(1000))
    work.write(customers(100), "again.parquet")
    with pytest.raises(shc.HeldBack, match=r"0\.1818"):
        work.run(4, input_id="id")
    assert "duplicate_ids" in work.run(4).summary["notes"][0]
    work.shard(customers(5000), 1)
    assert "row_change" in " ".join(work.run(4, input_id="id").summary["notes"])


def test_duplicates_and_moves_are_estimated_from_a_panel_in_a_large_table(work):
    columns = customers(600_000, n_features=1)
    work.shard(columns, 3)
    work.run(4, micro_clusters=16)
    work.write({name: values[:3000] for name, values in columns.items()}, "again.parquet")
    with pytest.raises(shc.HeldBack) as held:
        work.update()
    summary = held.value.run.summary
    assert summary["checks"][0]["value"] == pytest.approx(6000 / 603_000, rel=0.15)
    assert summary["changes"]["ids_compared"] == pytest.approx(100_000, rel=0.02)
    assert (summary["changes"]["ids_arrived"], summary["changes"]["ids_left"]) == (0, 0)


def test_an_emptied_segment_keeps_its_id_and_the_model_goes_stale(work):
    rows = np.add.outer([0, 20, 100], np.linspace(0, 1, 400)).ravel()
    work.cluster(rows, 2, micro_clusters=30)
    work.write({"x0": rows[:800]})
    summary = work.update(checks_row_change=None, checks_drift=None).summary
    assert [(s["id"], s["rows"]) for s in summary["segments"]] == [(0, 800), (1, 0)]
    assert "gone stale" in summary["notes"][0]
    assert [s["id"] for s in shc.cut(work.store, 2).summary["segments"]] == [0, 1]


def test_a_missing_feature_is_an_input_error(work, published):
    work.shard(pa.table(next_week()).drop_columns("x1"), 1)
    with pytest.raises(shc.InputError, match="needs the column 'x1'"):
        work.update()


def test_a_new_segment_gets_an_id_that_the_store_never_used(work):
    def ids(run):
        return [segment["id"] for segment in run.summary["segments"]]

    work.cluster([0] * 9 + [1] * 2 + [10] * 8 + [12] * 3, 2)
    assert ids(shc.cut(work.store, 3, publish=False)) == [0, 1, 2]
    assert ids(shc.cut(work.store, 4)) == [0, 1, 2, 3]
    assert ids(shc.cut(work.store, 2, overrides={"output.keep": 1})) == [0, 1]
    assert ids(work.run(3)) == [0, 1, 4]
    work.write({"unrelated": [1.0, 2, 9]})
    assert ids(work.run(2)) == [5, 6]
