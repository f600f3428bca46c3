"""Small real tables and stores for tests, and the command as users call it."""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import scalable_hc as shc
from scalable_hc import files

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "scalable_hc"]


class Workspace:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.table, self.store = self.folder / "table", self.folder / "store"
        self.usual = {}  # settings of every run, unless it is given others

    def write(self, columns, name="part-0.parquet", **options):
        path = self.table / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, **options)
        return path

    def shard(self, columns, n_shards, **options):
        """Replace the table by these rows, split evenly."""
        for old in self.table.glob("*.parquet"):
            old.unlink()
        table = pa.table(columns)
        ends = np.linspace(0, len(table), n_shards + 1).astype(int)
        for n in range(n_shards):
            self.write(table.slice(ends[n], ends[n + 1] - ends[n]), f"part-{n}.parquet", **options)

    def overrides(self, k, settings):
        """`tree_linkage="single"` stands for the key tree.linkage."""
        dotted = {key.replace("_", ".", 1): value for key, value in settings.items()}
        paths = {"input.path": self.table, "output.path": self.store}
        return self.usual | paths | ({} if k is None else {"cut.k": k}) | dotted

    def run(self, k=None, publish=True, progress=None, **settings):
        return shc.run(None, self.overrides(k, settings), publish=publish, progress=progress)

    def update(self, k=None, publish=True, **settings):
        return shc.update(None, self.overrides(k, settings), publish=publish)

    def fresh(self, k=None, **settings):
        """Run into a store of its own, so that no id is inherited."""
        return self.run(k, output_path=tempfile.mkdtemp(dir=self.folder), **settings)

    def cluster(self, values, k=None, **settings):
        """Cluster plain numbers or rows of them, unscaled."""
        rows = np.array(values).reshape(len(values), -1)
        self.shard({f"x{n}": column for n, column in enumerate(rows.T)}, 1)
        columns = [f"x{n}" for n in range(rows.shape[1])]
        return self.run(k, features_scale="none", features_columns=columns, **settings)

    def command(self, *arguments, **options):
        line = [*COMMAND, *map(str, arguments)]
        return subprocess.run(line, cwd=self.folder, capture_output=True, text=True, **options)

    def snapshot(self, folder=None):
        paths = (folder or self.store).rglob("*")
        return {path: path.is_file() and path.read_bytes() for path in paths}


@contextmanager
def new_workspace():
    with tempfile.TemporaryDirectory() as folder:
        yield Workspace(folder)


def labels(result):
    return pq.read_table(result.labels_path)


def read_anywhere(folder):
    """Return the Parquet files in a folder, local or in an object store, as one table."""
    filesystem, name = files.locate(folder)
    return pq.read_table(name, filesystem=filesystem)


def segments(result, column="segment"):
    return labels(result)[column].to_numpy()


def column_of(run, name):
    return next(column for column in run.summary["columns"] if column["name"] == name)


def canonical(labelling):
    """Number groups as they first appear, so that partitions compare whatever their names."""
    _, firsts, groups = np.unique(labelling, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups].tolist()


def blobs(n_rows, n_features=3, k=4, seed=0, spread=1.0):
    """Return rows around `k` centres that do not depend on `seed`, and each row's centre."""
    centres = np.random.default_rng(k).normal(0, 12, (k, n_features))
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n_rows)
    return centres[truth] + rng.normal(0, spread, (n_rows, n_features)), truth


def columns_of(rows, with_id=True):
    ids = {"id": np.arange(len(rows))} if with_id else {}
    return ids | {f"x{n}": column for n, column in enumerate(rows.T)}


def customers(n_rows=3000, seed=0, **options):
    return columns_of(blobs(n_rows, seed=seed, **options)[0])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(*line, port=None, program=sys.executable):
    """Keep a process running, once it listens on its loopback port."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, *map(str, line)], **quiet) as process:
        try:
            deadline = time.monotonic() + 60
            while port:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert time.monotonic() < deadline, f"{line} did not start"
                time.sleep(0.1)
            yield process
        finally:
            process.kill()
