import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("no_stability")

RNG, N = np.random.default_rng(0), 20_000


def drift(work, before, now):
    work.write({"x": before})
    work.run(1, features_columns="x", micro_clusters=4)
    work.write({"x": now})
    return work.update(checks_drift=None, checks_row_change=None).summary["changes"]["drift"]["x"]


def test_equals_the_index_on_deciles(work):
    before, now = np.random.default_rng(0).normal([[0], [0.5]], 1, (2, N))
    edges = [-np.inf, *np.quantile(before, np.arange(1, 10) / 10), np.inf]
    shares = np.histogram(now, edges)[0] / N
    assert drift(work, before, now) == pytest.approx(
        (shares - 0.1) @ np.log(shares / 0.1), abs=3e-3
    )


def mostly_zero(share, scale=1):
    return np.where(RNG.random(N) < share, scale * RNG.lognormal(size=N), 0)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (mostly_zero(0.08), mostly_zero(0.4)),
        (mostly_zero(0.08), mostly_zero(0.08, 100)),
        (mostly_zero(0.08), np.full(N, np.nan)),
        (RNG.choice(["a", "b"], N), RNG.choice(["A", "b"], N)),
        (RNG.normal(size=(N, 3)).tolist(), RNG.normal(1, size=(N, 3)).tolist()),
    ],
)
def test_sees_a_change(work, before, now):
    assert drift(work, before, now) > 0.25


@pytest.mark.parametrize("seed", range(10))
def test_small_tables_pass_by_chance_but_not_in_other_units(work, seed):
    before, now = np.random.default_rng(seed).lognormal(size=(2, 80))
    assert drift(work, before, now) < 0.25 < drift(work, before, 100 * now)
