"""Rows for trying a source, and what it reads."""

import numpy as np
import pyarrow as pa

from scalable_hc.config.load import load_config
from scalable_hc.engine import Engine
from scalable_hc.tables.table import open_table
from tests.helpers import customers


def mixed_rows(n_rows=600, seed=0):
    """Return four clear groups, with the kinds of column that every format has."""
    rng = np.random.default_rng(seed)
    columns = customers(n_rows, seed)
    return pa.table(
        columns
        | {
            "x0": pa.array(columns["x0"], mask=rng.random(n_rows) < 0.02),
            "visits": (columns["x1"] * 10).astype(np.int64),
            "is_new": columns["x2"] > 0,
            "plan": rng.choice(["free", "plus", "NA"], n_rows),
        }
    )


def rows_read(path, names=None, **settings):
    """Return what a pass gets from an input, as lists by column."""
    config = load_config({"input": {"path": path, **settings}, "output": {"path": "unused"}})
    with Engine() as engine:
        table = open_table(config.input, engine)
        names = names or list(table.schema)
        batches = [b for piece in table.pieces for _, b in table.reader.batches(piece, names)]
        assert sum(map(len, batches)) == table.rows.sum()
        return {name: [v for batch in batches for v in batch[name].to_pylist()] for name in names}
