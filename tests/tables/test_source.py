"""The passes know a source only through its interface."""

import pickle
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from scalable_hc.config.load import load_config
from scalable_hc.engine import Engine
from scalable_hc.tables import table as tables
from scalable_hc.tables.schema import Layout, unify
from scalable_hc.tables.source import FILE, ROW, Piece, Source, join_small
from tests.helpers import customers, labels


class RowsInMemory(NamedTuple):
    rows: pa.Table
    shard = "memory"
    keys = frozenset()

    def batches(self, request):
        rows = self.rows.append_column(ROW, pa.array(range(len(self.rows))))
        rows = rows.append_column(FILE, pa.array([self.shard] * len(rows)))
        yield from rows.select(request.names).to_batches(request.batch_rows)


def in_memory(rows):
    schema = unify([("memory", Layout(tuple((f.name, f.type) for f in rows.schema)))])
    return Source("memory", schema, ["memory"], [Piece(0, (RowsInMemory(rows),), len(rows))], "1")


def opened(work):
    with Engine() as engine:
        return tables.open_table(load_config(None, work.overrides(None, {})).input, engine)


def test_another_source_gives_the_labels_that_parquet_gives(work, monkeypatch):
    rows = pa.table(customers())
    work.write(rows)
    expected = labels(work.fresh(4, input_filter=["id", ">", 9]))
    monkeypatch.setattr(tables, "open_source", lambda *_: in_memory(rows))
    found = work.fresh(4, input_path=work.folder / "nowhere", input_filter=["id", ">", 9])
    assert labels(found).equals(expected)


def test_a_file_of_many_row_groups_has_small_pieces_and_is_parsed_once(work, monkeypatch):
    work.write({"x": np.arange(200_000.0)}, row_group_size=100)
    read_metadata, parsed = pq.read_metadata, []
    monkeypatch.setattr(pq, "read_metadata", lambda f: parsed.append(f) or read_metadata(f))
    table = opened(work)
    travelled = [pickle.dumps(piece) for piece in table.pieces]
    batches = [
        batch
        for piece in map(pickle.loads, travelled)
        for _, batch in table.reader.batches(piece, ["x", ROW])
    ]
    rows = pa.Table.from_batches(batches)
    assert rows["x"].to_pylist() == rows[ROW].to_pylist() == list(range(200_000))
    assert len(travelled) > 5 and max(map(len, travelled)) < 2000
    assert len(parsed) == 1


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from([pa.int8(), pa.int64()]))))
def test_joining_keeps_the_rows_and_leaves_no_small_neighbours(shapes):
    batches = [pa.record_batch({"x": pa.array(range(n), kind)}) for n, kind in shapes]
    joined = [batch for _, batch in join_small((("a", batch) for batch in batches), 6)]
    values = [[row for batch in side for row in batch.to_pylist()] for side in (joined, batches)]
    assert values[0] == values[1]
    for batch, following in pairwise(joined):
        assert len(batch) >= 6 or batch.schema != following.schema
