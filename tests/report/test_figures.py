"""The page's sentences against its own charts and tables, and those against the table itself."""

import re

import numpy as np
import pytest

import scalable_hc as shc
from scalable_hc.terminal import print_result
from tests import reference
from tests.helpers import blobs, columns_of, customers, segments
from tests.report.pages import cells, held_back, on_cards

pytestmark = pytest.mark.usefixtures("no_stability")

FIGURE = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?%?")


def continuum(n=3000):
    """Return skewed rows without groups, so that no jump in the heights decides k."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=n)
    spend = np.exp(size + rng.normal(0, 0.7, n))
    return np.column_stack([rng.exponential(1, n), np.exp(0.9 * size), spend])


def number(text):
    return float(text.strip("≈% ").replace(",", ""))


def chart(page, key, series="own"):
    """Return by k what a chart's points say, having checked that they are drawn there."""
    script = "all => all.map(dot => [dot.textContent, dot.cy.baseVal.value])"
    dots = page.eval_on_selector_all(f"#chart-{key} g.{series} circle", script)
    points = {int(k): value for k, value in (text.split(": ") for text, _ in dots)}
    from_the_top = np.argsort([y for _, y in dots])
    assert (np.diff(np.array([*map(number, points.values())])[from_the_top]) <= 0).all()
    return points


def assert_the_suggestion_is_charted(page):
    curve, sentence = chart(page, "decider"), page.inner_text("#suggestion")
    reason, _, runners_up = sentence.partition("Runners-up")
    k = int(FIGURE.search(reason)[0])
    measured = {figure.rstrip("%") for figure in FIGURE.findall(reason) if "." in figure}
    assert measured == ({curve[k]} if "Going below" in reason else set())
    assert number(curve[k]) > max(map(number, curve.values())) - 0.5
    assert f"{k} has {curve[k]}" in page.text_content("#chart-decider")
    others = list(map(int, FIGURE.findall(runners_up)))
    passed_over = [number(value) for at, value in curve.items() if at not in (k, *others)]
    assert others and min(number(curve[at]) for at in others) >= max(passed_over)


def assert_the_cut_is_told_alike(page, n_rows):
    k = int(page.inner_text("#k-value"))
    facts = [FIGURE.findall(facts) for facts in on_cards(page, ".facts")]
    shares = {id_: share for id_, (_, share) in zip(on_cards(page, "h3 .chip"), facts, strict=True)}
    assert len(shares) == k and sum(number(rows) for rows, _ in facts) == n_rows
    in_tree = "all => all.map(mark => [mark.dataset.id, mark.querySelector('.share').textContent])"
    assert dict(page.eval_on_selector_all("#tree .segment", in_tree)) == shares
    assert (
        dict(map(str.split, page.locator("#numbers thead th[title]").all_inner_texts())) == shares
    )

    for key in ("height", "silhouette", "variance_explained"):
        heading = FIGURE.findall(page.inner_text(f"#chart-{key} .heading"))
        own, fresh = chart(page, key)[k], chart(page, key, "fresh").get(k)
        assert heading == ([own] if fresh in (own, None) else [own, fresh])
    heights, explained = chart(page, "height"), {1: "0"} | chart(page, "variance_explained")
    merges = [FIGURE.findall(text) for text in page.locator(".merge title").all_text_contents()]
    for before, after, height, loss in (merge for merge in merges if int(merge[0]) <= 30):
        assert height == heights[int(before)]
        gap = number(explained[int(before)]) - number(explained[int(after)])
        assert number(loss.lstrip("<")) == pytest.approx(gap, abs=1.1)
    written = page.locator(".merge text").all_text_contents()
    assert written == [heights[at] for at in range(k, 1, -1)]


def assert_the_moves_add_up(page):
    sentence = page.inner_text("#changes p").partition(":")[2]
    then, now, compared, moved, kept, arrived, left = map(number, FIGURE.findall(sentence))
    sizes = [
        [number(cell) for cell in row[1:3] if cell[0].isdigit()]
        for row in cells(page, "#sizes-then")
    ]
    assert sum(map(sum, sizes)) == then + now
    assert (compared + left, compared + arrived) == (then, now)
    targets = page.locator("#moves thead .chip").all_inner_texts()
    grid = {
        (source, target): number(cell or "0")
        for source, *row in cells(page, "#moves")
        for target, cell in zip(targets, row, strict=True)
    }
    assert sum(grid.values()) == compared
    assert sum(ids for (source, target), ids in grid.items() if source != target) == moved
    assert kept == pytest.approx(100 * (1 - moved / compared), abs=0.051)
    for source, target, ids, _ in cells(page, "#largest-moves"):
        assert grid[source.split()[0], target.split()[0]] == number(ids)


