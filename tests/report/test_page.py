"""The page in headless Chromium."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import ROOT, blobs, columns_of, customers, segments
from tests.report.pages import assert_cards_show, cells, held_back, on_cards, run_the_pages_command


@pytest.mark.parametrize(("clusters", "k"), [(512, 2), (512, 30), ("rows", 7)])
def test_the_slider_shows_what_its_command_would_write(work, visit, clusters, k):
    plans = np.random.default_rng(0).choice(["a", "b"], 3000)
    work.write(customers(spread=5) | {"plan": plans})
    page = visit(work.run(5, micro_clusters=clusters, output_path=work.folder / "my store"))
    cut = run_the_pages_command(work, page, k)
    assert (cut["k"], cut["status"]) == (k, "staged")
    assert_cards_show(page, cut["segments"])
    assert page.locator("#tree .segment").count() == k
    assert page.inner_text("#score-silhouette").endswith(f"{cut['quality']['silhouette']:.2f}")
    profiles = pq.read_table(Path(cut["report_path"]).parent / "profiles.parquet").to_pylist()
    for name, whole, *by_segment in cells(page, "#numbers"):
        rows = [row for row in profiles if row["column"] == name]
        found = [list(map(float, cell.split())) for cell in (whole, *by_segment)]
        expected = [
            (rows[0]["overall_mean"], rows[0]["overall_median"]),
            *((r["mean"], r["median"]) for r in rows),
        ]
        np.testing.assert_allclose(found, expected, rtol=5e-3)
    for value, _, *by_segment in cells(page, "#texts"):
        shares = [
            sum(e["share"] for e in r["shares"] if e["value"] == value)
            for r in profiles
            if r["kind"] == "text"
        ]
        np.testing.assert_allclose(
            [float(cell[:-1]) / 100 for cell in by_segment], shares, atol=0.0056
        )


def test_the_command_gives_the_pages_ids_and_names_after_an_earlier_preview(work, visit):
    work.write(customers(spread=5))
    work.run(6, cut_min_share=0.05)
    page = visit(shc.edit(work.store, merge=[[1, 4]], names={0: "Champions"}))
    for k in (8, 25):
        records = run_the_pages_command(work, page, k)["segments"]
        assert_cards_show(page, records)
    assert min(segment["share"] for segment in records) < 0.05


def test_a_nested_level_is_shown_with_its_own_ids(work, visit):
    work.write(customers(spread=5))
    run = work.run([4, 12], cut_stability=False)
    page = visit(run)
    again = run_the_pages_command(work, page, 12)
    for summary in (run.summary, again):
        assert_cards_show(page, summary["levels"][1]["segments"])


def test_a_staged_pages_command_cuts_its_own_run(work, visit):
    work.write(customers(3000))
    work.run(4)
    work.write(customers(2000, seed=1, spread=5))
    page = visit(work.run(4, publish=False))
    assert_cards_show(page, run_the_pages_command(work, page, 6)["segments"])


def test_a_segment_has_one_colour_in_every_figure(work, visit):
    work.write(customers())
    page = visit(work.run(4))

    def colours(selector, style):
        label = "(e.parentNode.querySelector('text') ?? e.parentNode).textContent"
        script = f"all => all.map(e => [{label}, getComputedStyle(e).{style}])"
        return dict(page.eval_on_selector_all(selector, script))

    at_first = colours("#segments .chip i", "backgroundColor")
    page.fill("#k", "6")
    chips = colours("#segments .chip i", "backgroundColor")
    assert (
        chips == colours("#tree .segment rect", "fill") == colours("#map .segment circle", "stroke")
    )
    assert len(set(chips.values())) == 6 and at_first.items() <= chips.items()


NASTY = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "$x^{$ {{7*7}} '",
    "顧客 größe",
    "<!--",
]


def test_users_text_stays_text(work, visit):
    numbers = dict(zip(NASTY, blobs(500, 5)[0].T, strict=True))
    texts = {"<b>plan": NASTY * 100, "note": NASTY * 100}
    path = work.write(numbers | texts | {"id": np.arange(500)}, "<i>t.parquet")
    work.run(5, input_path=path, features_text="note")
    shc.edit(work.store, names=dict(enumerate(NASTY)))
    page = visit(work.update(input_path=path, output_distance=True))
    assert sorted(row[0] for row in cells(page, "#numbers")) == sorted(NASTY)
    assert sorted(row[0] for row in cells(page, "#texts")) == sorted(NASTY)
    assert on_cards(page, "h3 .name") == NASTY
    assert set(on_cards(page, "blockquote")) == set(NASTY)
    for part in ("#done", "#changes", "#influence"):
        assert all(text in page.inner_text(part) for text in NASTY)
    assert page.inner_text("h1") == "Segments of <i>t"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"),
    [(1, 1, 1), (2, 2, 2), (900, 1, 2), (900, 300, 40), (900, 1500, 100), (900, 3, 400)],
)
def test_any_shape_fits_a_phone_and_two_megabytes(work, visit, n_rows, n_features, k):
    run = work.cluster(blobs(n_rows, n_features)[0], k, cut_stability=False)
    page = visit(run, width=380)
    assert page.locator(".card").count() == min(k, 250)
    assert page.locator("#tree .segment").count() == (k if k <= 100 else 30)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert not re.search("NaN|undefined|Infinity|null", page.inner_html("main"))
    assert os.path.getsize(run.report_path) < 2e6


def test_long_texts_in_a_wide_script_fit_two_megabytes(work):
    rng, n = np.random.default_rng(0), 1500
    values = ["語" * 59 + str(number) for number in range(12)]
    numbers = {"列" * 60 + str(number): rng.random(n) for number in range(100)}
    texts = {f"t{number}": rng.choice(values, n) for number in range(12)}
    work.write(numbers | texts | {"note": [f"{row} " + "文" * 200 for row in range(n)]})
    run = work.run([250, 100], features_text="note", cut_stability=False, cut_refine=False)
    assert os.path.getsize(run.report_path) < 2e6


def test_many_segments_and_columns_stay_readable(work, visit):
    rows = blobs(900, 40, spread=9)[0]
    work.write({f"WIDE_MEMBERSHIP_WINDOW_{n}": column for n, column in enumerate(rows.T)})
    run = work.run(60, cut_stability=False)
    for width in (380, 1200):
        page = visit(run, width)
        ends = "all => all.map(text => text.getBoundingClientRect().right)"
        frame = page.locator("#tree svg").bounding_box()
        assert max(page.eval_on_selector_all("#tree text", ends)) <= frame["x"] + frame["width"]
        page.click("#all-numbers")
        tops = "all => all.map(row => row.getBoundingClientRect().top)"
        headings = page.eval_on_selector_all("#numbers .head, #all-numbers", tops)
        assert np.diff(headings).max() < 800
        hint = "getComputedStyle(document.getElementById('numbers'), '::before').content"
        assert "sideways" in page.evaluate(hint)


def test_a_portrait_pdf_holds_the_whole_map_and_every_segment(work, visit):
    if shutil.which("pdftotext") is None and not os.environ.get("CI"):
        pytest.skip("reading a PDF needs pdftotext, from Poppler, on PATH")
    # Twenty groups on a ring have their labels at every edge of the map.
    rng = np.random.default_rng(0)
    angles = np.arange(2000) % 20 * np.pi / 10
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.01, (2000, 2))
    more = {f"extra{n}": rng.random(2000) for n in range(18)}
    work.write(columns_of(ring) | more)
    run = work.run(20, features_columns=["x0", "x1"], features_describe=list(more))
    visit(run, width=1600).pdf(path=work.folder / "page.pdf", format="A4")
    text = subprocess.check_output(
        ["pdftotext", "-layout", work.folder / "page.pdf", "-"], text=True
    )

    ids = {str(segment) for segment in range(20)}
    sheet = next(sheet for sheet in text.split("\f") if "2,000 sampled rows" in sheet)
    on_map = sheet.partition("2,000 sampled rows")[2].partition("Checks")[0]
    assert ids | {"x0", "x1"} <= set(on_map.split())
    assert len(re.findall(r"extra7\s+0\.", text)) == 3  # seven segments across
    sheets_of_tables = [sheet for sheet in text.split("\f") if re.search(r"extra\d+\s+0\.", sheet)]
    assert len(sheets_of_tables) > 2 and all("All rows" in sheet for sheet in sheets_of_tables)


def test_a_held_page_opens_with_its_cause_until_it_is_published(work, visit):
    table = customers()
    work.write(table)
    work.run(4)
    work.write(table | {"x1": np.random.default_rng(0).normal(0, 90, 3000)})
    run = held_back(work)
    page = visit(run)
    assert run.summary["quality"]["stale"] and "scalable-hc run" not in page.inner_text("body")
    assert "held back" in page.inner_text("#status")
    assert re.search("checks.drift: .* 'x1'", page.inner_text("#status"))
    assert page.locator("#checks").bounding_box()["y"] < 600
    assert_cards_show(page, run_the_pages_command(work, page, 6)["segments"])

    page = visit(shc.publish(work.store, run.run_id))
    assert "not published" not in page.inner_text("body")
    assert page.locator(".card").count() == 4


def test_publishing_takes_the_notice_off_a_page_of_format_1(tmp_path):
    store = shutil.copytree(ROOT / "tests/store/format_1/store", tmp_path / "store")
    run = shc.load(store)
    run.store.write_summary(run.summary | {"status": "staged"})
    report, notice = (
        Path(run.report_path),
        '<p class="note">This run was staged, not published.</p>',
    )
    published = report.read_text("utf-8")
    report.write_text(published.replace("</header>", f"{notice}</header>"), "utf-8")
    shc.publish(store, run.run_id)
    assert report.read_text("utf-8") == published


@pytest.mark.parametrize("k", [4, 50])
def test_a_few_moves_are_counted(work, visit, k):
    rows = blobs(9000, 8, k=k, spread=0.1)[0]
    work.write(columns_of(rows))
    before = segments(work.run(k, cut_stability=False))
    movers, target = np.flatnonzero(before == 1)[-3:], np.flatnonzero(before == 2)[0]
    rows[movers] = rows[target]
    work.write(
        columns_of(rows)
        | {"id": np.where(np.arange(9000) < 7, -1 - np.arange(9000), np.arange(9000))}
    )
    page = visit(work.update())
    assert "3 moved and >99.9% kept their segment. 7 arrived and 7 left." in page.inner_text(
        "#changes"
    )
    assert [[cell.strip() for cell in row[:3]] for row in cells(page, "#largest-moves")] == [
        ["1", "2", "3"]
    ]


def test_no_id_and_no_filter_value_reaches_the_page(work, visit):
    people = [f"secret{n}@example.org" for n in range(30)]
    work.write(customers() | {"id": [f"secret-{n}" for n in range(3000)], "email": people * 100})
    conditions = [["email", "in", people[:20]], ["x0", "<", 987654]]
    work.run(4, input_filter=conditions)
    content = visit(work.update(seed=1)).content()
    assert "secret" not in content and "987654" not in content and "(hidden)" in content


def test_shares_are_rounded_once_and_a_defining_value_is_shown(work, visit):
    n, n_far = 10_000, 40
    country = [f"c{row % 40}" for row in range(n - n_far)] + ["Iceland"] * n_far
    plan = ["a"] * 6347 + ["b"] * (n - 6347 - 1) + ["rare"]
    x = np.random.default_rng(0).random(n) + 50 * (np.arange(n) >= n - n_far)
    work.write({"x": x, "country": country, "plan": plan})
    shown = {row[0]: row[1:] for row in cells(visit(work.run(2, features_scale="none")), "#texts")}
    assert (shown["a"][0], shown["rare"][0]) == ("63%", "<1%")
    assert shown["Iceland"] == ["<1%", "0%", "100%"]


def test_the_slider_reaches_the_suggested_k(work, visit):
    page = visit(work.cluster(blobs(4000, 10, k=40, spread=0.3)[0], 6))
    assert "Suggested: 40." in page.inner_text("main")
    page.fill("#k", "40")
    assert page.locator(".card").count() == 40


def test_weights_gaps_vectors_and_globs_say_what_they_are(work, visit):
    rows, truth = blobs(2000, 8, k=2)
    is_missing = (truth == 0) & (np.cumsum(truth == 0) % 10 > 0)
    vectors = pa.array(rows.tolist(), pa.list_(pa.float32()))
    income = pa.array(rows[:, 0], mask=is_missing)
    work.write({"taste": vectors, "income": income, "people": 1 + truth}, "2031/part-0.parquet")
    columns = {"features_columns": "taste", "features_describe": "income"}
    page = visit(
        work.run(2, input_path=work.table / "*/*.parquet", input_weight="people", **columns)
    )
    assert page.inner_text("h1") == "Segments of table"
    assert "by taste, a vector of 8 numbers" in page.inner_text("header")
    assert "Each row counts by its people" in page.inner_text("header")
    assert all("of the weight" in facts for facts in on_cards(page, ".facts"))
    assert "90% missing" in page.inner_text("#numbers")


def test_influence_totals_and_alike_columns_are_shown(work, visit):
    rng, n = np.random.default_rng(0), 3000
    spend = rng.random(n) + 9 * (np.arange(n) < 300)
    columns = {"spend": spend, "tax": spend / 5, "age": 40 + rng.random(n)}
    work.write(columns)
    run = work.run(2, features_scale="none")
    rich = segments(run) == 1
    gaps = {name: (x[rich].mean() - x[~rich].mean()) ** 2 for name, x in columns.items()}
    expected = {name: gap / sum(gaps.values()) for name, gap in gaps.items()}
    assert run.summary["influence"] == pytest.approx(expected, abs=1e-4)
    page = visit(run)
    shown = page.eval_on_selector_all(
        "#influence tr", "all => all.map(row => row.innerText.trim())"
    )
    assert shown == ["spend\t96%", "tax\t4%", "age\t<1%"]
    assert page.inner_text("#alike") == "spend, tax"
    share = spend[rich].sum() / spend.sum()
    assert ["spend", "100%", f"{1 - share:.0%}", f"{share:.0%}"] in cells(page, "#totals")
