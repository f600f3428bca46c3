import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import fcluster, is_valid_linkage

import scalable_hc as shc
from scalable_hc.cluster.tree.cut import segment_of_leaf
from scalable_hc.identity import numbering
from scalable_hc.identity.memory import remembered
from tests.helpers import ROOT, blobs, canonical, columns_of, labels, segments

SIZES = [900, 700, 500, 400, 300, 200]
TREES = {
    "settled": {},
    "plain": {"cut_refine": False},
    "exact": {"micro_clusters": "rows", "tree_linkage": "average"},
    "graph": {"tree_neighbors": 10},
    "divisive": {"tree_linkage": "divisive"},
}


def table(seed=0, sizes=SIZES):
    """Six clear groups, whose ids in a first run are their places in `SIZES`."""
    centres = np.random.default_rng(5).normal(0, 20, (6, 3))
    truth = np.repeat(np.arange(6), sizes)
    return columns_of(centres[truth] + np.random.default_rng(seed).normal(size=(len(truth), 3)))


def ids(run):
    return sorted(set(segments(run).tolist()))


def names(run):
    """The names that the labels give, by id."""
    found = labels(run)
    if "segment_name" not in found.column_names:
        return {}
    pairs = set(zip(found["segment"].to_pylist(), found["segment_name"].to_pylist(), strict=True))
    assert len(pairs) == len(ids(run))
    return {id_: name for id_, name in pairs if name is not None}


def assert_whole(run, rows):
    """The labels, the summary, the saved model and its tree tell one story."""
    found, model = segments(run), shc.load(run.store.path, run.run_id).model
    sizes = dict(zip(*np.unique(found, return_counts=True), strict=True))
    assert {s["id"]: s["rows"] for s in run.summary["segments"]} == sizes
    assert (model.predict(pa.table(rows)) == found).all()
    assert model.levels[0].names == names(run)
    assert is_valid_linkage(model.linkage_matrix)
    for level in model.levels:
        by_scipy = fcluster(model.linkage_matrix, level.k, "maxclust")
        assert canonical(by_scipy) == canonical(level.id_of_leaf)


@pytest.fixture
def first(work):
    work.write(table())
    return work.run(6, cut_stability=False)


@pytest.mark.parametrize("tree", TREES)
def test_an_edit_is_a_run_like_any_other(work, tree):
    work.write(table())
    before = segments(work.run(6, cut_stability=True, **TREES[tree]))
    shutil.rmtree(work.table)
    run = shc.edit(work.store, merge=[[5, 1]], split=[0], names={4: "Champions", 6: "New"})
    now = segments(run)
    assert (now[before != 0] == np.where(before == 5, 1, before)[before != 0]).all()
    assert set(now[before == 0]) == {0, 6} and (now == 0).sum() >= (now == 6).sum()
    assert names(run) == {4: "Champions", 6: "New"}
    assert labels(run).schema.field("segment_name").type == pa.string()
    assert_whole(run, table())
    assert min(s["stability"] for s in run.summary["segments"] if s["id"] not in (0, 6)) > 0.9

    work.write(table(seed=1))
    updated = work.update(6, **TREES[tree])
    assert (segments(updated)[before != 0] == now[before != 0]).all()
    assert names(updated) == names(run) and not updated.summary["quality"]["stale"]
    assert_whole(updated, table(seed=1))
    assert names(shc.predict(work.store, work.table, work.folder / "scored")) == names(run)


@pytest.mark.parametrize("k", [6, "5..8"])
def test_update_takes_the_k_from_before_the_edits(work, k):
    work.write(table())
    work.run(k, cut_stability=False)
    shc.edit(work.store, merge=[[0, 1], [2, 3]])
    shc.cut(work.store, 9)
    shc.cut(work.store, 4)
    for seed, given in enumerate([k, 6, 4, "auto", k], 1):
        work.write(table(seed))
        assert ids(work.update(given)) == [0, 2, 4, 5]
    with pytest.raises(shc.ConfigError, match=r"cut\.k is 3 here and 4"):
        work.update(3)


def test_splitting_a_merge_brings_its_parts_back(work, first):
    shc.edit(work.store, names={1: "One", 3: "Three", 5: "Five"})
    merged = shc.edit(work.store, merge=[[1, 3], [3, 5]], names={5: "All"})
    assert (ids(merged), names(merged)) == ([0, 1, 2, 4], {1: "All"})
    assert "'Three' (segment 3), 'Five' (segment 5)" in merged.summary["notes"][1]
    once = shc.edit(work.store, split=[1])
    twice = shc.cut(work.store, 6)
    assert len(ids(once)) == 5 and (segments(twice) == segments(first)).all()
    assert names(twice) == {1: "One", 3: "Three", 5: "Five"}


