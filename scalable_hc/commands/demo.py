"""`demo`: make a customer table and run on it."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import null_where, texts, to_arrow
from scalable_hc.commands.run import run
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError
from scalable_hc.result import Run, load, store_at

_TABLE = "demo-customers"
_SHARDS, _SHARD_ROWS = 4, 50_000
_CHANNELS = ("web", "app", "shop")
# Share; typical age, days since the last order, orders, basket and discount; favourite channel.
_TYPES = np.array(
    [
        (0.32, 41, 45, 6, 55, 0.08, 0),
        (0.24, 52, 320, 1, 40, 0.10, 2),
        (0.20, 25, 9, 30, 18, 0.12, 1),
        (0.15, 36, 35, 10, 30, 0.50, 0),
        (0.09, 56, 18, 20, 240, 0.03, 2),
    ]
)


def demo(store: str, progress: Progress | None = None) -> Run:
    """Run into a new store, or into one that only the demo has used."""
    opened = store_at(store)
    if opened.current() and not load(store).summary["input"]["path"][0].endswith(_TABLE):
        raise ConfigError(f"{opened.path} holds real runs. Give the demo another --output.")
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, _TABLE)
        write_customers(table)
        return run({"input": {"path": table}, "output": {"path": store}}, progress=progress)


def write_customers(folder: Path) -> None:
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for shard in range(_SHARDS):
        pq.write_table(_customers(rng, shard * _SHARD_ROWS), folder / f"part-{shard}.parquet")


def _customers(rng: np.random.Generator, first_id: int) -> pa.Table:
    n = _SHARD_ROWS
    kinds = rng.choice(len(_TYPES), n, p=_TYPES[:, 0])
    _, age, idle_days, orders, basket, discount, channel = _TYPES[kinds].T
    orders = 1 + rng.poisson(orders, n)
    basket = (basket * rng.lognormal(0, 0.25, n)).round(2)
    channel = np.where(rng.random(n) < 0.7, channel, rng.integers(3, size=n)).astype(np.int32)
    columns = {
        "customer_id": to_arrow(first_id + np.arange(n)),
        "age": null_where(to_arrow(rng.normal(age, 5, n).clip(18).round()), rng.random(n) < 0.02),
        "idle_days": to_arrow((idle_days * rng.lognormal(0, 0.3, n)).astype(np.int32)),
        "orders": to_arrow(orders),
        "basket": to_arrow(basket),
        "spend": to_arrow((orders * basket).round(2)),
        "discount": to_arrow(rng.normal(discount, 0.05, n).clip(0, 1).round(2)),
        "channel": texts(_CHANNELS).take(to_arrow(channel)),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))
