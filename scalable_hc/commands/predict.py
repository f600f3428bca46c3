"""`predict`: label new rows with the model as it stands, in one pass."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scalable_hc.config.load import Overrides, check_overrides, load_config
from scalable_hc.config.settings import Config
from scalable_hc.core.micro.lookup import looked_up
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import ConfigError, counted
from scalable_hc.features.roles import POSITION, checked_ids
from scalable_hc.features.scaler import WILD
from scalable_hc.passes.assign import Placer, ZeroRows
from scalable_hc.passes.label import label_format
from scalable_hc.result import Path, Run, load
from scalable_hc.sources.pieces import Piece
from scalable_hc.sources.table import Table, open_table
from scalable_hc.store import export
from scalable_hc.store.labels import LabelFormat, Labelled, part_name

_SETTABLE = (
    *("input.id", "input.filter", "input.require", "output.distance"),
    *("engine.scheduler", "engine.workers"),
)

log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    labels_path: str
    summary: dict[str, Any]


def predict(
    store: Path,
    input: Path | Sequence[Path],
    output: Path,
    overrides: Overrides | None = None,
    *,
    progress: Progress | None = None,
) -> Prediction:
    """Write labels for `input` into the new or empty folder `output`. The store is only read.

    The run's own `input.filter`, `input.id` and `output.distance` apply unless overridden.
    """
    check_overrides(overrides, _SETTABLE, "predict")
    run = load(store)
    then, model = run.saved.settings, run.model
    config = load_config(
        {
            "input": {"path": input, "filter": then["input"]["filter"], "id": then["input"]["id"]},
            "output": {"path": output, "distance": then["output"]["distance"]},
        },
        overrides,
    )
    folder = config.output.path
    export.check_free(folder, "--output")
    with Engine(config.engine.scheduler, config.engine.workers, progress) as engine:
        table = _opened(config, engine)
        model.table_encoder.check_present(table.schema, "the input")
        labels = label_format(table, _ids(run, table, config), model, config.output.distance)
        placer = Placer(table.reader, model.table_encoder, model.leaves.centres)
        task = partial(_predict_piece, placer, model.leaves.leaf_of_centre, labels, folder)
        rows, wild, zero_rows = np.zeros(len(model.leaves), np.int64), 0, ZeroRows()
        with export.delivering(folder, run.run_id, "--output"):
            results = engine.map("predict", task, table.pieces, rows.nbytes)
            for piece_rows, piece_wild, zero in results:
                rows, wild = rows + piece_rows, wild + piece_wild
                zero_rows.merge(zero)
            zero_rows.refuse()
    if wild:
        log.warning(f"{counted(wild, 'wild value')}, far outside the model's, counted as missing.")
    return Prediction(folder, _summary(run, folder, rows))


def _opened(config: Config, engine: Engine) -> Table:
    way_out = "--set 'input.filter=[]' labels all rows"
    try:
        table = open_table(config.input, engine)
    except ConfigError as error:
        raise ConfigError(f"{error} predict applies the run's filter; {way_out}.") from None
    if config.input.filter:
        log.warning(
            f"Only rows that pass input.filter {list(config.input.filter)} count; {way_out}."
        )
    return table


def _ids(run: Run, table: Table, config: Config) -> tuple[str, ...]:
    if config.input.id != "auto":
        return checked_ids(table.schema, config.input.id)
    has_them = all(name in table.schema for name in run.saved.ids)
    return checked_ids(table.schema, run.saved.ids if has_them else POSITION)


def _predict_piece(
    placer: Placer, leaf_of_centre: np.ndarray, labels: LabelFormat, folder: str, piece: Piece
) -> tuple[np.ndarray, int, ZeroRows]:
    kinds = {column.name: column.kind for column in placer.encoder.features}
    names = tuple(name for name, _ in labels.ids)
    rows, wild, zero_rows = np.zeros(leaf_of_centre.max() + 1, np.int64), [], ZeroRows()

    def batches() -> Iterator[Labelled]:
        for placed in placer.place(piece, kinds, zero_rows, names):
            leaves = looked_up(leaf_of_centre, placed.found.centre)
            rows[:] += np.bincount(leaves, minlength=len(rows))
            wild.append(placed.encoded.tally.counts[:, WILD].sum())
            distances = placer.distances(placed) if labels.with_distance else None
            yield Labelled([placed.batch[name] for name in names], leaves, distances)

    labels.write(f"{folder}/{part_name(piece.number)}", batches())
    return rows, int(sum(wild)), zero_rows


def _summary(run: Run, folder: str, rows_by_leaf: np.ndarray) -> dict[str, Any]:
    rows, total = np.bincount(run.model.segments_at(), rows_by_leaf), int(rows_by_leaf.sum())
    segments = [
        {
            "id": segment["id"],
            "rows": int(rows[segment["id"]]),
            "share": rows[segment["id"]] / total,
            "description": segment["description"],
        }
        for segment in run.summary["segments"]
    ]
    about = {"run_id": run.run_id, "labels_path": folder, "rows": total, "k": run.summary["k"]}
    return about | {"segments": segments}
