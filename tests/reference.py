"""Slow, obvious twins of the fast code, written from the definitions."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist


def squared_error(points, weights):
    return weights @ ((points - np.average(points, 0, weights)) ** 2).sum(axis=1)


def height(points, weights, a, b, linkage, metric):
    a, b = sorted(a), sorted(b)
    if linkage == "ward":
        errors = [squared_error(points[rows], weights[rows]) for rows in (a + b, a, b)]
        return np.sqrt(2 * max(0, errors[0] - errors[1] - errors[2]))
    if linkage == "centroid":
        means = [np.average(points[rows], 0, weights[rows]) for rows in (a, b)]
        return np.linalg.norm(means[0] - means[1])
    pairs = cdist(points[a], points[b], metric)
    if linkage == "average":
        return np.average(pairs, weights=np.outer(weights[a], weights[b]))
    return pairs.max() if linkage == "complete" else pairs.min()


def agglomerate(points, weights, linkage, metric="euclidean", adjacent=None):
    """Return each merge as (set of leaves, height), trying every pair at every step."""
    clusters, merges = [frozenset([leaf]) for leaf in range(len(points))], []
    while len(clusters) > 1:
        candidates = [
            (height(points, weights, a, b, linkage, metric), a, b)
            for a, b in combinations(clusters, 2)
            if adjacent is None or adjacent[np.ix_(list(a), list(b))].any()
        ]
        lowest, a, b = min(candidates, key=lambda candidate: candidate[0])
        clusters = [cluster for cluster in clusters if cluster not in (a, b)] + [a | b]
        merges.append((a | b, lowest))
    return merges


def merges_of(matrix):
    clusters = [frozenset([leaf]) for leaf in range(len(matrix) + 1)]
    for left, right, _, _ in matrix:
        clusters.append(clusters[int(left)] | clusters[int(right)])
    return list(zip(clusters[len(matrix) + 1 :], matrix[:, 2], strict=True))


def assert_same_merges(found, expected):
    assert [leaves for leaves, _ in found] == [leaves for leaves, _ in expected]
    np.testing.assert_allclose([h for _, h in found], [h for _, h in expected], 1e-6, 1e-9)


def error_of_cut(points, labels):
    groups = (points[labels == label] for label in np.unique(labels))
    return sum(squared_error(group, np.ones(len(group))) for group in groups)


def auto_scaled(values):
    """`scale: auto` on a clean column, as docs/features.md states it."""
    distinct = np.unique(values)
    if len(distinct) == 2:
        return (values == distinct[1]).astype(float)
    skew = np.mean((values - values.mean()) ** 3) / values.std() ** 3
    centred = values - np.median(values)
    if abs(skew) > 2 and len(distinct) > 10:
        centred = np.arcsinh(centred / np.median(np.abs(centred[centred != 0])))
    floor = np.sqrt(np.mean(centred[centred != 0] ** 2)) / 3
    return np.clip((centred - centred.mean()) / max(centred.std(), floor), -10, 10)