@pytest.mark.parametrize(
    "rows", [continuum(), blobs(3000, spread=2)[0]], ids=["continuum", "groups"]
)
def test_sentences_agree_with_charts_on_fresh_cut_edited_and_nested_runs(work, visit, rows):
    work.write(columns_of(rows))
    runs = [work.run("auto"), shc.cut(work.store, 8), shc.edit(work.store, merge=[[0, 3]])]
    for run in (*runs, work.run([3, 9])):
        page = visit(run)
        n_rows, k, n_columns = map(number, FIGURE.findall(page.inner_text("header p"))[:3])
        assert (k, n_columns) == (page.locator(".card").count(), len(cells(page, "#numbers")))
        assert_the_suggestion_is_charted(page)
        assert_the_cut_is_told_alike(page, n_rows)
        for note in page.locator(".note", has_text="fresh").all_inner_texts():
            headings = FIGURE.findall(" ".join(page.locator(".heading").all_inner_texts()))
            scores = {figure for figure in FIGURE.findall(note) if not figure.isdigit()}
            assert scores and scores <= set(headings)
        if run is not runs[0]:
            assert_the_moves_add_up(page)
        page.fill("#k", "9")
        assert_the_cut_is_told_alike(page, n_rows)


CROSSED = """() => {
  const line = document.getElementById("cut-line");
  const on = (path, at) => line.isPointInStroke(path.getPointAtLength(at));
  line.style.strokeDasharray = "none";
  return [...document.querySelectorAll(".merge path")].map((path) => {
    const steps = Array.from({ length: 2 * path.getTotalLength() }, (_, n) => n / 2);
    return steps.filter((at) => on(path, at)).length / 2;
  });
}"""


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_the_cut_crosses_every_segments_stem_and_covers_no_merge(work, visit, linkage):
    rows = continuum(1500)
    before = work.cluster(rows, 7, tree_linkage=linkage)
    run = shc.edit(work.store, merge=[[0, 6]])
    page = visit(run)
    lengths = [length for length in page.evaluate(CROSSED) if length]
    assert len(lengths) >= 6 and max(lengths) < 4
    assert ("not their height" in page.inner_text("#figures")) == (linkage != "ward")
    if linkage == "ward":
        errors = [reference.error_of_cut(rows, segments(each)) for each in (run, before)]
        costs = [number(height) for height in chart(page, "height").values()]
        cost = np.sqrt(2 * (errors[0] - errors[1]))
        assert pytest.approx(cost, rel=0.01) in costs


def test_each_k_is_scored_as_a_run_at_that_k_would_be_and_cut_says_so(work, visit):
    work.write(columns_of(continuum()))
    page = visit(work.run(4))
    estimates = [chart(page, key, "fresh")[8] for key in ("silhouette", "variance_explained")]
    cut, fresh = shc.cut(work.store, 8).summary, work.fresh(8).summary["quality"]
    assert cut["quality"]["silhouette"] < fresh["silhouette"] - 0.03
    assert number(estimates[0]) == pytest.approx(fresh["silhouette"], abs=0.025)
    assert number(estimates[1]) == pytest.approx(100 * fresh["variance_explained"], abs=1)
    assert any("`scalable-hc run`" in note and estimates[0] in note for note in cut["notes"])
    assert shc.cut(work.store, 4).summary["notes"] == []


def test_movers_in_a_large_table_are_estimated_for_all_of_it(work, visit):
    n, rng = 400_000, np.random.default_rng(0)
    is_high, moves = rng.random(n) < 0.5, rng.random(n) < 0.08
    work.write({"id": np.arange(n), "x": 9.0 * is_high})
    work.run(2)
    work.write({"id": np.arange(n), "x": 9.0 * (is_high ^ moves)})
    page = visit(work.update())
    moved = re.search(r"(≈[\d,]+) moved", page.inner_text("#changes"))[1]
    assert number(moved) == pytest.approx(moves.sum(), rel=0.04)
    assert "estimates" in page.inner_text("#changes")
    in_table = sum(number(row[2]) for row in cells(page, "#largest-moves"))
    assert in_table == pytest.approx(number(moved), rel=0.01)


