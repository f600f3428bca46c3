"""The quality figures of docs/performance.md, from a folder of public data.

    python -m benchmarks.quality FOLDER [tables] [weekly] [labelled] [embeddings] [generated]
                                        [oddness] [noise]

The page says which files the folder holds. Everything runs with default settings.
"""

import datetime
import logging
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.cluster.hierarchy import fcluster
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin, roc_auc_score

import scalable_hc as shc
from benchmarks.shapes import NOISE, shapes_in_noise
from benchmarks.tables import Workload
from jobs.weekly import write_customers

WEEKS = 15


def run(scratch, table, k, seed=0, **settings):
    store = tempfile.mkdtemp(dir=scratch)
    base = {"input.path": table, "output.path": store, "cut.k": k, "cut.stability": False}
    return shc.run(None, base | {"seed": seed} | settings)


def segments(result):
    return pq.read_table(result.labels_path)["segment"].to_numpy()


def means_of(rows, groups):
    positions = np.unique(groups, return_inverse=True)[1]
    return pd.DataFrame(rows).groupby(positions).mean().to_numpy(), positions


def sq_error(rows, groups):
    means, positions = means_of(rows, groups)
    return ((rows - means[positions]) ** 2).sum()


def share_nearer_another_mean(rows, groups):
    means, positions = means_of(rows, groups)
    return np.mean(pairwise_distances_argmin(rows, means) != positions)


def segments_of_shuffled_shards(scratch, table, k):
    order = np.random.default_rng(k).permutation(table.num_rows)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for n, part in enumerate(np.array_split(order, 7)):
        pq.write_table(table.take(part), folder / f"part-{n}.parquet")
    return segments(run(scratch, folder, k))[np.argsort(order)]


