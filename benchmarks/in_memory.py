"""One in-memory contender, in a process of its own: prints its seconds and its ARI.

    python -m benchmarks.in_memory CONTENDER ROWS FEATURES SPREAD

Imports and a first call on a few rows are not timed, for the product and its peers alike.
"""

import json
import sys
import time
from functools import partial

import numpy as np

from benchmarks.tables import K, Workload

NEIGHBORS = 10


def ours_linkage(rows, method="ward", **options):
    import scalable_hc as shc

    return lambda: shc.linkage(rows, method, **options)


def scipy_linkage(rows, method):
    from scipy.cluster.hierarchy import linkage

    return lambda: linkage(rows, method)


def fastcluster_linkage(rows, method):
    import fastcluster

    linear = method in ("ward", "centroid", "single")
    return lambda: (fastcluster.linkage_vector if linear else fastcluster.linkage)(rows, method)


def neighbor_graph(rows):
    from scipy import sparse, spatial

    found = spatial.cKDTree(rows).query(rows, NEIGHBORS + 1, workers=-1)[1][:, 1:].ravel()
    starts = np.repeat(np.arange(len(rows)), NEIGHBORS)
    graph = sparse.csr_matrix((np.ones(len(found)), (starts, found)), (len(rows),) * 2)
    return graph + graph.T


def scikit_learn_graph(rows):
    from sklearn.cluster import ward_tree

    return lambda: ward_tree(rows, connectivity=neighbor_graph(rows))


def higra_graph(rows):
    import higra
    from scipy import sparse

    def build():
        edges, graph = sparse.triu(neighbor_graph(rows)), higra.UndirectedGraph(len(rows))
        graph.add_edges(edges.row, edges.col)
        return higra.binary_partition_tree_ward_linkage(graph, rows)

    return build


def ours_estimator():
    import scalable_hc as shc

    estimator = shc.HierarchicalClustering(K)
    return estimator.fit_predict, estimator.predict


def ward_cut(centres):
    from scipy.cluster.hierarchy import fcluster, linkage

    return fcluster(linkage(centres, "ward"), K, "maxclust")


def scikit_learn_estimator():
    from sklearn.cluster import MiniBatchKMeans

    kmeans = MiniBatchKMeans(512, random_state=0)

    def fit(rows):
        # Each step draws from all rows, so the default batch takes minutes on large arrays.
        kmeans.set_params(batch_size=np.clip(len(rows) // 64, 1024, 65_536)).fit(rows)
        kmeans.segments = ward_cut(kmeans.cluster_centers_)
        return kmeans.segments[kmeans.labels_]

    return fit, lambda rows: kmeans.segments[kmeans.predict(rows)]


def faiss_estimator():
    import faiss

    fitted = {}

    def fit(rows):
        narrow = rows.astype(np.float32)
        kmeans = faiss.Kmeans(rows.shape[1], 512, niter=15, seed=0, min_points_per_centroid=1)
        kmeans.train(narrow)
        fitted.update(index=kmeans.index, segments=ward_cut(kmeans.centroids))
        return predict(narrow)

    def predict(rows):
        nearest = fitted["index"].search(rows.astype(np.float32, copy=False), 1)[1]
        return fitted["segments"][nearest.ravel()]

    return fit, predict


def fitting(estimator, rows):
    return partial(estimator()[0], rows)


def predicting(estimator, rows):
    fit, predict = estimator()
    fit(rows[:50_000])
    return partial(predict, rows)


LINKAGES = {"ours": ours_linkage, "scipy": scipy_linkage, "fastcluster": fastcluster_linkage}
ESTIMATORS = {
    "ours": ours_estimator,
    "scikit-learn": scikit_learn_estimator,
    "faiss": faiss_estimator,
}
CONTENDERS = {
    "graph/ours": partial(ours_linkage, n_neighbors=NEIGHBORS),
    "graph/scikit-learn": scikit_learn_graph,
    "graph/higra": higra_graph,
    **{
        f"{method}/{name}": partial(prepare, method=method)
        for name, prepare in LINKAGES.items()
        for method in ("ward", "average", "complete", "single", "centroid", "divisive")
    },
    **{f"fit/{name}": partial(fitting, estimator) for name, estimator in ESTIMATORS.items()},
    **{f"predict/{name}": partial(predicting, estimator) for name, estimator in ESTIMATORS.items()},
}


def main(contender, n_rows, n_features, spread):
    from sklearn.metrics import adjusted_rand_score

    rows, truth = Workload(int(n_rows), int(n_features), float(spread)).array()
    # Enough rows to load the kernels of large trees too.
    CONTENDERS[contender](rows[:3000].copy())()
    work = CONTENDERS[contender](rows)
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    labelled = contender.startswith(("fit/", "predict/"))
    print(
        json.dumps(
            [
                seconds,
                adjusted_rand_score(truth[-100_000:], result[-100_000:]) if labelled else None,
            ]
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
