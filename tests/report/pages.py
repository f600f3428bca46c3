"""Reads a report that is open in the browser."""

import json
import shlex

import pytest

import scalable_hc as shc


def cells(page, table):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return page.eval_on_selector_all(f"{table} tbody tr:not(.head)", script)


def on_cards(page, part):
    return page.locator(f".card {part}").all_text_contents()


def run_the_pages_command(work, page, k):
    page.fill("#k", str(k))
    done = work.command(*shlex.split(page.inner_text("#command"))[1:], "--json")
    return json.loads(done.stdout)


def assert_cards_show(page, records):
    assert on_cards(page, ".chip") == [str(segment["id"]) for segment in records]
    assert on_cards(page, "h3 .name") == [segment["name"] or "" for segment in records]
    assert on_cards(page, ".description") == [segment["description"] for segment in records]
    assert on_cards(page, ".rule code") == [s["rule"] for s in records if s["rule"]]
    rows = [facts.split()[0] for facts in on_cards(page, ".facts")]
    assert rows == [f"{segment['rows']:,}" for segment in records]


def held_back(work, **settings):
    with pytest.raises(shc.HeldBack) as held:
        work.update(**settings)
    return held.value.run
