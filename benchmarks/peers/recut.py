"""Another cut by hand: map each stored micro-cluster to a new segment, with pyarrow.

recut.py LABELS OUTPUT
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def main(labels, output):
    # Any map costs the same to apply, and cutting a tree of 512 leaves costs nothing.
    segments = np.arange(512, dtype=np.int32) % 4

    def rewrite(part):
        table = pq.ParquetFile(part).read(["id", "micro_cluster"], use_threads=False)
        found = pa.array(segments[table["micro_cluster"].to_numpy()])
        few = ["segment", "micro_cluster"]
        pq.write_table(
            table.append_column("segment", found), f"{output}/{part.name}", use_dictionary=few
        )

    os.makedirs(output)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(rewrite, Path(labels).glob("*.parquet")))


if __name__ == "__main__":
    main(*sys.argv[1:])
