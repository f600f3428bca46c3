"""The same rows from each source, beside plain Parquet.

As a program, it does one step in a process of its own: python -m benchmarks.sources STEP PATH...
"""

import json
import shutil
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.measure import python, warm

_K, _TRUTH = 12, "truth"
_LIBRARIES = {
    "delta": "import deltalake",
    "iceberg": "import pyiceberg.catalog, pyiceberg.io.pyarrow, pyiceberg.table",
}


def _shards(folder):
    import pyarrow.parquet as pq

    return map(pq.read_table, sorted(Path(folder).glob("*.parquet")))


def _database():
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False})


def write_delta(folder, target):
    from deltalake import WriterProperties, write_deltalake

    as_the_shards = WriterProperties(compression="SNAPPY")
    for shard in _shards(folder):
        write_deltalake(target, shard, mode="append", writer_properties=as_the_shards)


def write_iceberg(folder, target):
    from pyiceberg.catalog.memory import InMemoryCatalog

    catalog = InMemoryCatalog("benchmark", warehouse=target)
    catalog.create_namespace("benchmark")
    as_the_shards = {"write.parquet.compression-codec": "snappy"}
    schema = next(_shards(folder)).schema
    table = catalog.create_table("benchmark.rows", schema, target, properties=as_the_shards)
    for shard in _shards(folder):
        table.append(shard)


def write_csv(folder, target):
    Path(target).mkdir()
    _database().read_parquet(f"{folder}/*.parquet").write_csv(f"{target}/rows.csv")


def convert_csv(folder, target, sample_size):
    rows = _database().read_csv(f"{folder}/rows.csv", sample_size=int(sample_size))
    rows.write_parquet(target)


def run_in_python(folder, store, kind):
    """Print the seconds of one call, and the MB by which it raises the peak of a loaded process."""
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    import scalable_hc as shc

    loaders = {
        "Parquet": lambda: None,
        "pandas": lambda: pa.concat_tables(_shards(folder)).to_pandas(),
        "Polars": lambda: pl.read_parquet(f"{folder}/*.parquet"),
        "Arrow": lambda: pa.concat_tables(_shards(folder)),
    }
    settings = {"input.path": folder, "cut.k": _K, "features.exclude": _TRUTH}
    few_rows = pd.read_parquet(min(Path(folder).glob("*.parquet")))[:2000]
    shc.run(None, settings | {"output.path": f"{store}/warm-up"}, data=few_rows)
    frame = loaders[kind]()
    pa.default_memory_pool().release_unused()
    # Loading had a higher peak of its own, which Linux can be told to forget.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _peak_mb(), time.perf_counter()
    shc.run(None, settings | {"output.path": f"{store}/timed"}, data=frame)
    print(json.dumps([time.perf_counter() - start, _peak_mb() - before]))


def _peak_mb():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


_STEPS = {
    step.__name__: step
    for step in (write_delta, write_iceberg, write_csv, convert_csv, run_in_python)
}


def _step(name, *arguments):
    return python("-m", "benchmarks.sources", name, *arguments)


def _run(path, output):
    shutil.rmtree(output / "store", ignore_errors=True)
    for folder in {file.parent for file in path.rglob("*.parquet")}:
        warm(folder)
    job = ["--output", output / "store", "-k", _K, "--set", f"features.exclude={_TRUTH}"]
    return python("-m", "scalable_hc", "run", "--input", path, *job)


def _parquet_and_import(folder, output, statement):
    """The import is timed after the product's own, so that no module counts twice."""
    timed = f"import scalable_hc.commands.run, time\nt = time.perf_counter()\n{statement}\n"
    seconds = float(python("-c", timed + "print(time.perf_counter() - t)").printed)
    run = _run(folder, output)
    return run._replace(seconds=run.seconds + seconds)


def _conversion_and_parquet(csv, folder, output, sample_size):
    conversion = _step("convert_csv", csv, output / "converted.parquet", sample_size)
    run = _run(folder, output)
    return run._replace(
        seconds=conversion.seconds + run.seconds, peak_mb=max(conversion.peak_mb, run.peak_mb)
    )


def _in_python(folder, output, kind):
    shutil.rmtree(output / "store", ignore_errors=True)
    warm(folder)
    process = _step("run_in_python", folder, output / "store", kind)
    seconds, peak_mb = json.loads(process.printed)
    return process._replace(seconds=seconds, peak_mb=peak_mb)


def compare_sources(bench, workload):
    with bench.table(workload) as table:
        folder, output = table.folder, table.output
        output.mkdir(exist_ok=True)
        for name in ("delta", "iceberg", "csv"):
            copy = output / name
            _step(f"write_{name}", folder, copy)
            contenders = {"scalable_hc": partial(_run, copy, output)}
            if name == "csv":
                converted = partial(_conversion_and_parquet, copy, folder, output)
                contenders["DuckDB on first rows, then Parquet"] = partial(converted, 20_480)
                contenders["DuckDB on all rows, then Parquet"] = partial(converted, -1)
            else:
                imported = partial(_parquet_and_import, folder, output, _LIBRARIES[name])
                contenders["Parquet, and the import"] = imported
            bench.compare(name, workload, contenders)
            shutil.rmtree(copy)
        kinds = ("Parquet", "pandas", "Polars", "Arrow")
        contenders = {kind: partial(_in_python, folder, output, kind) for kind in kinds}
        bench.compare("a call, and its added memory", workload, contenders)


if __name__ == "__main__":
    _STEPS[sys.argv[1]](*sys.argv[2:])
