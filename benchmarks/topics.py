"""How well the number of topics, and a new one, are found in a folder of public data.

    python -m benchmarks.topics FOLDER [k] [new] [quiet]

The folder is that of `benchmarks.quality`. Everything runs with default settings.
"""

import sys
import tempfile

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score, f1_score

import scalable_hc as shc
from benchmarks.quality import run_parts, segments
from benchmarks.tables import Embeddings

SUBSETS = {5: 24, 12: 12, 30: 6}  # by number of topics, how many are drawn
LEFT_OUT = 10
QUICK = {"cut.stability": False}
UNCHECKED = {"checks.kept": None, "checks.row_change": None, "checks.drift": None}


def topic_sets(data):
    """Yield each set's name, its table without the topics, and those."""
    for path in sorted(data.glob("embeddings/*.parquet")):
        table = pq.read_table(path)
        yield path.stem, table.drop_columns("label"), np.array(table["label"].to_pylist())
    table = next(Embeddings(10_000, 128).shards())
    yield "generated", table.drop_columns("truth"), table["truth"].to_numpy()


def run(scratch, table, k):
    return shc.run(QUICK | {"output.path": tempfile.mkdtemp(dir=scratch), "cut.k": k}, data=table)


def update(first, table):
    return shc.update(UNCHECKED | {"output.path": first.store.path}, data=table)


def ari_at(k, vectors, truth):
    """The estimator fits what `run` does on embeddings, without the time that describing takes."""
    estimator = shc.HierarchicalClustering(k, metric="cosine", random_state=0)
    return adjusted_rand_score(truth, estimator.fit_predict(vectors - vectors.mean(axis=0)))


def k(data, scratch):
    """ARI with no k, and how far that is behind the best k's on subsets of the topics."""
    rng = np.random.default_rng(0)
    for name, table, truth in topic_sets(data):
        found = run(scratch, table, "auto")
        print(
            name, f"k = {found.summary['k']}, ARI {adjusted_rand_score(truth, segments(found)):.3f}"
        )
        vectors = np.stack(table["embedding"].to_numpy())
        for size, count in SUBSETS.items():
            ks, gaps = np.unique(np.geomspace(0.75 * size, 1.8 * size, 7).round().astype(int)), []
            for _ in range(count):
                rows = np.isin(truth, rng.choice(np.unique(truth), size, replace=False))
                own, *given = (ari_at(n, vectors[rows], truth[rows]) for n in ["auto", *ks])
                gaps.append(max(own, *given) - own)
            print(f"  {size} topics: {np.mean(gaps):.3f} behind", flush=True)


def new(data, scratch):
    """F1 of the first candidate, once added, for a topic that the run did not have."""
    for name, table, truth in topic_sets(data):
        topics, scores = np.unique(truth), []
        for topic in np.random.default_rng(0).choice(topics, LEFT_OUT, replace=False):
            updated, score = (
                update(run(scratch, table.filter(truth != topic), len(topics)), table),
                0,
            )
            if updated.summary["candidates"]:
                added = shc.edit(updated.store.path, add=[0], data=table)
                score = f1_score(truth == topic, segments(added) == updated.summary["next_id"])
            scores.append(round(score, 2))
        print(name, f"mean {np.mean(scores):.3f}", scores, flush=True)


def quiet(data, scratch):
    """Candidates where a random half of the rows is the next week's, for three draws."""
    sets = [(name, table, len(set(truth))) for name, table, truth in topic_sets(data)]
    paths = [p for p in sorted(data.glob("tables/*.parquet")) if p.stem != "online_retail"]
    for name, table, k in [*sets, *((path.stem, pq.read_table(path), 6) for path in paths)]:
        halves = (np.random.default_rng(seed).random(len(table)) < 0.5 for seed in range(3))
        runs = (update(run(scratch, table.filter(old), k), table.filter(~old)) for old in halves)
        print(name, [len(found.summary["candidates"]) for found in runs], flush=True)


PARTS = {part.__name__: part for part in (k, new, quiet)}


if __name__ == "__main__":
    run_parts(PARTS, *sys.argv[1:])
