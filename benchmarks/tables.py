"""Generated tables whose segments are known."""

import shutil
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

K = 12


class _Generated:
    """A table that is written shard by shard."""

    compression = "snappy"

    def written(self, parent):
        """Return the table's folder, generating it unless it is there."""
        folder = Path(parent) / "-".join(map(str, astuple(self)))
        if not (folder / "_SUCCESS").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            with ThreadPoolExecutor(2) as writers:
                writes = deque()
                for number, table in enumerate(self.shards()):
                    writes.append(writers.submit(self._write, table, folder, number))
                    if len(writes) > 2:
                        writes.popleft().result()
                for write in writes:
                    write.result()
            (folder / "_SUCCESS").touch()
        return folder

    def _write(self, table, folder, number):
        path = folder / f"part-{number:05}.parquet"
        pq.write_table(table, path, row_group_size=len(table), compression=self.compression)

    def _size(self):
        rows = f"{self.rows / 1e6:g}M" if self.rows >= 1e6 else f"{self.rows / 1e3:g}k"
        return f"{rows} x {self.features}"

    def _ids_by_shard(self):
        for first in range(0, self.rows, self.shard_rows):
            yield np.arange(first, min(first + self.shard_rows, self.rows))


@dataclass(frozen=True)
class Workload(_Generated):
    """Columns are `id`, `x0`... in units of their own, and `truth`: three segments in four groups.

    A realistic table has string ids, mixed types, skewed amounts, nulls, a text column and zstd.
    """

    rows: int
    features: int = 16
    spread: float = 1.0  # at 3, segments overlap
    realistic: bool = False
    ordered: bool = False  # stored segment by segment
    drifting: bool = False  # stored by date, while the segments move and change in size
    shard_rows: int = 500_000
    seed: int = 1
    k = K

    @property
    def compression(self):
        return "zstd" if self.realistic else "snappy"

    def __str__(self):
        traits = {
            "overlapping": self.spread > 1,
            "realistic": self.realistic,
            "sorted": self.ordered,
            "by date with drift": self.drifting,
            f"{self.rows // self.shard_rows:,} shards": self.shard_rows < 5_000,
            "one row group": self.shard_rows > 500_000,
        }
        return ", ".join([self._size(), *filter(traits.get, traits)])

    def shards(self):
        rng = np.random.default_rng(self.seed)
        groups = rng.normal(0, 3, (self.features, K // 3, 1))
        centres = (groups + rng.normal(0, 1.3, (self.features, K // 3, 3))).reshape(-1, K)
        shares = rng.dirichlet([3.0] * K)
        units = 10 ** rng.uniform(-1, 3, self.features)
        origins = rng.normal(0, 5, self.features)
        last_shares, shifts = shares, np.zeros_like(centres)
        if self.drifting:
            last_shares, shifts = rng.dirichlet([3.0] * K), rng.normal(0, 0.5, centres.shape)
        for ids in self._ids_by_shard():
            age = ids[0] / self.rows
            bounds = np.cumsum(shares + age * (last_shares - shares))[:-1]
            truth = bounds.searchsorted(ids / self.rows if self.ordered else rng.random(len(ids)))
            columns = {"id": pa.array(ids)}
            by_feature = zip(centres + age * shifts, units, origins, strict=True)
            for n, (centre, unit, origin) in enumerate(by_feature):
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


@dataclass(frozen=True)
class Embeddings(_Generated):
    """Columns are `id`, `embedding` and `truth`: unit vectors in topics, ten to a theme.

    As in text embeddings, a few directions hold most of the variance.
    """

    rows: int
    features: int = 384
    k: int = 50
    shard_rows: int = 100_000
    seed: int = 1

    def __str__(self):
        return f"{self._size()}, embeddings, k={self.k}"

    def shards(self):
        rng, width = np.random.default_rng(self.seed), self.features
        rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
        stretching = (rotation * (1 + np.arange(width)[:, None] / 8) ** -0.7).astype(np.float32)
        themes = rng.normal(0, 0.6, (self.k, width))[np.arange(self.k) // 10]
        topics = (themes + rng.normal(0, 0.8, themes.shape)).astype(np.float32)
        shares = rng.dirichlet([3.0] * self.k)
        for ids in self._ids_by_shard():
            truth = rng.choice(self.k, len(ids), p=shares)
            rows = (topics[truth] + rng.standard_normal((len(ids), width), np.float32)) @ stretching
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), width)
            yield pa.table(
                {"id": ids, "embedding": vectors.cast(pa.list_(pa.float32())), "truth": truth}
            )


def _as_kept(n, values, plain, rng):
    kinds = (
        lambda: (40 * np.exp(values / 3)).round(2),
        lambda: (values * 10).astype(np.int32),
        lambda: plain.astype(np.float32),
        lambda: plain,
    )
    return pa.array(kinds[n % 4](), mask=rng.random(len(values)) < 0.03 if n % 3 == 0 else None)
