"""Generated tables with twelve known segments, three in each of four groups."""

import shutil
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

K = 12


@dataclass(frozen=True)
class Workload:
    """Columns are `id`, `x0`... in units of their own, and `truth`.

    A realistic table has string ids, mixed types, skewed amounts, nulls, a text column and zstd.
    """

    rows: int
    features: int = 16
    spread: float = 1.0  # at 3, segments overlap
    realistic: bool = False
    ordered: bool = False  # stored segment by segment
    shard_rows: int = 500_000
    seed: int = 1

    def __str__(self):
        size = f"{self.rows / 1e6:g}M" if self.rows >= 1e6 else f"{self.rows / 1e3:g}k"
        traits = {
            "overlapping": self.spread > 1,
            "realistic": self.realistic,
            "sorted": self.ordered,
            f"{self.rows // self.shard_rows:,} shards": self.shard_rows < 5_000,
            "one row group": self.shard_rows > 500_000,
        }
        return ", ".join([f"{size} x {self.features}", *filter(traits.get, traits)])

    def written(self, parent):
        """Return the table's folder, generating it unless it is there."""
        folder = Path(parent) / "-".join(map(str, astuple(self)))
        if not (folder / "_SUCCESS").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            codec = "zstd" if self.realistic else "snappy"
            for number, table in enumerate(self.shards()):
                path = folder / f"part-{number:05}.parquet"
                pq.write_table(table, path, row_group_size=len(table), compression=codec)
            (folder / "_SUCCESS").touch()
        return folder

    def shards(self):
        rng = np.random.default_rng(self.seed)
        groups = rng.normal(0, 3, (self.features, K // 3, 1))
        centres = (groups + rng.normal(0, 1.3, (self.features, K // 3, 3))).reshape(-1, K)
        bounds = np.cumsum(rng.dirichlet([3.0] * K))[:-1]
        units = 10 ** rng.uniform(-1, 3, self.features)
        origins = rng.normal(0, 5, self.features)
        for first in range(0, self.rows, self.shard_rows):
            ids = np.arange(first, min(first + self.shard_rows, self.rows))
            truth = bounds.searchsorted(ids / self.rows if self.ordered else rng.random(len(ids)))
            columns = {"id": pa.array(ids)}
            for n, (centre, unit, origin) in enumerate(zip(centres, units, origins, strict=True)):
                values = centre[truth] + self.spread * rng.standard_normal(len(ids))
                plain = (values + origin) * unit
                columns[f"x{n}"] = _as_kept(n, values, plain, rng) if self.realistic else plain
            if self.realistic:
                digits = pc.utf8_lpad(columns["id"].cast(pa.string()), 10, "0")
                columns["id"] = pc.binary_join_element_wise("customer", digits, "-")
                columns["plan"] = pa.array(["free", "plus", "pro"]).take(truth % 3)
            yield pa.table(columns | {"truth": truth.astype(np.int8)})

    def array(self):
        """Return the standardised features (rows, features) and the truth, in memory."""
        table = pa.concat_tables(self.shards())
        rows = np.column_stack([table[f"x{n}"].to_numpy() for n in range(self.features)])
        rows -= rows.mean(axis=0)
        rows /= rows.std(axis=0)
        return rows, table["truth"].to_numpy()


def _as_kept(n, values, plain, rng):
    kinds = (
        lambda: (40 * np.exp(values / 3)).round(2),
        lambda: (values * 10).astype(np.int32),
        lambda: plain.astype(np.float32),
        lambda: plain,
    )
    return pa.array(kinds[n % 4](), mask=rng.random(len(values)) < 0.03 if n % 3 == 0 else None)
