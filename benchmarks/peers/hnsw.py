"""Ward along a graph of neighbours, by faiss's HNSW and higra. Prints its recall.

python hnsw.py TABLE OUTPUT K
"""

import sys
from pathlib import Path

import faiss
import higra
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

NEIGHBORS, LINKS, CHECKED_ROWS = 10, 16, 200


def main(folder, output, k):
    table = pq.read_table(folder, columns=["id", "embedding"])
    rows = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    index = faiss.IndexHNSWFlat(rows.shape[1], LINKS)
    index.hnsw.efSearch = 64  # The default of 16 stays well under a recall of 0.95.
    index.add(rows)
    found = index.search(rows, NEIGHBORS + 1)[1]
    truth = faiss.knn(rows[:CHECKED_ROWS], rows, NEIGHBORS + 1)[1]
    print(np.mean([np.isin(true[1:], own) for true, own in zip(truth, found, strict=False)]))

    starts = np.arange(len(rows)).repeat(NEIGHBORS + 1)
    links = sparse.coo_array((np.ones(found.size), (starts, found.ravel())), (len(rows),) * 2)
    edges, graph = sparse.triu(links + links.T, 1), higra.UndirectedGraph(len(rows))
    graph.add_edges(edges.row, edges.col)
    # higra needs a connected graph.
    roots = np.unique(sparse.csgraph.connected_components(edges)[1], return_index=True)[1]
    graph.add_edges(roots[:-1], roots[1:])
    tree, heights = higra.binary_partition_tree_ward_linkage(graph, rows)
    labels = higra.labelisation_horizontal_cut_from_num_regions(tree, heights, k)
    output.mkdir()
    pq.write_table(pa.table({"id": table["id"], "segment": labels}), output / "labels.parquet")


main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
