import numpy as np
import pytest

from scalable_hc.wording import percent
from tests.helpers import blobs, columns_of

pytestmark = pytest.mark.usefixtures("no_stability")


def descriptions(run):
    return [segment["description"] for segment in run.summary["segments"]]


def test_descriptions_name_what_sets_a_segment_apart_with_the_base_rate(work):
    rng, rich = np.random.default_rng(0), np.arange(1000) < 140
    work.write({"balance": rng.random(1000) + 9 * rich, "churned": ~rich})
    assert descriptions(work.run(2)) == [
        "churned (100% vs 86%), low balance",
        "no churned (0% vs 86%), very high balance",
    ]


def test_columns_that_say_the_same_are_named_once(work):
    rng, rich = np.random.default_rng(0), np.arange(1000) < 200
    spend, age = rng.random(1000) + 9 * rich, rng.normal(size=1000) + 2 * rich
    work.write({"spend": spend, "tax": spend / 5, "gross": spend * 1.2, "age": age})
    for description in descriptions(work.run(2)):
        first, second = (phrase.split()[-1] for phrase in description.split(", "))
        assert first in ("spend", "tax", "gross") and second == "age"


def test_high_and_low_agree_with_the_mean(work):
    rng, n = np.random.default_rng(0), 6000
    work.write({"orders": rng.lognormal(0, 2.5, n), "other": rng.normal(size=n)})
    found = work.run(12).summary["segments"]
    overall = sum(s["share"] * s["means"]["orders"] for s in found)
    for segment in found:
        is_above = segment["means"]["orders"] > overall
        assert ("low orders" if is_above else "high orders") not in segment["description"]
    assert any("median orders" in segment["description"] for segment in found)


@pytest.mark.parametrize(("n_features", "offset"), [(1, 0), (2, 1e9), (5, 0)])
def test_no_two_segments_get_the_same_words(work, n_features, offset):
    work.write(columns_of(blobs(4000, n_features, spread=3)[0] + offset))
    assert len(set(descriptions(work.run(60)))) == 60


@pytest.mark.parametrize(
    ("share", "shown"), [(0, "0%"), (0.001, "<1%"), (0.6347, "63%"), (0.999, ">99%"), (1, "100%")]
)
def test_only_none_and_all_are_shown_as_such(share, shown):
    assert percent(share) == shown
