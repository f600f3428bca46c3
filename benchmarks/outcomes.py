"""What steering by an outcome gains and costs, on rows that no run has seen.

    python -m benchmarks.outcomes FOLDER

The folder is that of `benchmarks.quality`. Each figure is a share of variance explained at k = 6.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

from benchmarks.quality import run, sq_error

K, SEEDS = 6, 3
OUTCOMES = {
    "bank_marketing": "y",
    "adult": "income",
    "marketing_campaign": "Response",
    "california_housing": "median_house_value",
    "nyc_taxis": "tip",
    "cc_general": "MINIMUM_PAYMENTS",
}


def explained(values, groups):
    rows = np.reshape(values, (len(groups), -1))
    return 1 - sq_error(rows, groups) / sq_error(rows, np.zeros(len(groups)))


def with_short_tail(values):
    """Otherwise a few rows hold nearly all the variance of some amounts."""
    return np.log1p(values) if pd.Series(values).skew() > 2 else values


def figures(scratch, frame, outcome, seed):
    seen, unseen = train_test_split(frame, test_size=0.3, random_state=seed)
    path = Path(scratch) / "seen.parquet"

    def fitted(rows, importance):
        rows.to_parquet(path, index=False)
        settings = {"features.outcome": outcome, "features.importance": importance}
        return run(scratch, path, K, seed, **settings)

    plain, steered = fitted(seen, {}), fitted(seen, "outcome")
    shuffled = np.random.default_rng(seed).permutation(seen[outcome])
    [of_noise] = fitted(seen.assign(**{outcome: shuffled}), "outcome").summary["outcomes"]
    points_seen, points = (plain.model.encoder.encode(pa.table(f)).block.T for f in (seen, unseen))
    short = pd.Series(with_short_tail(frame[outcome].to_numpy()), frame.index)
    tree = DecisionTreeRegressor(max_leaf_nodes=K).fit(points_seen, short[seen.index])
    groups = {
        "plain": plain.model.predict(unseen),
        "steered": steered.model.predict(unseen),
        "tree": tree.apply(points),
    }
    judged = {"outcome": unseen[outcome], "short tail": short[unseen.index], "features": points}
    found = {
        (what, name): explained(np.asarray(values), of_row)
        for what, values in judged.items()
        for name, of_row in groups.items()
    }
    reported = {"steered": steered.summary["outcomes"][0], "noise": of_noise}
    return found | {("reported", name): one["explained"] for name, one in reported.items()}


def main(folder):
    logging.disable(logging.WARNING)
    found = {}
    for table, outcome in OUTCOMES.items():
        frame = pd.read_parquet(Path(folder) / f"tables/{table}.parquet").dropna(subset=outcome)
        frame = frame.drop(columns="total", errors="ignore")  # A taxi's total includes the tip.
        if frame[outcome].nunique() == 2:
            frame[outcome] = pd.factorize(frame[outcome])[0]
        with tempfile.TemporaryDirectory() as scratch:
            by_seed = [figures(scratch, frame, outcome, seed) for seed in range(SEEDS)]
        found[table] = pd.DataFrame(by_seed).mean()
    by_table = pd.DataFrame(found)
    print(by_table.assign(mean=by_table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
