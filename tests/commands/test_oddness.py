"""Scores and segment -1 through the commands, against pandas and direct distances."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist

import scalable_hc as shc

N, RING = 3000, 20


def customers(seed=0, n=N):
    """Return customers, the last few of whom are a ring of far-off look-alikes."""
    rng = np.random.default_rng(seed)
    usual = {"spend": rng.normal(100, 30, n), "age": rng.normal(45, 12, n), "idle": rng.random(n)}
    ring = {"spend": rng.normal(400, 2, RING), "age": rng.normal(130, 1, RING), "idle": 0.0}
    frame = pd.concat([pd.DataFrame(usual), pd.DataFrame(ring)], ignore_index=True)
    return frame.assign(id=range(len(frame)))


def job(command, store, frame, **keys):
    settings = {"output.path": str(store), "output.scores": True, "cut.stability": False}
    return command(settings | {k.replace("__", "."): v for k, v in keys.items()}, data=frame)


def labels_of(result):
    return pd.read_parquet(result.labels_path).sort_values("id", ignore_index=True)


KINDS = {
    "settled": {},
    "plain": {"cut__refine": False},
    "exact": {"micro__clusters": "rows"},
    "levels": {"cut__k": [2, 4]},
    "cosine": {"tree__metric": "cosine"},
    "graph": {"tree__neighbors": 8},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_to_label_gives_the_same_outliers_and_scores(tmp_path, kind):
    frame = customers(n=1500)
    run = job(shc.run, tmp_path / "s", frame, **{"cut__k": 4, "cut__outliers": 0.02} | KINDS[kind])
    labels, model = labels_of(run), shc.load(tmp_path / "s").model
    is_outlier = labels.segment == -1
    assert is_outlier.sum() == int(0.02 * len(frame))
    assert labels.oddness[is_outlier].min() > labels.oddness[~is_outlier].max()
    assert labels.oddness.median() == pytest.approx(1, abs=0.01)
    assert labels.segment[~is_outlier].nunique() == run.summary["k"]
    assert (labels.filter(regex="segment|micro")[is_outlier] == -1).all(axis=None)
    assert labels.margin.between(0, 1).all()
    assert (labels.runner_up != labels.segment).all()
    assert (labels.runner_up >= 0).all()
    assert model.leaves.rows.sum() == (~is_outlier).sum()

    predicted = shc.predict(tmp_path / "s", None, tmp_path / "p", data=frame)
    pd.testing.assert_frame_equal(labels_of(predicted), labels)
    assert predicted.summary["rows"] == len(frame)
    assert np.array_equal(model.predict(frame), labels.segment)
    for name, values in model.scores(frame)._asdict().items():
        assert np.array_equal(values, labels[name])
    for row in (0, labels.oddness.idxmax()):
        one, expected = frame.iloc[row].to_dict(), labels.iloc[row]
        assert model.predict(one) == expected.segment
        assert model.scores(one) == tuple(expected[["segment", "oddness", "runner_up", "margin"]])


def test_a_ring_of_look_alikes_is_oddest_although_it_has_its_own_micro_clusters(tmp_path):
    labels = labels_of(job(shc.run, tmp_path, customers(), cut__k=4))
    assert set(labels.nlargest(RING, "oddness").id) == set(range(N, N + RING))
    assert (labels.segment >= 0).all()


@pytest.mark.parametrize("refine", [True, False])
def test_the_margin_compares_the_nearest_points_of_two_segments(tmp_path, refine):
    frame = customers()
    run = job(shc.run, tmp_path, frame, cut__k=5, cut__refine=refine)
    labels, model, centres = labels_of(run), run.model, run.model.leaves.centres
    points, segments = centres.points, model.segments_at()[model.leaves.leaf_of_centre]
    if refine:
        points = centres.cells.points[centres.cells.of_centre]
    distances = cdist(model.encoder.encode(pa.table(frame)).block.T, points)
    by_segment = np.column_stack([distances[:, segments == s].min(axis=1) for s in range(5)])
    nearest = np.sort(by_segment)
    assert np.array_equal(labels.runner_up, np.argsort(by_segment)[:, 1])
    np.testing.assert_allclose(labels.margin, 1 - nearest[:, 0] / nearest[:, 1], atol=1e-3)


@pytest.mark.parametrize("k", [1, 2, 11])
def test_the_deciding_points_agree_with_the_margin_after_a_cut(tmp_path, k):
    frame = customers()
    job(shc.run, tmp_path, frame, cut__k=4)
    run = shc.cut(tmp_path, k)
    model, scores = run.model, run.model.scores(frame)
    assert np.array_equal(scores.segment, labels_of(run).segment)
    ((rows, _),) = model.assigned(frame)
    x, (own, rival) = rows.encoded().block.T, model.scorer.deciding_points(rows)
    if k == 1:
        assert (scores.runner_up == -1).all()
        assert (scores.margin == 1).all()
        return
    ratios = np.linalg.norm(x - own, axis=1) / np.linalg.norm(x - rival, axis=1)
    np.testing.assert_allclose(scores.margin, 1 - ratios, atol=1e-3)
    # Just across the border between the two points lies the runner-up.
    close = np.argsort(scores.margin)[:50]
    x, own, rival = x[close], own[close], rival[close]
    steps = np.vecdot((own + rival) / 2 - x, rival - own) / np.vecdot(rival - own, rival - own)
    across = x + (steps[:, None] + 1e-3) * (rival - own)
    landed = model.segments_at()[model.leaves.of_block(np.ascontiguousarray(across.T))]
    assert np.mean(landed == scores.runner_up[close]) > 0.95


def test_cut_and_edit_keep_outliers_and_oddness_and_no_stale_margin(tmp_path):
    frame = customers()
    before = labels_of(job(shc.run, tmp_path, frame, cut__k=4, cut__outliers="auto"))
    assert (before.segment[N:] == -1).all()
    assert (before.segment[:N] == -1).mean() < 0.005

    named = labels_of(shc.edit(tmp_path, names={id_: f"no. {id_}" for id_ in range(4)}))
    pd.testing.assert_frame_equal(named[before.columns], before)
    assert named.segment_name.isna().equals(before.segment == -1)
    finer = shc.cut(tmp_path, 6)
    ids = finer.model.levels[0].ids.tolist()
    for run in (finer, shc.edit(tmp_path, names={ids[2]: "a"}), shc.edit(tmp_path, [ids[:2]])):
        after = labels_of(run)
        assert (after.segment == -1).equals(before.segment == -1)
        assert after.oddness.equals(before.oddness)
        assert after[["runner_up", "margin"]].isna().all(axis=None)
    updated = labels_of(job(shc.update, tmp_path, frame))
    assert updated.oddness.equals(before.oddness)
    assert updated.margin.between(0, 1).all()


def test_outliers_shape_no_scale_and_no_centre(tmp_path):
    frame = customers()
    run = job(shc.run, tmp_path / "a", frame, cut__k=4, cut__outliers="auto")
    inliers = frame[labels_of(run).segment >= 0]
    scaled = run.model.encoder.encode(pa.table(inliers)).block
    np.testing.assert_allclose(scaled.std(axis=1), 1, atol=0.01)
    centre = run.model.leaves.means(np.zeros(512, int))[0]
    np.testing.assert_allclose(centre, scaled.mean(axis=1), atol=1e-12)

    # An update moves the cells in the same way, wherever the outliers lie.
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    week = frame.assign(spend=frame.spend + 2)
    further = week.assign(age=week.age.where(week.id < N, -60))
    one, other = (job(shc.update, tmp_path / s, rows) for s, rows in [("a", week), ("b", further)])
    assert labels_of(one).segment.equals(labels_of(other).segment)
    assert np.array_equal(one.model.leaves.centroids, other.model.leaves.centroids)
    assert one.model.oddness.limit == run.model.oddness.limit


def test_workers_and_pieces_change_no_score(tmp_path):
    frame = customers()
    (tmp_path / "in").mkdir()
    for part in range(3):
        frame[part::3].to_parquet(tmp_path / f"in/{part}.parquet", index=False)
    keys = {"input__path": str(tmp_path / "in"), "cut__k": 4, "cut__outliers": 0.01}
    one, other = (job(shc.run, tmp_path / f"s{n}", None, engine__workers=n, **keys) for n in (1, 3))
    pd.testing.assert_frame_equal(labels_of(one), labels_of(other))


def test_update_refuses_another_limit_and_a_table_of_outliers(tmp_path):
    frame = customers()
    job(shc.run, tmp_path, frame, cut__k=4, cut__outliers=0.01)
    with pytest.raises(shc.ConfigError, match=r"cut\.outliers"):
        job(shc.update, tmp_path, frame, cut__outliers=0.05)
    with pytest.raises(shc.InputError, match="Every row is an outlier"):
        job(shc.update, tmp_path, frame.assign(age=frame.age + 500))
