"""Made-up vectors, and their neighbours by SciPy."""

import numpy as np
from scipy.spatial.distance import cdist


def embeddings(n_rows, n_features, seed=0, n_topics=12):
    """Return float32 unit rows in topics, whose variance falls off over the directions."""
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]
    topics = rng.normal(size=(n_topics, n_features))[rng.integers(n_topics, size=n_rows)]
    rows = (topics + rng.normal(size=topics.shape)) / (3 + np.arange(n_features)) @ turn
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def with_near_duplicates(rows, n_copies, seed=0):
    """Return shuffled unit rows, of which `n_copies` are slightly changed copies of others."""
    rng = np.random.default_rng(seed)
    copies = rows[rng.integers(len(rows) // 4, size=n_copies)]
    sizes = rng.uniform(0, 0.15, (n_copies, 1)) / np.sqrt(rows.shape[1])
    rows = rng.permutation(np.vstack([rows, copies + sizes * rng.normal(size=copies.shape)]))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def sq_error(rows, labels):
    return sum(rows[labels == one].var(axis=0).sum() * np.sum(labels == one) for one in set(labels))


def sq_distances_to_others(points):
    square = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(square, np.inf)
    return square