@pytest.mark.parametrize("tried", [2, 4, 12, [3, 9]])
def test_trying_a_cut_and_coming_back(work, first, tried):
    edited = shc.edit(work.store, [[1, 5]], [0], {0: "a", 1: "b", 2: "c", 4: "d", 6: "e"})
    shc.cut(work.store, tried)
    work.write(table() | {"unused": np.zeros(sum(SIZES))})
    work.update()
    back = shc.cut(work.store, 6)
    # The update straightens the borders of the split, which moves 2% to 5% of the rows.
    assert np.mean(segments(back) == segments(edited)) > 0.94
    assert (ids(back), names(back)) == (ids(edited), names(edited))


def test_no_name_comes_back_twice(work, first):
    shc.edit(work.store, names={5: "Best"})
    shc.edit(work.store, merge=[[1, 5]], names={0: "Best"})
    assert names(shc.edit(work.store, split=[1])) == {0: "Best"}


def test_a_staged_run_uses_up_no_id(work, first):
    staged = shc.edit(work.store, split=[0], names={6: "Staged"}, publish=False)
    assert ids(staged)[-1] == ids(shc.edit(work.store, split=[1]))[-1] == 6
    with pytest.raises(shc.StoreError, match=f"ids: 6. .* --run {staged.run_id} -k 7`"):
        shc.publish(work.store, staged.run_id)
    again = shc.cut(work.store, 7, run=staged.run_id)
    assert canonical(segments(again)) == canonical(segments(staged))
    assert names(again) == {7: "Staged"}


