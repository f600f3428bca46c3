"""Generates a table, and runs the product and its peers on it."""

import json
import shutil
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import compare, on_more_cores, python, warm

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
        return compare(f"{what}, {self.sized(workload)}", contenders, self.repeats)

    def runs(self, workloads, peers=("narrow",), cache=warm, more_cores=()):
        for workload in workloads:
            with self.table(workload) as table:
                table.cache = cache
                contenders = {"scalable_hc": table.run, **{p: getattr(table, p) for p in peers}}
                medians = self.compare("run", workload, contenders)
            for cores, (name, measured) in product(more_cores, medians.items()):
                job = f"{measured.cpu_seconds:.3g} CPU seconds on {cores} cores, by arithmetic"
                print(f"| {job} | {name} | {on_more_cores(measured, cores):.3g} | | | |")

    def in_memory(self, task, workload, peers):
        sized = self.sized(workload)

        def timed(name):
            arguments = (f"{task}/{name}", sized.rows, sized.features, sized.spread)
            process = python("-m", "benchmarks.in_memory", *arguments, is_peer=name != "ours")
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
    cache: Callable = warm  # what is done to the table before each run

    def _timed(self, name, *arguments, labels="", keep=False, is_peer=False):
        """Run a contender that writes into the folder `name`, and score its labels."""
        if not keep:
            shutil.rmtree(self.output / name, ignore_errors=True)
        self.output.mkdir(exist_ok=True)
        self.cache(self.folder)
        measured = python(*arguments, is_peer=is_peer)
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
        settings = ("-k", self.k, "--set", "features.exclude=truth")
        return ("-m", "scalable_hc", command, *paths, *settings, *more)

    def on_store(self, command, *more):
        return python("-m", "scalable_hc", command, self.output / "store", *more)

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
        return self.on_store("cut", "-k", 4, "--no-publish")

    def narrow(self, command="run"):
        paths = (self.folder, self.output / "narrow", self.output / "narrow.npz")
        return self._timed("narrow", PEERS / "narrow.py", command, *paths, is_peer=True)

    def wide(self):
        return self.peer("wide")

    def peer(self, name):
        """Run a script that takes the table, an output folder and k."""
        arguments = (self.folder, self.output / name, self.k)
        return self._timed(name, PEERS / f"{name}.py", *arguments, is_peer=True)

    def recipe(self):
        paths = (self.folder, self.output / "recipe")
        return self._timed("recipe", PEERS / "recipe.py", *paths, is_peer=True)

    def recut(self):
        shutil.rmtree(self.output / "recut", ignore_errors=True)
        paths = (self.output / "store/latest/labels", self.output / "recut")
        return python(PEERS / "recut.py", *paths, is_peer=True)
