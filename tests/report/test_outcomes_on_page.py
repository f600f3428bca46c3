import numpy as np

import scalable_hc as shc
from tests.helpers import customers
from tests.report.pages import on_cards


def test_cards_and_scores_show_the_outcome_that_the_cut_would_have(work, visit):
    rows = customers(600)
    chance = 1 / (1 + np.exp(-rows["x0"] / 10))
    work.write(rows | {"<b>won": np.random.default_rng(0).random(600) < chance})
    page = visit(work.run(4, features_outcome="<b>won", cut_stability=False))
    page.fill("#k", "3")
    summary = shc.cut(work.store, 3).summary
    line = "<b>won: {mean:.1%} (95% interval {low:.1%} to {high:.1%}, lift {lift:.2f})"
    expected = [line.format_map(segment["outcomes"][0]) for segment in summary["segments"]]
    assert on_cards(page, ".outcome") == expected
    explained = summary["outcomes"][0]["explained"]
    assert page.inner_text("#score-outcome-0") == f"Variance of <b>won explained: {explained:.0%}"
