"""A table with every kind of column that a model can use, each with its awkward values."""

import datetime
import decimal

import numpy as np
import pyarrow as pa

NAME = 'it\'s "odd";\n--'
PLANS = ["O'Neil", 'say "hi"', "back\\slash", "100% \N{EURO SIGN}\n$x", "unknown", None]
SETTINGS = {
    "input_id": "id0",
    "features_include": [NAME, "tier", "taste"],
    "features_exclude": ["joined", "seen", "ratio", "consent"],
    "features_importance": {"x0": 2},
    "features_missing_values": {NAME: ["unknown"], "rating": [-999.9]},
    "micro_clusters": 48,
}


def awkward_table(n_rows=1500):
    rng = np.random.default_rng(0)

    def with_some(values, *odd):
        values = np.array(values, object)
        for value in odd:
            values[rng.integers(n_rows, size=n_rows // 30)] = value
        return values.tolist()

    def normal():
        return rng.normal(size=n_rows)

    amounts = rng.uniform(0, 5000, n_rows)
    notations = ["{:.2f}", "${:,.2f}", "({:.2f})", "{:.2f}-", "{:.2f}\N{NO-BREAK SPACE}%"]
    priced = [notations[n % 5].format(amount) for n, amount in enumerate(amounts)]
    x0 = with_some(normal(), None, np.nan, np.inf, -np.inf)
    x0[:2] = 60, 1e30  # one to be capped and one wild
    days = rng.integers(300, size=n_rows).tolist()
    midnight = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
    return pa.table(
        {
            "id0": np.arange(n_rows),
            "x0": x0,
            "spend.eur": with_some(rng.lognormal(3, 1.5, n_rows), None),
            "rating": pa.array(with_some(normal(), -999.9), pa.float32()),
            "age": with_some(rng.integers(18, 90, n_rows).tolist(), -999, None),
            "member": with_some((normal() > 0).tolist(), None),
            "fee": [decimal.Decimal(f"{value:.2f}") for value in normal()],
            "price": [*with_some(priced, "", "n/a", None, "1.234,56")[1:], "12 to 14"],
            "idle": with_some([datetime.timedelta(day / 3) for day in days], None),
            "usage": [
                {"calls": calls, "data": data}
                for calls, data in zip(normal(), days[::-1], strict=True)
            ],
            "lat": normal() - 17,
            "lon": (normal() * 2 + 360) % 360 - 180,
            NAME: rng.choice(PLANS, n_rows).tolist(),
            "tier": rng.choice(["gold", "Gold", "silver"], n_rows),
            "taste": [None if n % 40 == 0 else list(rng.normal(size=3)) for n in range(n_rows)],
            "joined": [midnight.date() + datetime.timedelta(day) for day in days],
            "seen": [midnight + datetime.timedelta(hours=day % 48) for day in days],
            "ratio": pa.array(with_some(np.round(normal(), 1), np.nan, None), pa.float32()),
            "consent": with_some((normal() > -1).tolist(), None),
        }
    )
