"""What is compared with what."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import compare, python, warm
from benchmarks.neighbours import duplicates, graph, wide_ward
from benchmarks.sources import compare_sources
from benchmarks.tables import Embeddings, Workload

MILLION = 1_000_000
PEERS = Path(__file__).parent / "peers"


@dataclass
class Bench:
    data: Path
    scale: float
    repeats: int
    keep_tables: bool

    def sized(self, workload):
        rows = max(2000, int(workload.rows * self.scale))
        return replace(workload, rows=rows)

    @contextmanager
    def table(self, workload):
        table = Contest(self.sized(workload).written(self.data), self.data / "output", workload.k)
        try:
            yield table
        finally:
            shutil.rmtree(table.output, ignore_errors=True)
            if not self.keep_tables:
                shutil.rmtree(table.folder)

    def compare(self, what, workload, contenders):
        compare(f"{what}, {self.sized(workload)}", contenders, self.repeats)

    def runs(self, workloads, peers=("narrow",)):
        for workload in workloads:
            with self.table(workload) as table:
                contenders = {"scalable_hc": table.run, **{p: getattr(table, p) for p in peers}}
                self.compare("run", workload, contenders)

    def in_memory(self, task, workload, peers):
        sized = self.sized(workload)

        def timed(name):
            arguments = (f"{task}/{name}", sized.rows, sized.features, sized.spread)
            process = python("-m", "benchmarks.in_memory", *arguments)
            seconds, ari = json.loads(process.printed)
            return process._replace(seconds=seconds, ari=ari)

        contenders = {"scalable_hc": "ours", **{peer: peer for peer in peers}}
        self.compare(task, workload, {name: partial(timed, n) for name, n in contenders.items()})


@dataclass
class Contest:
    """The contenders on one table. `update`, `predict` and `cut` need a `run` before them."""

    folder: Path
    output: Path
    k: int

    def _timed(self, name, *arguments, labels="", keep=False):
        """Run a contender that writes into the folder `name`, and score its labels."""
        if not keep:
            shutil.rmtree(self.output / name, ignore_errors=True)
        self.output.mkdir(exist_ok=True)
        warm(self.folder)
        measured = python(*arguments)
        return measured._replace(ari=self._ari(self.output / name / labels))

    def _ari(self, labels):
        """Labels are in the table's order, so a million evenly spaced rows can be compared."""
        n_rows = sum(pq.read_metadata(path).num_rows for path in self.folder.glob("*.parquet"))
        step = max(1, n_rows // MILLION)

        def spaced(folder, column):
            picked, seen = [], 0
            for path in sorted(folder.glob("*.parquet")):
                values = pq.ParquetFile(path).read([column])[column].to_numpy()
                picked.append(values[-seen % step :: step].copy())
                seen += len(values)
            return np.concatenate(picked)

        return adjusted_rand_score(spaced(self.folder, "truth"), spaced(labels, "segment"))

    def job(self, command, *more):
        paths = ("--input", self.folder, "--output", self.output / "store")
        return (
            "-m",
            "scalable_hc",
            command,
            *paths,
            "-k",
            self.k,
            "--set",
            "features.exclude=truth",
            *more,
        )

    def run(self, *more):
        return self._timed("store", *self.job("run", *more), labels="latest/labels")

    def update(self):
        next(self.folder.glob("*.parquet")).touch()
        return self._timed("store", *self.job("update"), labels="latest/labels", keep=True)

    def predict(self):
        paths = (self.output / "store", "--input", self.folder, "--output", self.output / "new")
        return self._timed("new", "-m", "scalable_hc", "predict", *paths)

    def cut(self):
        warm(self.output / "store/latest/labels")
        return python("-m", "scalable_hc", "cut", self.output / "store", "-k", 4, "--no-publish")

    def narrow(self, command="run"):
        paths = (self.folder, self.output / "narrow", self.output / "narrow.npz")
        return self._timed("narrow", PEERS / "narrow.py", command, *paths)

    def wide(self):
        return self.peer("wide")

    def peer(self, name):
        """Run a script that takes the table, an output folder and k."""
        return self._timed(name, PEERS / f"{name}.py", self.folder, self.output / name, self.k)

    def recipe(self):
        return self._timed("recipe", PEERS / "recipe.py", self.folder, self.output / "recipe")

    def recut(self):
        shutil.rmtree(self.output / "recut", ignore_errors=True)
        return python(
            PEERS / "recut.py", self.output / "store/latest/labels", self.output / "recut"
        )


def headline(bench):
    """Large tables of each usual kind, against the fastest peer for their shape."""
    large = Workload(100 * MILLION)
    kinds = ({}, {"spread": 3}, {"ordered": True}, {"drifting": True})
    bench.runs(replace(large, **kind) for kind in kinds)
    bench.runs([Workload(20 * MILLION, realistic=True)])
    bench.runs([Workload(8 * MILLION, 96), Embeddings(4 * MILLION)], ("wide",))


def sizes(bench):
    """Smaller tables, also against the usual recipe."""
    bench.runs([Workload(10_000), Workload(MILLION)])
    bench.runs([Workload(10 * MILLION)], ("narrow", "recipe"))
    bench.runs([Workload(MILLION, 96), Embeddings(200_000)], ("wide",))


def shapes(bench):
    """Many shards, many columns and one huge row group, each at two sizes."""
    for times in (1, 10):
        bench.runs([Workload(500_000 * times, shard_rows=1000)])
        bench.runs([Workload(200_000, 100 * times, shard_rows=20_000)])
        bench.runs([Workload(2 * MILLION * times, realistic=True)])
        bench.runs([Workload(2 * MILLION * times, shard_rows=20 * MILLION)])


def commands(bench):
    """`update`, `predict` and `cut` beside their peers, and `run` on a cluster."""
    for rows in (10_000, MILLION, 20 * MILLION, 100 * MILLION):
        with bench.table(workload := Workload(rows)) as table:
            compare = partial(bench.compare, workload=workload)
            table.run()
            compare("update", contenders={"scalable_hc": table.update, "narrow": table.narrow})
            reusing = partial(table.narrow, "predict")
            compare("predict", contenders={"scalable_hc": table.predict, "narrow": reusing})
            compare("cut", contenders={"scalable_hc": table.cut, "pyarrow": table.recut})


def cluster(bench):
    """`run` on two threads, two processes and two single-threaded distributed workers."""
    with bench.table(workload := Workload(100 * MILLION)) as table, _two_workers() as address:
        schedulers = {"threads": "threads", "processes": "processes", "distributed": address}
        settings = ("--set", "engine.workers=2", "--set")
        runs = {
            n: partial(table.run, *settings, f"engine.scheduler={s}") for n, s in schedulers.items()
        }
        bench.compare("run", workload, runs)


def pieces(bench):
    """What the client of a cluster fetches, from the same rows in 2,000 and in 20,000 pieces."""
    for shard_rows in (2_000, 200):
        workload = Workload(4 * MILLION, shard_rows=shard_rows)
        with bench.table(workload) as table, _two_workers() as address:
            done = python("-m", "benchmarks.many_pieces", table.folder, table.output, address)
        found = json.loads(done.printed)
        fetched = ", ".join(
            f"{name} {size / 1e6:.1f} MB" for name, size in found["fetched"].items()
        )
        cells = f"{found['pieces']:,} pieces: {fetched} | client | {done.seconds:.3g}"
        print(f"| {cells} | | {done.peak_mb:.0f} | |", flush=True)


@contextmanager
def _two_workers():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny"]
    with ExitStack() as stack:
        for arguments in (["scheduler", "--port", str(port)], worker, worker):
            line = [sys.executable, "-m", "dask", *arguments, *local]
            process = stack.enter_context(subprocess.Popen(line, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address


def sources(bench):
    """Delta, Iceberg, CSV and frames, beside the same rows in plain Parquet."""
    for rows in (2 * MILLION, 20 * MILLION):
        compare_sources(bench, Workload(rows))


def trees(bench):
    """`shc.linkage`: exact trees and graphs, the neighbour search included."""
    # Overlapping segments give a connected graph, which is all that the peers handle well.
    bench.in_memory("graph", Workload(200_000, 4, spread=3), ("higra", "scikit-learn"))
    bench.in_memory("graph", Workload(MILLION, 4, spread=3), ())
    for workload in (Workload(100_000, 4), Workload(50_000), Workload(50_000, spread=3)):
        bench.in_memory("ward", workload, ("fastcluster",))


def linkages(bench):
    """Each linkage on 10,000 rows."""
    for workload in (Workload(10_000, 4), Workload(10_000, spread=3), Workload(10_000, 128, 3)):
        for method in ("ward", "average", "complete", "single", "centroid"):
            bench.in_memory(method, workload, ("scipy", "fastcluster"))
        bench.in_memory("divisive", workload, ())


def estimator(bench):
    """The estimator's `fit` and `predict` on arrays."""
    sizes = [(10_000, 16), (MILLION, 4), (5 * MILLION, 16), (5 * MILLION, 16, 3), (MILLION, 128)]
    for size, task in product(sizes, ("fit", "predict")):
        # scikit-learn is never the faster peer, and takes a minute on each large array.
        slow = ["scikit-learn"] * (task == "predict" or size[1:] == (16,))
        bench.in_memory(task, Workload(*size), ("faiss", *slow))


def startup(bench):
    """--help, a config error, and the first run after installing."""
    command = ("-m", "scalable_hc")
    compare("--help", {"scalable_hc": partial(python, *command, "--help")}, bench.repeats)
    wrong = partial(python, *command, "run", "--set", "cut.kk=3", exit_code=2)
    compare("a config error", {"scalable_hc": wrong}, bench.repeats)
    with bench.table(workload := Workload(10_000)) as table:

        def first_run():
            shutil.rmtree(table.output, ignore_errors=True)
            return python(
                *table.job("run"), variables={"NUMBA_CACHE_DIR": str(table.output / "cache")}
            )

        bench.compare("run", workload, {"scalable_hc": table.run, "first run": first_run})


SUITES = {
    suite.__name__: suite
    for suite in (
        headline,
        sizes,
        shapes,
        commands,
        cluster,
        pieces,
        sources,
        trees,
        linkages,
        graph,
        wide_ward,
        duplicates,
        estimator,
        startup,
    )
}
