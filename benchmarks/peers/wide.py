"""The fastest script found for wide rows and embeddings: SuperKMeans, then matrix products.

It does less than the product: no weights in the tree, no profiles, no checks and no report.

    wide.py TABLE OUTPUT K
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastcluster
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.cluster.hierarchy import fcluster
from superkmeans import SuperKMeans
from threadpoolctl import threadpool_limits

CENTRES, SAMPLE_ROWS, SAMPLED_SHARDS = 512, 32_768, 8
BATCH_ROWS, PRODUCT_ROWS = 8_192, 512


def read(shard, features):
    """Yield each batch's ids, and its rows as float32."""
    parquet = pq.ParquetFile(shard, memory_map=True)
    for batch in parquet.iter_batches(BATCH_ROWS, columns=["id", *features], use_threads=False):
        if features == ["embedding"]:
            rows = batch["embedding"].flatten().to_numpy().reshape(batch.num_rows, -1)
        else:
            rows = np.array([batch[name].to_numpy() for name in features], np.float32).T
        yield batch["id"], rows


def fit(shards, features, k, pool):
    """Return a matrix and a bias that score raw rows against the centres, and their segments."""
    sampled = shards[:: max(1, len(shards) // SAMPLED_SHARDS)]
    firsts = pool.map(lambda shard: next(read(shard, features))[1], sampled)
    sample = np.concatenate([rows[: SAMPLE_ROWS // len(sampled)] for rows in firsts])
    mean = sample.mean(axis=0)
    deviation = 1 if features == ["embedding"] else sample.std(axis=0)
    kmeans = SuperKMeans(CENTRES, len(mean), hierarchical=False, sampling_fraction=1.0)
    centres = kmeans.train(np.ascontiguousarray((sample - mean) / deviation))
    matrix = np.ascontiguousarray((centres / deviation).T)
    bias = -0.5 * np.einsum("ij,ij->i", centres, centres) - mean @ matrix
    segments = fcluster(fastcluster.linkage_vector(centres, "ward"), k, "maxclust")
    return matrix, bias, segments.astype(np.int32)


def main(table, output, k):
    shards = sorted(Path(table).glob("*.parquet"))
    names = pq.read_schema(shards[0]).names
    features = [name for name in names if name[0] == "x" or name == "embedding"]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    matrix, bias, segments = fit(shards, features, int(k), pool)

    def write_labels(shard):
        all_ids, found = [], []
        for ids, rows in read(shard, features):
            all_ids.append(ids)
            for start in range(0, len(rows), PRODUCT_ROWS):
                scores = rows[start : start + PRODUCT_ROWS] @ matrix
                found.append(np.add(scores, bias, out=scores).argmax(axis=1))
        labels = {"id": pa.chunked_array(all_ids), "segment": segments[np.concatenate(found)]}
        pq.write_table(pa.table(labels), Path(output) / shard.name, use_dictionary=["segment"])

    Path(output).mkdir(parents=True)
    with threadpool_limits(1):
        list(pool.map(write_labels, shards))


if __name__ == "__main__":
    main(*sys.argv[1:])
