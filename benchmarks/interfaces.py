"""The same jobs as a command, as a call in a loaded process, and on the estimator.

As a program, it prints the seconds of the calls: python -m benchmarks.interfaces TABLE OUTPUT K
"""

import json
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import python, warm

_NEW_SHARE = 0.02
_ESTIMATOR_OPTIONS = {
    "run": {},
    "outliers": {"outliers": "auto"},
    "k: auto": {"n_clusters": "auto"},
}


def _runs(k):
    """Return the settings of each kind of run. The plain one is last, and stays in the store."""
    plain = {"cut.k": k, "features.exclude": "truth"}
    return {
        "scores": plain | {"output.scores": "true"},
        "outliers": plain | {"cut.outliers": "auto"},
        "k: auto": plain | {"cut.k": "auto"},
        "steering": {"cut.k": k, "features.outcome": "truth", "features.importance": "outcome"},
        "run": plain,
    }


def _first_shard(table):
    return pq.read_table(min(Path(table).glob("*.parquet")))


def _write_new_group(table, path):
    """Write rows of a kind that the table lacks, for an update to find."""
    n_rows = sum(pq.read_metadata(shard).num_rows for shard in Path(table).glob("*.parquet"))
    rows = _first_shard(table)
    alike = np.flatnonzero(pc.equal(rows["truth"], rows["truth"][0]))
    rows = rows.take(np.resize(alike, int(_NEW_SHARE * n_rows)))
    new = {"id": pa.array(n_rows + np.arange(len(rows))).cast(rows["id"].type)}
    if "embedding" in rows.column_names:
        vectors = -np.stack(rows["embedding"].to_numpy())
        new["embedding"] = pa.array(list(vectors), rows["embedding"].type)
    for name in {"x1", "x5", "x9"} & set(rows.column_names):
        new[name] = pc.add(rows[name], 200).cast(rows[name].type)
    pq.write_table(pa.table({name: new.get(name, rows[name]) for name in rows.column_names}), path)


def _commands(table, output, k):
    store, scalable_hc = output / "store", partial(python, "-m", "scalable_hc")
    found, on_store = {}, (store, "--input", table)
    for name, settings in _runs(k).items():
        shutil.rmtree(store, ignore_errors=True)
        options = [f"--set={key}={value}" for key, value in settings.items()]
        found[name] = scalable_hc("run", "--input", table, "--output", store, *options)
    found["profile"] = scalable_hc("profile", *on_store, "--columns", "truth")
    found["explain"] = scalable_hc("explain", *on_store, "--id", _first_shard(table)["id"][0])
    inputs = ("--input", table, "--input", output / "new.parquet")
    found["candidates"] = scalable_hc("update", *inputs, "--output", store, "--json")
    if not json.loads(found["candidates"].printed)["candidates"]:
        raise RuntimeError("The update found no candidate, so that work was not timed.")
    return {name: measured.seconds for name, measured in found.items()}


def _seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def _calls(table, output, k):
    import scalable_hc as shc

    store, found = output / "store", {}
    paths = {"input.path": str(table), "output.path": str(store)}
    for name, settings in _runs(k).items():
        shutil.rmtree(store, ignore_errors=True)
        found[name] = _seconds(shc.run, None, paths | settings)
    found["profile"] = _seconds(shc.profile, store, table, "truth")
    found["explain"] = _seconds(shc.explain, store, table, _first_shard(table)["id"][0].as_py())
    with_new = {"input.path": [str(table), str(output / "new.parquet")]}
    found["candidates"] = _seconds(shc.update, None, paths | with_new)
    return found


def _fits(table, k):
    import scalable_hc as shc

    columns = pq.read_table(table)
    if "embedding" in columns.column_names:
        rows = pc.list_flatten(columns["embedding"]).to_numpy().reshape(len(columns), -1)
        usual = {"n_clusters": k, "metric": "cosine"}
    else:
        rows = np.column_stack([columns[n].to_numpy() for n in columns.column_names if n[0] == "x"])
        rows = np.nan_to_num((rows - np.nanmean(rows, axis=0)) / np.nanstd(rows, axis=0))
        usual = {"n_clusters": k}
    fits = {n: shc.HierarchicalClustering(**usual | o).fit for n, o in _ESTIMATOR_OPTIONS.items()}
    fits["scores"] = lambda rows: shc.HierarchicalClustering(**usual).fit(rows).oddness_
    fits["outliers"](rows[:5_000])
    return {name: _seconds(fit, rows) for name, fit in fits.items()}


def compare_interfaces(bench, workload):
    with bench.table(workload) as table:
        folder, output = table.folder, table.output
        output.mkdir(exist_ok=True)
        _write_new_group(folder, output / "new.parquet")
        warm(folder)
        printed = python("-m", "benchmarks.interfaces", folder, output, table.k).printed
        by_interface = {"command": _commands(folder, output, table.k), **json.loads(printed)}
    for job in by_interface["command"]:
        for interface, seconds in by_interface.items():
            if job in seconds:
                print(
                    f"| {job}, {bench.sized(workload)} | {interface} | {seconds[job]:.3g} | | | |"
                )


if __name__ == "__main__":
    table, output, k = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    _calls(table, output, k)  # Imports and compiling are not timed.
    print(json.dumps({"Python": _calls(table, output, k), "estimator": _fits(table, k)}))
