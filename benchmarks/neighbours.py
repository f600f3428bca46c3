"""Trees over embeddings: along a graph, exact, and for near-duplicates.

Run as a module, it times one exact contender on a table, without imports or a first small call:

    python -m benchmarks.neighbours CONTENDER TABLE
"""

import json
import shutil
import sys
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from scipy.spatial.distance import squareform

from benchmarks.measure import python, warm
from benchmarks.tables import Embeddings

THRESHOLD = 0.05
_COPIED_SHARE = 0.1


@dataclass(frozen=True)
class NearDuplicates(Embeddings):
    """A tenth of the rows are changed copies, up to the threshold away from their originals.

    `truth` is the original's id. A few originals have many copies.
    """

    seed: int = 3

    def __str__(self):
        return f"{self._size()}, near-duplicates"

    def shards(self):
        rng = np.random.default_rng(self.seed)
        for table in super().shards():
            rows, ids = vectors_of(table).copy(), table["id"].to_numpy()
            copies, others = np.split(rng.permutation(len(ids)), [int(_COPIED_SHARE * len(ids))])
            originals = others[(len(others) * rng.random(len(copies)) ** 3).astype(int)]
            away = rng.standard_normal((len(copies), self.features), np.float32)
            away -= rows[originals] * (away * rows[originals]).sum(axis=1, keepdims=True)
            away /= np.linalg.norm(away, axis=1, keepdims=True)
            cosines = 1 - rng.uniform(0, 0.98 * THRESHOLD, (len(copies), 1))
            rows[copies] = cosines * rows[originals] + np.sqrt(1 - cosines**2) * away
            truth = ids.copy()
            truth[copies] = ids[originals]
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), self.features)
            yield pa.table({"id": ids, "embedding": vectors, "truth": truth})


def vectors_of(table):
    return table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def graph(bench):
    """Ward along ten neighbours of each embedding, beside faiss's HNSW and higra."""
    for workload in (Embeddings(100_000), Embeddings(1_000_000)):
        with bench.table(workload) as table:
            recalls = {}
            contenders = {"scalable_hc": partial(_ours_on_graph, table, recalls)}
            if workload.rows <= 100_000:
                contenders["faiss, higra"] = partial(_peer_on_graph, table, recalls)
            bench.compare("graph Ward", workload, contenders)
            _remark(", ".join(f"recall of {name}: {value}" for name, value in recalls.items()))


def wide_ward(bench):
    """Exact Ward on embeddings, beside a matrix product and fastcluster."""

    def timed(name, folder):
        process = python("-m", "benchmarks.neighbours", name, folder, is_peer=name != "scalable_hc")
        return process._replace(seconds=float(process.printed))

    with bench.table(workload := Embeddings(10_000)) as table:
        contenders = {name: partial(timed, name, table.folder) for name in EXACT_WARD}
        bench.compare("exact Ward", workload, contenders)


def duplicates(bench):
    """Single linkage at a cosine threshold, on a million embeddings with planted copies."""
    with bench.table(workload := NearDuplicates(1_000_000)) as table:
        store = table.output / "store"
        settings = ("features.columns=embedding", "tree.linkage=single", "tree.metric=cosine")
        options = [f"--set={setting}" for setting in (*settings, f"cut.height={THRESHOLD}")]

        def run():
            shutil.rmtree(store, ignore_errors=True)
            warm(table.folder)
            paths = ("--input", table.folder, "--output", store)
            return python("-m", "scalable_hc", "run", *paths, *options)

        bench.compare("threshold", workload, {"scalable_hc": run})
        segments = pq.read_table(store / "latest/labels")["segment"].to_numpy()
        found, unlinked = judged(pq.read_table(table.folder), segments)
        _remark(f"planted pairs found: {found:.4%}, segments that no chain links: {unlinked}")


def judged(table, segments):
    """Return the share of planted pairs that share a segment, and the segments wrongly joined."""
    rows, originals = vectors_of(table), table["truth"].to_numpy()
    is_copy = originals != np.arange(len(rows))
    shared = np.flatnonzero(np.bincount(segments)[segments] > 1)
    shared = shared[np.argsort(segments[shared])]
    n_unlinked = 0
    for members in np.split(shared, np.flatnonzero(np.diff(segments[shared])) + 1):
        own = rows[members].astype(np.float64)
        n_unlinked += sparse.csgraph.connected_components(own @ own.T > 1 - THRESHOLD)[0] > 1
    return np.mean(segments[is_copy] == segments[originals[is_copy]]), n_unlinked


def _ours_on_graph(table, recalls):
    measured = table.run("--set=micro.clusters=rows", "--set=tree.neighbors=10", "--json")
    recall = json.loads(measured.printed)["tree"]["recall"]
    recalls["scalable_hc"] = "exact" if recall is None else f"{recall:.3f}"
    return measured


def _peer_on_graph(table, recalls):
    measured = table.peer("hnsw")
    recalls["faiss"] = f"{float(measured.printed):.3f}"
    return measured


def _remark(text):
    print(f"| {text} | | | | | |", flush=True)


def _ours_exact(rows):
    import scalable_hc as shc

    return shc.linkage(rows, "ward")


def _product_and_fastcluster(rows):
    import fastcluster

    square, sq_lengths = rows @ rows.T, np.einsum("ij,ij->i", rows, rows)
    square *= -2
    square += sq_lengths
    square += sq_lengths[:, None]
    condensed = squareform(square, checks=False).clip(0)
    return fastcluster.linkage(np.sqrt(condensed, out=condensed), "ward", preserve_input=False)


EXACT_WARD = {"scalable_hc": _ours_exact, "product, fastcluster": _product_and_fastcluster}

if __name__ == "__main__":
    contender, vectors = EXACT_WARD[sys.argv[1]], vectors_of(pq.read_table(sys.argv[2]))
    contender(vectors[:2_500])
    began = time.perf_counter()
    contender(vectors)
    print(time.perf_counter() - began)
