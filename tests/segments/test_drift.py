import numpy as np
import pytest

RNG, N = np.random.default_rng(0), 20_000


def drift(work, before, now):
    work.write({"x": before})
    work.run(1, features_columns="x", micro_clusters=4)
    work.write({"x": now})
    return work.update(checks_drift=None, checks_row_change=None).summary["changes"]["drift"]["x"]


def test_equals_the_index_on_deciles(work):
    before, now = RNG.normal(size=N), RNG.normal(0.5, 1, N)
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


def test_two_small_samples_of_one_population_pass(work):
    assert drift(work, RNG.normal(size=80), RNG.normal(size=80)) < 0.25
