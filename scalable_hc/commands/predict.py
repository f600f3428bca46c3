"""`predict`: label new rows with the model as it stands, in one pass."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from scalable_hc.checks.drift import check_inside
from scalable_hc.cluster.groups import grouped
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.columns.ids import POSITION, checked_ids
from scalable_hc.config.load import Overrides, check_overrides, load_config, with_data
from scalable_hc.config.settings import Config
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import ConfigError, HeldBack, counted, listing
from scalable_hc.native.scaler import WILD
from scalable_hc.passes import duplicates
from scalable_hc.passes.label import Labeller, Totals, label_format, label_pieces
from scalable_hc.passes.sample import uniform_draws
from scalable_hc.result import Path, Run, load
from scalable_hc.store.export import ResultFolder
from scalable_hc.store.folders import WORK
from scalable_hc.store.labels import measures_for
from scalable_hc.tables.table import OPENING_KEYS, Table, open_table

_SETTABLE = (
    *OPENING_KEYS,
    *("input.id", "input.filter", "input.require", "output.distance", "output.scores"),
    *("output.replace", "checks.outside", "engine.scheduler", "engine.workers"),
)
_CHECKED_ROWS = 4_096

log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """Where `predict` wrote its labels, and a summary with the size of each segment."""

    labels_path: str
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Prediction: {counted(self.summary['rows'], 'row')} in {self.labels_path}>"


def predict(
    store: Path,
    input: Path | Sequence[Path] | None = None,
    output: Path | None = None,
    overrides: Overrides | None = None,
    *,
    data: Any = None,
    client: Any = None,
    run: str | None = None,
    progress: Progress | None = None,
) -> Prediction:
    """Write labels for `input` into the new or empty folder `output`. The store is only read.

    The model is the published run's, unless `run` gives the id of another. That run's filter, id,
    `output.distance`, `output.scores` and `checks.outside` apply unless overridden. `data` and
    `client` are as for `run`.
    """
    if output is None or (input is None) == (data is None):
        raise ConfigError("predict needs output, and one of input and data.")
    check_overrides(overrides, _SETTABLE, "predict")
    source = load(store, run)
    kept = {"input": {"filter", "id"}, "output": {"distance", "scores"}, "checks": {"outside"}}
    of_run = source.saved.settings.model_dump(mode="json", include=kept)
    paths = {"input.path": input, "output.path": output}
    config = load_config(of_run | paths, with_data(overrides, data))
    folder = config.output.path
    # The engine closes first: its tasks must have stopped before their parts are moved or cleared.
    with (
        ResultFolder(folder, "prediction", config.output.replace).writing(source.run_id) as waiting,
        Engine(config.engine.scheduler, config.engine.workers, progress, client) as engine,
    ):
        scratch = f"{waiting}/{WORK}" if engine.is_cluster else None
        table = _opened(source, config, data, engine, scratch)
        labeller = _labeller(source, table, config, waiting)
        draws = uniform_draws(table, _CHECKED_ROWS, config.seed)
        totals = label_pieces(labeller, draws, engine, "predict")
        _check(source, totals, config.checks.outside)
    wild = int(totals.tally.counts[:, WILD].sum())
    if wild:
        log.warning(f"{counted(wild, 'wild value')}, far outside the model's, counted as missing.")
    if duplicates.are_sought(source.saved):
        log.warning(duplicates.LEFT_OUT)
    return Prediction(folder, _summary(source, folder, totals))


def _opened(run: Run, config: Config, data: Any, engine: Engine, scratch: str | None) -> Table:
    way_out = "--set 'input.filter=[]' labels all rows"
    try:
        table = open_table(config.input, engine, scratch, data, run.saved.table.known)
    except ConfigError as error:
        if "input.filter" not in str(error):
            raise
        raise ConfigError(f"{error} predict applies the run's filter; {way_out}.") from None
    if table.source.skipped:
        log.warning(f"Skipped: {listing(table.source.skipped, 3)}.")
    if config.input.filter:
        log.warning(
            f"Only rows that pass input.filter {list(config.input.filter)} count; {way_out}."
        )
    return table


def _labeller(run: Run, table: Table, config: Config, folder: str) -> Labeller:
    model, encoder, wanted = run.model, run.model.encoder, config.input.id
    encoder.check_present(table.schema, "the input")
    if wanted == "auto":
        wanted = run.saved.ids if all(name in table.schema for name in run.saved.ids) else POSITION
    ids = checked_ids(table.schema, wanted)
    return Labeller(
        reader=table.reader,
        encoder=encoder,
        scorer=model.scorer,
        leaf_of_centre=model.leaves.leaf_of_centre,
        labels=label_format(table, ids, model, measures_for(config.output)),
        folder=folder,
        kinds={column.name: column.kind for column in encoder.features},
    )


def _check(run: Run, totals: Totals, limit: float | None) -> None:
    if limit is None:
        return
    kept, n_seen = run.saved.row_stats.sample, run.saved.table.rows
    check = check_inside(run.model, kept, n_seen, totals.drawn_rows, totals.rows, limit)
    if not check.passed:
        causes = "other units or missing columns"
        if any(column.kind == "vector" for column in run.model.encoder.features):
            causes = f"vectors from another embedding model, texts on other subjects, {causes}"
        raise HeldBack(
            f"These rows are unlike those that the model saw, so no labels were kept:\n  {check}\n"
            f"Look for {causes}. If the rows are right, "
            "--set checks.outside=null labels them anyway."
        )


def _summary(run: Run, folder: str, totals: Totals) -> dict[str, Any]:
    level, total = run.model.levels[0], totals.rows
    by_position = grouped(totals.sums.rows, level.position_of_leaf[run.model.leaves.leaf_of_centre])
    rows = dict(zip(level.ids.tolist(), map(int, by_position), strict=True))
    rows[OUTLIER] = totals.outlier_rows
    segments = []
    for one in run.summary["segments"]:
        size = {"rows": rows[one["id"]], "share": rows[one["id"]] / total}
        named = {"id": one["id"], "name": one.get("name")}
        segments.append(named | size | {"description": one["description"]})
    about = {"run_id": run.run_id, "labels_path": folder, "rows": total, "k": level.k}
    return about | {"segments": segments, "outliers": totals.outlier_rows}
