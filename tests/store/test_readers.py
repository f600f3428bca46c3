"""Other tools read a run's tables exactly, with each usual type of id."""

import datetime
import uuid
from decimal import Decimal

import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import customers

N = 1500
NUMBERS = np.random.default_rng(0).permutation(N).tolist()
IDS = {
    "int32": pa.array(NUMBERS, pa.int32()),
    "int64": pa.array([2**62 - 977 * n**5 // 9000 - n for n in NUMBERS]),
    "uint64": pa.array([2**64 - 1 - n for n in NUMBERS], pa.uint64()),
    "text": pa.array([f"ü-{n:05}" for n in NUMBERS]),
    "bytes": pa.array([uuid.UUID(int=(n + 1) * 2**100 + 1).bytes for n in NUMBERS]),
    "decimal": pa.array(map(Decimal, NUMBERS), pa.decimal128(12, 0)),
    "time": pa.array([datetime.datetime(2024, 1, 1) + datetime.timedelta(0, n) for n in NUMBERS]),
    "position": None,
}
READERS = {
    "pandas": lambda path: pd.read_parquet(path).to_dict("list"),
    "fastparquet": lambda path: fastparquet.ParquetFile(path).to_pandas().to_dict("list"),
    "polars": lambda path: pl.read_parquet(path).to_dict(as_series=False),
    "duckdb": lambda path: pa.table(duckdb.read_parquet(path)).to_pydict(),
}


def plain(values):
    return [None if pd.isna(value) else value for value in values]


@pytest.mark.parametrize("kind", IDS)
def test_labels_segments_and_profiles(work, kind):
    ids = {} if IDS[kind] is None else {"key": IDS[kind]}
    work.write(customers(N) | ids | {"plan": ["a", "b", None] * (N // 3)})
    work.run([4, 2], input_id=list(ids), features_exclude="id", output_distance=True)
    run = shc.edit(work.store, names={0: "Größte"})
    for name in ("labels/part-000000", "segments", "profiles", "examples"):
        path = f"{run.path}/{name}.parquet"
        expected = pq.read_table(path)
        for reader, read in READERS.items():
            found = read(path)
            for column in (f.name for f in expected.schema if not pa.types.is_nested(f.type)):
                assert plain(found[column]) == plain(expected[column].to_pylist()), (reader, column)
    if ids:
        assert pq.read_table(run.labels_path)["key"].to_pylist() == IDS[kind].to_pylist()
