"""New groups that an update lists, and `edit --add`."""

import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.cluster.hierarchy import fcluster, is_valid_linkage
from sklearn.metrics import f1_score

import scalable_hc as shc
from benchmarks.tables import Embeddings
from scalable_hc import terminal
from tests.helpers import blobs, canonical, columns_of, segments

pytestmark = pytest.mark.usefixtures("no_stability")

N = 2000
UNCHECKED = {"checks_drift": None, "checks_row_change": None}


def week(work, seed, *places, n_new=150):
    """Write the usual four groups, and a new one at each place. Return each row's new group."""
    rng = np.random.default_rng(seed)
    usual = 12.0 * np.eye(4)[np.arange(N) % 4] + rng.normal(size=(N, 4))
    new = [place + rng.normal(size=(n_new // (1 + at), 4)) for at, place in enumerate(places)]
    work.shard(columns_of(np.vstack([usual, *new])), 2)
    return np.repeat(np.arange(-1, len(new)), [N, *map(len, new)])


NEAR, FAR = np.array([12, 9, 9, 0]), np.array([-20, 0, 0, 12])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cut_k": [4, 2, 8]},
        {"tree_linkage": "average"},
        {"micro_clusters": "rows"},
        {"cut_outliers": "auto"},
    ],
    ids=["settled", "nested", "plain", "exact", "outliers"],
)
def test_an_added_segment_takes_its_group_and_nothing_else_changes(work, settings):
    week(work, 0)
    work.run(4, **settings)
    shc.edit(work.store, names={1: "Regulars"})
    is_new = week(work, 1, FAR) == 0
    before = work.update(**UNCHECKED)
    (candidate,) = before.summary["candidates"]
    assert candidate["share"] == pytest.approx(is_new.mean())
    assert "very low x0" in candidate["description"]

    run, new_id = shc.edit(work.store, add=[0]), before.summary["next_id"]
    for old, level in zip(before.model.levels, run.model.levels, strict=True):
        was, now = (
            r.model.predict(table_of(work), k) for r, k in ((before, old.k), (run, level.k))
        )
        assert np.array_equal(now, np.where(is_new, new_id, was))
        cut = fcluster(run.model.tree.matrix, level.k, "maxclust")
        assert canonical(cut) == canonical(level.id_of_leaf)
    assert is_valid_linkage(run.model.tree.matrix)
    assert np.array_equal(segments(run), shc.load(work.store).model.predict(table_of(work)))
    assert (run.model.levels[0].names, run.summary["candidates"]) == ({1: "Regulars"}, [])

    is_new = week(work, 2, FAR) == 0
    later = work.update(**settings)
    assert np.array_equal(segments(later) == new_id, is_new)
    assert later.summary["candidates"] == []


def table_of(work):
    return pq.read_table(work.table)


def test_candidates_stay_listed_until_they_are_accepted_and_pull_no_border(work):
    week(work, 0)
    usual = segments(work.run(4))
    for seed in (1, 2):
        group = week(work, seed, FAR, NEAR, n_new=800)
        run = work.update(**UNCHECKED)
        assert [one["number"] for one in run.summary["candidates"]] == [0, 1]
        assert np.array_equal(segments(run)[:N], usual)
    assert [one["number"] for one in shc.edit(work.store, add=[0]).summary["candidates"]] == [1]
    last = shc.edit(work.store, add=[1], names={5: "Newcomers"})
    assert np.array_equal(segments(last), np.append(usual, 4 + group[N:]))
    # After a rollback, another segment does not get a published id.
    shc.publish(work.store, run.run_id)
    assert segments(shc.edit(work.store, add=[1]))[-1] == 5
    assert shc.edit(work.store, split=[5]).summary["k"] == 6


@pytest.mark.parametrize("change", ["none", "one moves", "one grows"])
def test_known_groups_are_no_candidates(work, change):
    work.write(columns_of(blobs(N)[0]))
    work.run(4)
    rows, truth = blobs(2 * N, seed=1)
    if change == "one moves":
        rows[truth == 0] += 2
    elif change == "one grows":
        rows = rows[(truth == 0) | (np.arange(2 * N) % 8 == 0)]
    work.write(columns_of(rows))
    assert work.update(checks_kept=None, **UNCHECKED).summary["candidates"] == []


@pytest.mark.parametrize(
    "broken",
    [lambda x: 100 * x, lambda x: x + 6, lambda x: np.where(x > 20, 100 * x, x)],
    ids=["in cents", "shifted", "in cents if large"],
)
def test_a_broken_column_is_no_new_group(work, broken):
    rows = np.random.default_rng(0).lognormal(3, 0.3, (2 * N, 4))
    work.write(columns_of(rows[:N]))
    work.run(4)
    rows[:, 0] = broken(rows[:, 0])
    work.write(columns_of(rows[N:]))
    assert work.update(checks_kept=None, **UNCHECKED).summary["candidates"] == []


def test_a_group_of_most_rows_in_the_middle_is_told_from_its_nearest_segment(work):
    week(work, 0)
    work.run(4)
    is_new = week(work, 1, np.array([4.5, 3, 3, 3]), n_new=2 * N) == 0
    (candidate,) = work.update(**UNCHECKED).summary["candidates"]
    assert candidate["share"] == pytest.approx(is_new.mean(), abs=0.01)
    figures = re.findall(r"mean x0 ([\d.]+)", candidate["description"])
    assert list(map(float, figures)) == pytest.approx([4.5, 12], abs=0.2)


def test_the_command_that_a_held_update_prints_adds_its_candidate(work, capsys):
    week(work, 0)
    work.run(4)
    is_new = week(work, 1, FAR, n_new=700) == 0
    with pytest.raises(shc.HeldBack) as held:
        work.update()
    with pytest.raises(shc.ConfigError, match=r"no candidate 0.*--run"):
        shc.edit(work.store, add=[0])
    terminal.print_result(held.value.run, as_json=False)
    (line,) = (
        line.partition(": ")[2] for line in capsys.readouterr().err.splitlines() if "--add" in line
    )
    assert line in Path(held.value.run.summary["report_path"]).read_text()

    moved = work.table.rename(work.folder / "moved")
    with pytest.raises(shc.InputError, match="--input"):
        shc.edit(work.store, add=[0], run=held.value.run.run_id)
    done = work.command(*shlex.split(line)[1:], "--input", moved)
    assert done.returncode == 4, done.stderr  # A new segment does not excuse the rows.
    run = shc.publish(work.store, shlex.split(done.stderr.splitlines()[-1])[-1])
    assert np.array_equal(segments(run) == 4, is_new)


def test_a_new_topic_comes_before_a_larger_heap_and_needs_its_own_frame(work):
    made = next(Embeddings(6000, 64, 12).shards())
    vectors, truth = np.stack(made["embedding"].to_numpy()), made["truth"].to_numpy()
    heap = np.random.default_rng(0).normal(0.3, 1, (500, 64)).astype(np.float32)
    vectors = np.vstack([vectors, heap / np.linalg.norm(heap, axis=1, keepdims=True)])
    truth = np.append(truth, [-1] * 500)
    text = [f"about thing{'abcdefghijklm'[topic] * 5}" for topic in truth]
    table = pa.table({"text": text, "embedding": list(vectors)})
    settings = {"output.path": work.store, "checks.drift": None, "checks.row_change": None}
    shc.run(settings | {"cut.k": 11}, data=table[:3000].filter(truth[:3000] != 3))
    first = shc.update(settings, data=table[3000:]).summary["candidates"][0]
    assert first["keywords"] == ["thingddddd"]

    before = work.snapshot()
    with pytest.raises(shc.ConfigError, match="data="):
        shc.edit(work.store, add=[0])
    with pytest.raises(shc.InputError, match="has changed"):
        shc.edit(work.store, add=[0], data=table[:3500])
    assert work.snapshot() == before
    added = segments(shc.edit(work.store, add=[0], data=table[3000:])) == 11
    assert f1_score(truth[3000:6000] == 3, added[:3000]) > 0.9
