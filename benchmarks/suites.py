"""What is compared with what."""

import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product

from benchmarks.contest import MILLION
from benchmarks.interfaces import compare_interfaces
from benchmarks.measure import compare, cool, python
from benchmarks.neighbours import duplicates, graph, wide_ward
from benchmarks.sources import compare_sources
from benchmarks.tables import Embeddings, Workload


def headline(bench):
    """Large tables of each usual kind, against the fastest peer for their shape."""
    runs = partial(bench.runs, more_cores=(16, 64))
    runs([Workload(100 * MILLION), Workload(60 * MILLION, ordered=True)])
    runs([Workload(40 * MILLION, 11, spread=3), Workload(20 * MILLION, realistic=True)])
    runs([Workload(8 * MILLION, 96), Embeddings(4 * MILLION)], ("wide",))


def cold(bench):
    """A table that is on the disk, and not in the page cache."""
    bench.runs([Workload(20 * MILLION)], cache=cool)


def sizes(bench):
    """Smaller tables, also against the usual recipe."""
    bench.runs([Workload(10_000), Workload(MILLION)])
    bench.runs([Workload(10 * MILLION)], ("narrow", "recipe"))
    bench.runs([Workload(MILLION, 96), Embeddings(200_000)], ("wide",))


def awkward(bench):
    """Drift, many shards, many columns and one huge row group, each at two sizes."""
    for times in (1, 10):
        bench.runs([Workload(10 * MILLION * times, drifting=True)])
        bench.runs([Workload(500_000 * times, shard_rows=1000)])
        bench.runs([Workload(200_000, 100 * times, shard_rows=20_000)])
        bench.runs([Workload(2 * MILLION * times, realistic=True)])
        bench.runs([Workload(2 * MILLION * times, shard_rows=20 * MILLION)])


def commands(bench):
    """`update`, `predict` and `cut`, beside their peers."""
    for rows in (10_000, 20 * MILLION):
        with bench.table(workload := Workload(rows)) as table:
            compare = partial(bench.compare, workload=workload)
            table.run()
            compare("update", contenders={"scalable_hc": table.update, "narrow": table.narrow})
            reusing = partial(table.narrow, "predict")
            compare("predict", contenders={"scalable_hc": table.predict, "narrow": reusing})
            compare("cut", contenders={"scalable_hc": table.cut, "pyarrow": table.recut})


def options(bench):
    """The other commands, and the options that cost time, beside a plain `run`."""
    for rows in (10_000, 20 * MILLION):
        with bench.table(workload := Workload(rows, spread=3)) as table:
            moves = ("--output", table.output / "moves", "--set", "output.replace=true")
            contenders = {
                "run": table.run,
                "edit": partial(table.on_store, "edit", "--merge", "1,2", "--split", "0"),
                "moves": partial(table.on_store, "moves", *moves),
                "history": partial(table.on_store, "history", "--id", "1234"),
                "sql": partial(table.on_store, "sql", "--table", "customers"),
                "scores": partial(table.run, "--set", "output.scores=true"),
                "outliers": partial(table.run, "--set", "cut.outliers=auto"),
                "k: auto": partial(table.run, "-k", "auto"),
                "k: 1000": partial(table.run, "-k", 1000),
                "min_share": partial(table.run, "--set", "cut.min_share=0.06"),
                "refine: false": partial(table.run, "--set", "cut.refine=false"),
                "linkage: auto": partial(table.run, "--set", "tree.linkage=auto"),
            }
            bench.compare("options", workload, contenders)


def interfaces(bench):
    """Scores, outliers, steering, candidates, `profile` and `explain`, by each way to call them."""
    for rows in (10_000, 5 * MILLION):
        compare_interfaces(bench, Workload(rows, 24, spread=2, realistic=True, seed=7))
        compare_interfaces(bench, Embeddings(max(10_000, rows // 25), 768, k=30, seed=7))


def profile(bench):
    """`profile` of two columns of the largest table, beside its `run`."""
    with bench.table(workload := Workload(100 * MILLION)) as table:
        joined = partial(table.on_store, "profile", "--input", table.folder, "--columns", "x0,x1")
        bench.compare("profile", workload, {"run": table.run, "profile": joined})


def cluster(bench):
    """`run` on two threads, two processes and two single-threaded distributed workers."""
    with bench.table(workload := Workload(20 * MILLION)) as table, _two_workers() as address:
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
    bench.in_memory("graph", Workload(200_000, 4, spread=3), ("higra",))
    for workload in (Workload(50_000, 4), Workload(50_000, spread=3)):
        bench.in_memory("ward", workload, ("fastcluster",))


def linkages(bench):
    """Each linkage on 10,000 rows."""
    for workload in (Workload(10_000, 4), Workload(10_000, spread=3), Workload(10_000, 128, 3)):
        for method in ("ward", "average", "complete", "single", "centroid"):
            bench.in_memory(method, workload, ("scipy", "fastcluster"))
        bench.in_memory("divisive", workload, ())


def estimator(bench):
    """The estimator's `fit` and `predict` on arrays."""
    sizes = [(10_000, 16), (5 * MILLION, 16), (MILLION, 128)]
    for size, task in product(sizes, ("fit", "predict")):
        # scikit-learn is never the faster peer, and takes a minute on each large array.
        is_quick = task == "predict" or size[0] < MILLION
        peers = ("faiss", "scikit-learn") if is_quick else ("faiss",)
        bench.in_memory(task, Workload(*size), peers)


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
        cold,
        sizes,
        awkward,
        commands,
        options,
        interfaces,
        profile,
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
