import numpy as np
import pyarrow as pa
import pytest

from scalable_hc.passes.alike import are_alike

N, RNG = 5000, np.random.default_rng(0)
SAME = {
    "number": lambda: RNG.lognormal(size=N),
    "text": lambda: RNG.choice(["a", "b"], N),
    "vector": lambda: RNG.normal(size=(N, 4)).tolist(),
}


def verdict(kind, *pieces):
    rows = pa.table({"x": pa.chunked_array([pa.array(piece) for piece in pieces])})
    return are_alike(rows, [N] * len(pieces), {"x": kind})


@pytest.mark.parametrize("kind", SAME)
def test_pieces_of_one_population_are_alike(kind):
    assert verdict(kind, *(SAME[kind]() for _ in range(4)))


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        ("number", RNG.lognormal(0.2, size=N)),
        ("number", RNG.lognormal(0, 2, size=N)),
        ("number", np.where(RNG.random(N) < 0.3, np.nan, RNG.lognormal(size=N))),
        ("text", RNG.choice(["a", "b", "c"], N)),
        ("vector", RNG.normal([0, 0, 0.3, 0], size=(N, 4)).tolist()),
    ],
)
def test_one_odd_piece_shows(kind, odd):
    assert not verdict(kind, SAME[kind](), SAME[kind](), SAME[kind](), odd)
