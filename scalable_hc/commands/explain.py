"""`explain`: find one id's row in a table, and say why it is in its segment."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.columns.ids import POSITION, checked_ids
from scalable_hc.commands.ids import has_id, id_by_column, id_types, typed_id
from scalable_hc.config.load import Overrides, check_overrides, load_config, with_data
from scalable_hc.config.settings import Config
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.model.explaining import Explanation
from scalable_hc.passes.sample import Collector
from scalable_hc.result import Path, Run, load
from scalable_hc.tables.source import ROW, Piece, Reader
from scalable_hc.tables.table import OPENING_KEYS, open_table

_SETTABLE = (*OPENING_KEYS, "input.id", "input.filter", "engine.workers")


def explain(
    store: Path,
    input: Path | Sequence[Path] | None = None,
    id: Any = None,
    overrides: Overrides | None = None,
    *,
    data: Any = None,
    run: str | None = None,
) -> Explanation:
    """Explain the row of `input` or `data` that has this id. The store is only read.

    `id` is as for `history`; where the run has none, it is the row's number. The model is the
    published run's, unless `run` gives the id of another.
    """
    if id is None or (input is None) == (data is None):
        raise ConfigError("explain needs id, and one of input and data.")
    check_overrides(overrides, _SETTABLE, "explain")
    source = load(store, run)
    config, model = _settings(source, input, with_data(overrides, data) or {}), source.model
    with Engine("threads", config.engine.workers) as engine:
        table = open_table(config.input, engine, None, data, source.saved.table.known)
        model.encoder.check_present(table.schema, "the input")
        names = checked_ids(table.schema, config.input.id)
        if names == POSITION and np.size(id) == 1:
            names = (ROW,)
        values = id_by_column(id, list(names))
        wanted = typed_id(values, id_types(table.schema, names))
        found = list(engine.map("explain", partial(_places, table.reader, wanted), table.pieces))
        counts = np.array([len(places) for places in found])
        if counts.sum() != 1:
            raise _not_one_row(dict(zip(names, values, strict=True)), counts.sum(), config)
        piece, collector = table.pieces[counts.argmax()], Collector(np.concatenate(found), kinds={})
        for _, batch in table.reader.batches(piece, model.encoder.spans, model.encoder.width):
            collector.add(batch, None)
            if collector.has_all:
                break
    return model.explain(*collector.as_they_are())


def _settings(run: Run, input: Any, overrides: Overrides) -> Config:
    """The run's filter and id apply. Its own input is read as it was, in the same snapshot."""
    then, read = run.saved.settings.input, run.saved.table.input
    given = {"input.path": input, "input.id": read.id, "input.filter": then.filter}
    given["output.path"] = run.store.path
    config = load_config(given, overrides)
    if config.input.path != then.path:
        return config
    given |= {"input.csv": then.csv, "input.version": read.version and int(read.version)}
    if then.latest and "input.latest" not in overrides:
        given["input.filter"] = [*then.filter, (then.latest, "==", read.latest)]
    return load_config(given, overrides)


def _places(reader: Reader, wanted: pa.Table, piece: Piece) -> np.ndarray:
    """Return where the id is among a piece's rows. Only the ids are read."""
    batches = reader.batches(piece, wanted.column_names)
    return np.flatnonzero(np.concatenate([has_id(batch, wanted) for _, batch in batches]))


def _not_one_row(id_: dict[str, Any], n_rows: int, config: Config) -> InputError:
    named = " and ".join(f"{name} = {value}" for name, value in id_.items())
    if n_rows:
        return InputError(
            f"{n_rows:,} rows of the input have {named}. Pick one with input.filter or "
            "input.latest, or name other columns in input.id."
        )
    message = f"No row of the input has {named}."
    if config.input.filter:
        conditions = [list(condition) for condition in config.input.filter]
        message += f" Only those that pass {conditions} count; --set 'input.filter=[]' takes all."
    return InputError(message)
