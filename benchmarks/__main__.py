"""Generates tables, runs the product and its peers in turn, and prints a Markdown table."""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks.contest import Bench
from benchmarks.suites import SUITES
from benchmarks.tables import Workload

LIBRARIES = ("numpy", "numba", "pyarrow", "scipy", "scikit-learn")


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:10} {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", default=["headline"], help="see below, or: all")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the rows of each table")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--keep-tables", action="store_true", help="they take up to 14 GB each")
    options = parser.parse_args()
    names = list(SUITES) if options.suites == ["all"] else options.suites
    if unknown := set(names) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    bench = Bench(options.data.absolute(), options.scale, options.repeats, options.keep_tables)
    with bench.table(Workload(20_000, realistic=True, seed=2)) as table:
        table.run()  # Compiling is timed on its own, by `startup`.
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in LIBRARIES))
    for name in names:
        print(f"\n{name}\n\n| job | by | seconds | its time / ours | peak MB | ARI |")
        print("|---|---|--:|--:|--:|--:|", flush=True)
        SUITES[name](bench)


main()
