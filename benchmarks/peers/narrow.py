"""The fastest script found for narrow rows: pyarrow, faiss and fastcluster.

It does less than the product: no weights in the tree, no profiles, no checks and no report.

    narrow.py run|predict TABLE OUTPUT MODEL
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CENTRES, SAMPLE_ROWS, BLOCK_ROWS, K = 512, 131_072, 16_384, 12


def feature_arrays(shard, features, also=()):
    table = pq.ParquetFile(shard, memory_map=True).read([*features, *also], use_threads=False)
    return table, [table[name].to_numpy() for name in features]


def fit(shards, features, pool):
    import fastcluster
    from scipy.cluster.hierarchy import fcluster

    def some_rows(numbered):
        arrays = feature_arrays(numbered[1], features)[1]
        count = min(len(arrays[0]), SAMPLE_ROWS // len(shards))
        rows = np.random.default_rng(numbered[0]).integers(len(arrays[0]), size=count)
        return np.stack([array[rows] for array in arrays], axis=1)

    sample = np.concatenate(list(pool.map(some_rows, enumerate(shards))))
    mean, deviation = np.nanmean(sample, axis=0), np.nanstd(sample, axis=0)
    kmeans = faiss.Kmeans(len(features), CENTRES, niter=15, seed=0, min_points_per_centroid=1)
    kmeans.train(np.nan_to_num((sample - mean) / deviation).astype(np.float32))
    segments = fcluster(fastcluster.linkage_vector(kmeans.centroids, "ward"), K, "maxclust")
    return {"mean": mean, "deviation": deviation, "centres": kmeans.centroids, "segments": segments}


def label(shards, features, pool, output, mean, deviation, centres, segments):
    index = faiss.IndexFlatL2(len(features))
    index.add(centres)

    def write_labels(shard):
        faiss.omp_set_num_threads(1)
        table, arrays = feature_arrays(shard, features, ["id"])
        has_nulls = any(column.null_count for column in table.columns)
        found = np.empty(len(table), np.int32)
        for start in range(0, len(table), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            block = np.array([array[rows] for array in arrays], np.float64)
            block -= mean[:, None]
            block /= deviation[:, None]
            block = block.T.astype(np.float32, order="C")
            if has_nulls:
                block[np.isnan(block)] = 0
            found[rows] = segments[index.search(block, 1)[1].ravel()]
        labels = pa.table({"id": table["id"], "segment": found})
        pq.write_table(labels, output / shard.name, use_dictionary=["segment"])

    output.mkdir(parents=True)
    list(pool.map(write_labels, shards))


def main(command, table, output, model_path):
    shards = sorted(Path(table).glob("*.parquet"))
    features = [name for name in pq.read_schema(shards[0]).names if name[0] == "x"]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if command == "run":
            np.savez(model_path, **(model := fit(shards, features, pool)))
        else:
            model = dict(np.load(model_path))
        label(shards, features, pool, Path(output), **model)


if __name__ == "__main__":
    main(*sys.argv[1:])
