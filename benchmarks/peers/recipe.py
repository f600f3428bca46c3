"""The usual recipe: a Dask DataFrame, MiniBatchKMeans shard by shard, Ward on bare centroids.

recipe.py TABLE OUTPUT
"""

import sys

import dask
import dask.dataframe
import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import MiniBatchKMeans

CENTRES, BATCH_ROWS, K = 512, 16_384, 12


def main(table, output):
    frame = dask.dataframe.read_parquet(table)
    features = frame[[name for name in frame.columns if name[0] == "x"]]
    mean, deviation = dask.compute(features.mean(), features.std())

    def standardise(part):
        values = (part[mean.index].to_numpy() - mean.to_numpy()) / deviation.to_numpy()
        return values.astype(np.float32)

    kmeans = MiniBatchKMeans(CENTRES, compute_labels=False, random_state=0)
    for delayed in features.to_delayed():
        rows = standardise(delayed.compute())
        for batch in np.array_split(rows, -(-len(rows) // BATCH_ROWS)):
            kmeans.partial_fit(batch)
    tree = hierarchy.linkage(kmeans.cluster_centers_, "ward")
    segments = hierarchy.fcluster(tree, K, "maxclust")

    def label(part):
        return part[["id"]].assign(segment=segments[kmeans.predict(standardise(part))])

    labels = frame.map_partitions(label, meta={"id": "int64", "segment": "int32"})
    labels.to_parquet(output, write_index=False, name_function="part-{:05}.parquet".format)


if __name__ == "__main__":
    main(*sys.argv[1:])