def test_a_run_held_for_slow_drift_names_every_column_and_says_when_it_is_accepted(work, visit):
    rows = np.random.default_rng(0).normal(size=(3000, 4))

    def shifted(weeks):
        work.write(columns_of(rows + weeks * np.array([0.33, 0.31, 0.3, 0])))

    shifted(0)
    work.run(2)
    for weeks in (1, 2):
        shifted(weeks)
        work.update(checks_kept=None)
    shifted(3)
    run = held_back(work, checks_kept=None)
    page = visit(run)
    notice = page.inner_text("#status li")
    since_baseline = {name: index for name, _, index in cells(page, "#drift")}
    quoted = dict(re.findall(r"'(x\d)'.*? is ([\d.]+\d)", notice))
    assert quoted == {name: since_baseline[name] for name in ("x0", "x1", "x2")}
    assert cells(page, "#checks")[0][:3] == ["drift", "failed", max(quoted.values())]
    assert "was accepted" not in page.inner_text("body")

    page = visit(shc.publish(work.store, run.run_id))
    assert "was accepted" in page.inner_text("header") and "failed" not in page.inner_text("body")
    assert cells(page, "#checks")[0][:2] == ["drift", "accepted"]
    assert all(repr(name) in cells(page, "#checks")[0][4] for name in quoted)


def test_cut_says_when_its_ids_are_not_those_that_the_page_showed(work, visit):
    work.write(customers(spread=5))
    first = work.run(4)
    page = visit(first)
    page.fill("#k", "6")
    shown = zip(on_cards(page, ".description"), on_cards(page, "h3 .chip"), strict=True)
    id_on_page = {description: int(id_) for description, id_ in shown}

    def cut_again():
        return shc.cut(work.store, 6, run=first.run_id, publish=False).summary

    assert not any("report" in note for note in cut_again()["notes"])
    shc.edit(work.store, split=[0, 1, 2, 3][::-1])
    cut = cut_again()
    pairs = [(id_on_page[segment["description"]], segment["id"]) for segment in cut["segments"]]
    (note,) = (note for note in cut["notes"] if "report" in note)
    said = [tuple(map(int, pair)) for pair in re.findall(r"(\d+) is now (\d+)", note)]
    assert said == sorted((then, now) for then, now in pairs if then != now)


def test_nested_segments_show_their_parents_and_can_be_named(work, visit):
    work.write(customers(spread=5))
    work.run([3, 7])
    shc.edit(work.store, names={1: "Broad"})
    work.command("edit", work.store, "--level", 7, "--name", "1=Narrow", check=True)
    run = work.update(seed=1)
    coarse, fine = segments(run, "segment_k3"), segments(run, "segment_k7")
    page = visit(run)
    assert on_cards(page, "h3 .name") == ["", "Broad", ""]
    inside = [np.unique(fine[coarse == id_]).astype(str).tolist() for id_ in range(3)]
    assert [FIGURE.findall(text)[1:] for text in on_cards(page, ".children")] == inside
    page.click("#levels button[value='7']")
    assert on_cards(page, "h3 .name")[1] == "Narrow"
    parents = [coarse[fine == id_][0] for id_ in range(7)]
    expected = [f"At 3 segments, part of {id_}" + " Broad" * int(id_ == 1) for id_ in parents]
    assert on_cards(page, ".parent") == expected
    for wrong in ({"names": {1: "x"}, "level": 5}, {"split": [1], "level": 7}):
        with pytest.raises(shc.ConfigError, match="level"):
            shc.edit(work.store, **wrong)


def test_typical_rows_have_the_rules_columns_and_weak_rules_are_marked(work, visit, capsys):
    work.write(columns_of(np.random.default_rng(0).normal(size=(3000, 12))))
    run = work.run(12)
    page = visit(run)
    found = run.summary["segments"]
    for segment, card in zip(found, page.locator(".card").all(), strict=True):
        columns = card.locator(".examples th").all_text_contents()
        assert set(re.findall(r"x\d+", segment["rule"])) <= set(columns) and len(columns) == 4
    is_weak = [min(s["rule_precision"], s["rule_recall"]) < 0.5 for s in found]
    assert [rule.startswith("Weak") for rule in on_cards(page, ".rule")] == is_weak
    print_result(run, as_json=False)
    assert capsys.readouterr().err.count("(weak)") == sum(is_weak)
    page.fill("#k", "2")
    assert any(is_weak) and "Weak" not in page.inner_text("#segments")


def test_a_table_without_ids_and_a_column_that_is_only_shown_are_called_that(work, visit):
    work.write(columns_of(blobs(500)[0], with_id=False) | {"plan": ["a", "b"] * 250})
    work.run(2)
    page = visit(work.update(seed=1))
    assert "the table has no id column" in page.inner_text("#changes")
    assert ["plan", "not clustered on"] in [row[:2] for row in cells(page, "#done")]