def test_ids_outlast_the_summaries(work, first):
    run = shc.edit(work.store, split=[0])
    shc.publish(work.store, first.run_id)
    for path in work.store.glob("runs/*/summary.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"next_id": 0, "status": "held"}))
    assert ids(shc.edit(work.store, split=[1]))[-1] == 7
    assert run.run_id in first.store.published()


def test_any_run_can_be_the_start(work, first):
    shc.edit(work.store, merge=[[0, 1]])
    run = shc.edit(work.store, names={1: "One"}, run=first.run_id)
    assert (segments(run) == segments(first)).all() and run.summary["source_run"] == first.run_id
    staged = shc.cut(work.store, 3, publish=False)
    scored = shc.predict(work.store, work.table, work.folder / "scored", run=staged.run_id)
    assert (segments(scored) == segments(staged)).all()


def test_an_edit_does_not_get_a_held_run_past_its_check(work, first):
    work.write(table(sizes=[size // 2 for size in SIZES]))
    with pytest.raises(shc.HeldBack) as held:
        work.update()
    with pytest.raises(shc.HeldBack, match="row_change") as edited:
        shc.edit(work.store, names={0: "Zero"}, run=held.value.run.run_id)
    assert shc.load(work.store).run_id == first.run_id
    shc.publish(work.store, edited.value.run.run_id)
    assert shc.cut(work.store, 4).status == "published"


@pytest.mark.parametrize("ks", [[6, 2, 12], [6, 7, 5], [3, 6]])
def test_levels_stay_nested(work, ks):
    work.write(table())
    first = work.run(ks, cut_stability=False)
    shc.edit(work.store, merge=[[0, 2]], names={0: "Zero"})
    run = shc.edit(work.store, split=[1])
    assert_whole(run, table())
    assert names(run) == {0: "Zero"}
    if ks == [6, 2, 12]:
        assert (segments(first, "segment_k12") == segments(run, "segment_k12")).all()


def assert_continues(before, now):
    """The column with fewer segments has no id of its own, and a common id has rows in common."""
    common = set(before) & set(now)
    assert len(common) == min(len(set(before)), len(set(now)))
    for id_ in common:
        assert ((before == id_) & (now == id_)).any()


@pytest.mark.parametrize("ks", [[4, 12], [12, 4]])
def test_the_column_segment_continues_itself_whatever_level_is_nearer(work, ks):
    work.write(table())
    work.run(ks, cut_stability=False)
    shc.edit(work.store, merge=[[2, 3]])
    named = shc.edit(work.store, split=[2], names={0: "Zero", 1: "One"})
    other = f"segment_k{ks[1]}"
    for k in (5, 9, ks[1], [9, ks[1]]):
        run = shc.cut(work.store, k, run=named.run_id, publish=False)
        assert_continues(segments(named), segments(run))
        assert all(names(run)[id_] == names(named)[id_] for id_ in {0, 1} & set(ids(run)))
    assert (segments(run, other) == segments(named, other)).all()

    swapped = shc.cut(work.store, ks[::-1])
    assert_continues(segments(named), segments(swapped))
    assert any(f"{other} is now the first level" in note for note in swapped.summary["notes"])
    shc.cut(work.store, 7)
    fresh = work.run(ks, cut_stability=False)
    assert_continues(segments(fresh), segments(work.run(ks[1], cut_stability=False)))


def test_nested_levels_come_back_with_their_ids(work):
    work.write(table())
    first = work.run([4, 12], cut_stability=False)
    shc.cut(work.store, 12)
    assert labels(shc.cut(work.store, [4, 12])).equals(labels(first))


def test_nested_ids_that_version_0_2_remembered_stay_out_of_the_column_segment(work):
    work.write(table())
    model = work.run([4, 12], cut_stability=False).model
    lineage = remembered(model)
    coarse, fine = lineage.nested_levels
    mixed = replace(lineage, ids=fine | coarse, levels=(coarse, fine), nested_levels=None)
    finest = replace(model, levels=model.levels[1:])
    for one in (lineage, mixed):
        recut, _ = numbering.after_cut(replace(finest, lineage=one), replace(model, lineage=one))
        assert sorted(recut.levels[0].ids) == [0, 1, 2, 3, *range(12, 20)]


def test_a_fresh_run_keeps_a_name_only_with_its_rows(work, first):
    shc.edit(work.store, merge=[[0, 1]], names={0: "Merged", 2: "Same"})
    work.write(table(seed=1))
    run = work.run(6)
    assert names(run) == {2: "Same"}
    assert any("dropped" in note and "'Merged'" in note for note in run.summary["notes"])


def test_names_are_text_and_can_be_swapped_or_removed(work, first):
    odd = {0: "</script><b>\"a'=,", 1: "顧客 👩\u200d💻", 2: "007"}
    assert names(shc.edit(work.store, names=odd)) == odd
    assert names(shc.edit(work.store, names={0: odd[1], 1: odd[0], 2: " "})) == {
        0: odd[1],
        1: odd[0],
    }
    assert "segment_name" not in labels(shc.edit(work.store, names={0: None, 1: ""})).column_names


WRONG_EDITS = [
    ({}, "Say what to change"),
    ({"merge": [1, 5]}, "list of lists"),
    ({"merge": [[1, 1]]}, "two or more"),
    ({"merge": [[1, 9]]}, "no segment 9. The ids are 0, 1, 2, 3, 4, 5"),
    ({"split": 0}, "split is a list"),
    ({"split": [1.5]}, "whole number"),
    ({"merge": [[1, 5]], "split": [5]}, "both merged and split"),
    ({"names": {6: "a"}}, "no segment 6"),
    ({"names": {0: "a", 1: "a "}}, "both be called 'a'"),
    ({"names": {0: "a\nb"}}, "one line"),
    ({"names": {0: 7}}, "is text"),
    ({"merge": [[1, 5]], "names": {1: "a", 5: "b"}}, "two names"),
    ({"split": [5], "overrides": {"cut.min_share": 0.05}}, "--set cut.min_share=0"),
]


def test_a_wrong_edit_changes_nothing(work, first):
    before = work.snapshot()
    for edits, message in WRONG_EDITS:
        with pytest.raises(shc.ConfigError, match=message):
            shc.edit(work.store, **edits)
    assert work.snapshot() == before


def test_equal_rows_cannot_be_split(work):
    work.cluster([0] * 5 + [9, 10], 2)
    with pytest.raises(shc.ConfigError, match="one leaf"):
        shc.edit(work.store, split=[0])
    assert ids(shc.edit(work.store, merge=[[0, 1]])) == [0]


@pytest.mark.parametrize("kind", ["cosine", "exact", "graph", "refined", "text", "weights"])
def test_a_store_of_format_1(work, kind):
    shutil.copytree(ROOT / "tests/store/format_1/kinds" / kind, work.store)
    before = segments(shc.load(work.store))
    merged = shc.edit(work.store, merge=[[0, 1]], names={1: "Both"})
    assert (segments(merged) == np.where(before == 1, 0, before)).all()
    assert names(merged) == {0: "Both"}
    assert (segments(shc.edit(work.store, split=[0])) == before).all()


def test_the_command(work, first):
    options = ["--merge", "1,5", "--merge", "2, 3", "--split", "0", "--split", "0"]
    done = work.command("edit", "store", *options, "--name", "4=a=b, c", "--json")
    assert done.returncode == 0, done.stderr
    run = shc.load(work.store)
    assert (ids(run), names(run)) == ([0, 1, 2, 4, 6, 7], {4: "a=b, c"})
    assert "Merged segments 1 and 5 into 1." in done.stderr
    assert work.command("edit", "store", "--name", "Champions").returncode == 2


def test_previews_give_the_ids_of_cuts_in_any_order(work):
    work.write(columns_of(blobs(3000, spread=8)[0]))
    work.run(6, cut_stability=False)
    page = shc.edit(work.store, [[1, 5]], [0], {2: "Two", 6: "Six"})
    model = page.model
    previews = numbering.previews(model, range(2, 31))
    leaves = labels(page)["micro_cluster"].to_numpy()
    for k in (8, 12, 3, 10, 30, 6):
        (its_ids, its_names), run = previews[k], shc.cut(work.store, k, run=page.run_id)
        expected = np.array(its_ids)[segment_of_leaf(model.linkage_matrix, k)]
        assert (segments(run) == expected[leaves]).all() and names(run) == its_names
