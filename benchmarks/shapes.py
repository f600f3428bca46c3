"""Shapes in noise: `linkage="auto"` beside genieclust and fast_hdbscan.

    pip install genieclust fast_hdbscan
    python -m benchmarks.shapes [--rows 1000000] [CONTENDER ...]

Imports and a first call on a few rows are not timed, for the product and its peers alike. The ARI
is over the shapes' own points.
"""

import argparse
import time

import numpy as np
from sklearn.metrics import adjusted_rand_score

NOISE = -1
_SHAPES_PER_LINE = 5


def _arc(along, turns):
    angle = 2 * np.pi * turns * along
    return np.column_stack([np.cos(angle), np.sin(angle)])


# Each is a pair of curves that no straight border parts. `along` runs from 0 to 1.
_PAIRS = [
    (lambda along: _arc(along, 1), lambda along: 0.45 * _arc(along, 1)),
    (
        lambda along: 0.7 * (_arc(along, 0.5) - [0.5, 0.2]),
        lambda along: -0.7 * (_arc(along, 0.5) - [0.5, 0.2]),
    ),
    (
        lambda along: np.column_stack([2 * along - 1, 0.5 * np.sin(6 * along) + 0.45]),
        lambda along: np.column_stack([2 * along - 1, 0.5 * np.sin(6 * along) - 0.45]),
    ),
]


def shapes_in_noise(n_rows, n_shapes=20, noise_share=0.1, seed=0):
    """Return rings, moons and waves of unequal size in uniform noise, and each row's shape."""
    rng = np.random.default_rng(seed)
    sizes = rng.uniform(1, 2, n_shapes)
    shares = np.append(noise_share, (1 - noise_share) * sizes / sizes.sum())
    truth = rng.choice(np.arange(NOISE, n_shapes), n_rows, p=shares)
    rows = rng.normal(0, 0.035, (n_rows, 2))
    for shape in range(n_shapes):
        pair, side = divmod(shape, 2)
        curve, is_own = _PAIRS[pair % len(_PAIRS)][side], truth == shape
        place = 3 * np.array(divmod(pair, _SHAPES_PER_LINE))
        rows[is_own] += curve(rng.random(is_own.sum())) + place
    is_noise = truth == NOISE
    rows[is_noise] = rng.uniform(rows.min(axis=0), rows.max(axis=0), (is_noise.sum(), 2))
    return rows, truth


def ari_on_shapes(truth, labels):
    return adjusted_rand_score(truth[truth != NOISE], labels[truth != NOISE])


def _ours(linkage, **options):
    def label(rows, k):
        from scalable_hc import HierarchicalClustering

        return HierarchicalClustering(k, linkage=linkage, **options).fit_predict(rows)

    return label


def _genieclust(rows, k):
    from genieclust import Genie

    return Genie(k).fit_predict(rows)


def _fast_hdbscan(rows, k):
    from fast_hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=len(rows) // (5 * k), min_samples=10).fit_predict(rows)


CONTENDERS = {
    "auto": _ours("auto"),
    "genie": _ours("genie"),
    "genie-on-rows": _ours("genie", n_micro_clusters=None),
    "ward": _ours("ward"),
    "genieclust": _genieclust,
    "fast_hdbscan": _fast_hdbscan,
}


def compare(names, n_rows, k=20):
    """Print a line of a Markdown table for each contender."""
    rows, truth = shapes_in_noise(n_rows, k)
    for name in names:
        CONTENDERS[name](rows[:10_000], k)
        start = time.perf_counter()
        labels = CONTENDERS[name](rows, k)
        seconds = time.perf_counter() - start
        print(f"| {name} | {seconds:.3g} | {ari_on_shapes(truth, labels):.4f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.shapes")
    parser.add_argument("contenders", nargs="*", help=f"any of: {', '.join(CONTENDERS)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| by | seconds | ARI |\n|---|--:|--:|")
    compare(options.contenders or CONTENDERS, options.rows)
