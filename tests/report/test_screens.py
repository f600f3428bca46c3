"""The page on a phone, on paper, in the dark and in a notebook."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

import scalable_hc as shc
from tests.helpers import blobs, columns_of, customers
from tests.report.pages import on_cards

pytestmark = pytest.mark.usefixtures("no_stability")

A4_WIDTH = 718  # inside the usual margins

BROKEN_NUMBERS = r"""() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const number = /(?<![\w.-])-?\d([\d,.]*\d)?%?(?![\w.-])/g;
  const found = { broken: [], seen: 0 };
  while (walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(number)) {
      const range = new Range();
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top)));
      found.seen += lines.size;
      if (lines.size > 1) found.broken.push(match[0]);
    }
  }
  return found;
}"""

FROM_LEFT_TO_RIGHT = """(element) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const letters = [];
  while (walker.nextNode()) {
    for (let at = 0; at < walker.currentNode.length; at++) {
      const range = new Range();
      range.setStart(walker.currentNode, at);
      range.setEnd(walker.currentNode, at + 1);
      const { left, width, bottom } = range.getBoundingClientRect();
      letters.push([Math.round(bottom), left + width / 2, walker.currentNode.data[at]]);
    }
  }
  letters.sort((a, b) => (Math.abs(a[0] - b[0]) > 6 ? a[0] - b[0] : a[1] - b[1]));
  return letters.map((letter) => letter[2]).join("");
}"""


def on_paper(page):
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")


def assert_all_fits(page):
    numbers = page.evaluate(BROKEN_NUMBERS)
    assert numbers["seen"] > 100 and numbers["broken"] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_no_number_breaks_on_a_phone_or_on_paper(work, visit):
    rows = 104_443_000 + 1e6 * blobs(1500, 5)[0]
    work.write({f"household_income_before_tax_{n}": column for n, column in enumerate(rows.T)})
    work.run(4)
    page = visit(work.update(seed=1), width=390)
    assert_all_fits(page)
    on_paper(page)
    assert_all_fits(page)
    overflows = "all => all.filter(card => card.scrollWidth > card.clientWidth).length"
    assert page.eval_on_selector_all(".card", overflows) == 0


def test_the_page_of_near_duplicates_fits_a_phone(work, visit):
    rows = np.random.default_rng(0).random((6000, 2))
    run = work.cluster(np.concatenate([rows, rows[:900]]), cut_height=1e-6, tree_linkage="single")
    page = visit(run, width=390)
    assert page.locator("#largest").is_visible()
    assert_all_fits(page)


@pytest.mark.parametrize("name", ["الرصيد", "יתרה"])
def test_a_right_to_left_name_leaves_the_rest_in_its_order(work, visit, name):
    balance = np.random.default_rng(0).uniform(-900, -800, 600) + 500 * (np.arange(600) < 200)
    work.write({name: balance})
    work.run(2)
    run = shc.edit(work.store, names={0: name})
    rule = run.summary["segments"][0]["rule"]
    assert re.fullmatch(f"{name} <= -\\d+", rule)
    page = visit(run, width=390)
    for _ in ("phone", "paper"):
        code, label = page.locator(".rule code").first, page.locator("#tree .label").first
        assert code.text_content() == rule
        for shown in (code, label):
            expected = shown.text_content().replace(name, name[::-1])
            assert shown.evaluate(FROM_LEFT_TO_RIGHT).strip() == expected.strip()
        on_paper(page)


def test_folds_stay_as_they_were_left_through_resizing_and_printing(work, visit):
    work.write(customers())
    page = visit(work.run(10))
    page.click("#card-3 summary")
    page.set_viewport_size({"width": 500, "height": 800})
    page.wait_for_function("() => document.querySelector('#tree svg').width.baseVal.value < 500")
    page.pdf(format="A4")
    assert page.eval_on_selector_all(".card:has([open])", "all => all.map(c => c.id)") == ["card-3"]


def contrast(one, other):
    def luminance(colour):
        rgb = np.array(re.findall(r"\d+", colour)[:3], float) / 255
        return 0.05 + ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]

    return max(luminance(one), luminance(other)) / min(luminance(one), luminance(other))


def test_labels_and_colours_can_be_seen_in_the_dark_and_paper_stays_white(work, visit):
    work.write(customers())
    page = visit(work.run(10))

    def styles(selector, style):
        script = f"all => all.map(element => getComputedStyle(element).{style})"
        return set(page.eval_on_selector_all(selector, script))

    for scheme, is_dark in (("light", False), ("dark", True)):
        page.emulate_media(color_scheme=scheme)
        (paper,) = styles("body", "backgroundColor")
        assert (contrast(paper, "255 255 255") > 10) == is_dark
        inks = styles("svg text", "fill") | styles("p, td, th, small, code, button", "color")
        assert min(contrast(ink, paper) for ink in inks) > 4.5
    colours = styles("#map .cloud", "stroke")
    assert len(colours) == 10 and min(contrast(colour, paper) for colour in colours) > 3
    on_paper(page)
    assert styles("body", "backgroundColor") == {"rgb(255, 255, 255)"}


@pytest.mark.parametrize("width", [390, 1200])
def test_sixty_segments_have_distinct_labels_in_the_tree(work, visit, width):
    rows = blobs(3000, 3, spread=9)[0]
    work.write({f"share_of_purchases_in_instalments_{n}": x for n, x in enumerate(rows.T)})
    page = visit(work.run(60), width)
    script = (
        "all => all.map(g => [...g.querySelectorAll('.label')].map(t => t.textContent).join(''))"
    )
    labels = page.eval_on_selector_all("#tree .segment", script)
    descriptions = on_cards(page, ".description")
    for label in labels:
        is_cut, start = label.endswith("…"), label.removesuffix("…")
        assert sum(d.startswith(start) if is_cut else d == label for d in descriptions) == 1
    assert len(labels) == 60


def test_contents_and_cards_lead_to_their_places_even_in_a_notebooks_frame(work, visit):
    work.write(columns_of(blobs(1500, k=20)[0]))
    run = work.run(20)
    page, source = visit(run), html.escape(Path(run.report_path).read_text("utf-8"))
    page.goto("about:blank")
    # A notebook can build its output before it shows it.
    page.set_content(
        f'<iframe hidden sandbox="allow-scripts" width=900 height=600 srcdoc="{source}">'
    )
    page.locator("iframe").evaluate("frame => frame.hidden = false")
    frame = page.frame_locator("iframe")

    def is_in_view(selector):
        return frame.locator(selector).evaluate(
            "e => Math.floor(e.getBoundingClientRect().top / innerHeight) === 0"
        )

    assert (
        frame.locator("#contents button").all_inner_texts() == frame.locator("h2").all_inner_texts()
    )
    frame.locator("#contents button", has_text="What was done").click()
    assert is_in_view("#done h2")
    for figure in ("tree", "map"):
        frame.locator("#card-17 button", has_text=figure).click()
        mark = f"#{figure} .segment:not(.faded)"
        assert frame.locator(mark).get_attribute("data-id") == "17" and is_in_view(mark)
        assert frame.locator(f"#{figure} svg").bounding_box()["width"] > 800
        frame.locator(f"{mark} text").first.click()
        assert is_in_view("#card-17")