def figures_of_table(scratch, path):
    table, ward = pq.read_table(path), None
    for k in (6, 12):
        runs = [run(scratch, path, k, seed) for seed in range(3)]
        rows = runs[0].model.encoder.encode(table).block.T
        ward = shc.linkage(rows, "ward") if ward is None else ward
        found = [segments(result) for result in runs]
        shuffled = segments_of_shuffled_shards(scratch, table, k)
        errors = [sq_error(rows, groups) for groups in found]
        figures = {
            "table": path.stem,
            "k": k,
            "ARI, seeds": np.mean([adjusted_rand_score(*two) for two in combinations(found, 2)]),
            "ARI, shuffled": adjusted_rand_score(found[0], shuffled),
            "error / Ward's": np.mean(errors) / sq_error(rows, fcluster(ward, k, "maxclust")),
            "nearer another": np.mean([share_nearer_another_mean(rows, g) for g in found]),
        }
        for name, other_k in (("k/2 / plain", k // 2), ("2k / plain", 2 * k)):
            cuts = [shc.cut(result.store.path, other_k) for result in runs]
            plain = [run(scratch, path, other_k, s, **{"cut.refine": False}) for s in range(3)]
            cut_error, plain_error = (
                sum(sq_error(rows, segments(r)) for r in results) for results in (cuts, plain)
            )
            figures[name] = cut_error / plain_error
        yield figures


def tables(data, scratch):
    """Agreement between seeds and copies, squared errors, and `k: auto`."""
    paths = [p for p in sorted(data.glob("tables/*.parquet")) if p.stem != "online_retail"]
    found = pd.DataFrame(row for path in paths for row in figures_of_table(scratch, path))
    print(found.round(3).to_string(index=False))
    print("mean:", found.drop(columns=["table", "k"]).mean().round(3).to_dict())
    for path in paths:
        print(path.stem, "k: auto", [run(scratch, path, "auto", s).summary["k"] for s in range(5)])


def weekly(data, scratch):
    """Who keeps their segment, and who enters the best one by doing nothing."""
    orders = Path(scratch) / "orders.parquet"
    duckdb.read_parquet(str(data / "tables/online_retail.parquet")).select(
        "CustomerID AS customer_id, InvoiceNo AS order_id, "
        "InvoiceDate::TIMESTAMP AS ordered_at, Quantity * UnitPrice AS amount"
    ).write_parquet(str(orders))
    days = [datetime.date(2011, 12, 9) - datetime.timedelta(7 * n) for n in range(WEEKS, -1, -1)]
    weeks = [Path(scratch) / f"{day}.parquet" for day in days]
    for day, path in zip(days, weeks, strict=True):
        write_customers(str(orders), day, path)
    for finer_k in (None, 10):
        pairs = pd.concat(
            pair for seed in range(4) for pair in _weeks(scratch, weeks, seed, finer_k)
        )
        entries = pairs[(pairs.segment == pairs.best) & (pairs.segment_before != pairs.best)]
        idle = (entries.orders == entries.orders_before) & (entries.spend == entries.spend_before)
        kept = (pairs.segment == pairs.segment_before).mean()
        print(f"k={finer_k or 6}: {idle.sum()} of {len(idle)} entries idle, {kept:.2%} kept")


def _weeks(scratch, weeks, seed, finer_k):
    """Yield each week's customers beside the week before. A held week raises."""
    features = {"input.id": "customer_id", "features.columns": ["recency_days", "orders", "spend"]}
    result = run(scratch, weeks[0], 6, seed, **features)
    store = result.store.path
    if finer_k:
        shc.cut(store, finer_k)
        result, weeks = shc.update(None, {"input.path": weeks[1], "output.path": store}), weeks[1:]
    before = pd.read_parquet(weeks[0]).merge(pd.read_parquet(result.labels_path))
    for week in weeks[1:]:
        result = shc.update(None, {"input.path": week, "output.path": store})
        now = pd.read_parquet(week).merge(pd.read_parquet(result.labels_path))
        best = now.spend.astype(float).groupby(now.segment).mean().idxmax()
        yield now.merge(before, on="customer_id", suffixes=("", "_before")).assign(best=best)
        before = now


def labelled(data, scratch):
    """ARI against published labels, at their k. Label 0 is noise, which is not scored."""
    scores = {"ward": [], "genie": [], "auto": []}
    for path in sorted(data.glob("labelled/*.parquet")):
        frame = pd.read_parquet(path)
        truth = frame.pop("label").to_numpy()
        for linkage, found in scores.items():
            estimator = shc.HierarchicalClustering(truth.max(), linkage=linkage)
            groups = estimator.fit_predict(frame.to_numpy())
            found.append(adjusted_rand_score(truth[truth > 0], groups[truth > 0]))
    print({linkage: round(float(np.mean(found)), 3) for linkage, found in scores.items()})


def embeddings(data, scratch):
    """ARI against published topics, for three seeds."""
    for path in sorted(data.glob("embeddings/*.parquet")):
        truth = pq.read_table(path)["label"].to_pylist()
        found = [segments(run(scratch, path, len(set(truth)), seed)) for seed in range(3)]
        print(path.stem, [round(adjusted_rand_score(truth, groups), 3) for groups in found])


def generated(data, scratch):
    """ARI against the generator's segments as they overlap more, settled and plain."""
    for spread in range(1, 6):
        scores = {True: [], False: []}
        for seed in range(4):
            folder = Workload(200_000, spread=spread, seed=seed).written(scratch)
            truth = pq.read_table(folder, columns=["truth"])["truth"].to_numpy()
            for refine, found in scores.items():
                settings = {"features.exclude": "truth", "cut.refine": refine}
                found.append(
                    adjusted_rand_score(truth, segments(run(scratch, folder, 12, **settings)))
                )
        settled, plain = map(np.mean, scores.values())
        print(f"spread {spread}: settled {settled:.3f}, plain {plain:.3f}")


def oddness(data, scratch):
    """AUROC of the labels' oddness against published outliers."""
    found = {}
    for path in sorted(data.glob("outliers/*.parquet")):
        result = run(scratch, path, "auto", **{"features.exclude": "label", "output.scores": True})
        values = pq.read_table(result.labels_path)["oddness"]
        found[path.stem] = {"AUROC": roc_auc_score(pq.read_table(path)["label"], values)}
    print_with_mean(found)


def noisy_sets():
    """Yield a name, rows and their true groups: curves, and round groups of unequal density."""
    for seed, share in enumerate((0.05, 0.1, 0.2)):
        yield f"2 rings, {share:.0%}", *shapes_in_noise(2_000, 2, share, seed)
        yield f"6 curves, {share:.0%}", *shapes_in_noise(6_000, 6, share, seed)
        for width in (2, 6):
            centres = 10 * np.eye(4, width) - 10 * np.eye(4, width, -2)
            sizes, spreads = [1_200, 600, 300, 200], [1, 0.5, 0.8, 0.3]
            rows, truth = make_blobs(sizes, centers=centres, cluster_std=spreads, random_state=seed)
            n_noise = round(len(rows) * share / (1 - share))
            thrown = np.random.default_rng(seed).uniform(-14, 14, (n_noise, width))
            truth = np.append(truth, np.full(n_noise, NOISE))
            yield f"4 blobs in {width}D, {share:.0%}", np.vstack([rows, thrown]), truth


def shapes_found(scratch, rows, k, outliers):
    path = Path(scratch) / "rows.parquet"
    pd.DataFrame(rows).add_prefix("x").astype(float).to_parquet(path)
    settings = {"tree.linkage": "auto", "features.scale": "none", "cut.outliers": outliers}
    return segments(run(scratch, path, k, **settings))


def noise(data, scratch):
    """ARI of `outliers: auto` with noise as a label, and what it costs where there is none."""
    found = {}
    for name, rows, truth in noisy_sets():
        rivals = (HDBSCAN(size, copy=True).fit_predict(rows) for size in (5, 10, 20, 40, 80))
        ours = shapes_found(scratch, rows, int(truth.max()) + 1, "auto")
        found[name] = {
            "ours": adjusted_rand_score(truth, ours),
            "HDBSCAN at its best": max(adjusted_rand_score(truth, groups) for groups in rivals),
        }
    print_with_mean(found)
    found = {}
    for path in sorted(data.glob("labelled/*.parquet")):
        frame = pd.read_parquet(path)
        truth = frame.pop("label").to_numpy()
        found[path.stem] = {}
        for outliers in (0, "auto"):
            groups = shapes_found(scratch, frame.to_numpy(), int(truth.max()), outliers)
            found[path.stem][outliers] = adjusted_rand_score(truth[truth > 0], groups[truth > 0])
    print_with_mean(found)


def print_with_mean(by_name):
    table = pd.DataFrame(by_name).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


PARTS = {
    part.__name__: part
    for part in (tables, weekly, labelled, embeddings, generated, oddness, noise)
}


def run_parts(parts, folder, *names):
    logging.disable(logging.WARNING)
    for name in names or parts:
        print(f"\n{name}: {parts[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(folder), scratch)


if __name__ == "__main__":
    run_parts(PARTS, *sys.argv[1:])
