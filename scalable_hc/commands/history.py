"""`history`: one id's segment in each published run."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_numpy
from scalable_hc.commands.ids import has_id, id_by_column, typed_id
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, StoreError, counted
from scalable_hc.result import Path, store_at
from scalable_hc.store.run_labels import RowGroup, RunLabels, has_own_id, id_names, segment_names

log = logging.getLogger(__name__)


def history(store: Path, id: Any) -> list[dict[str, Any]]:
    """Return `as_of`, `run_id`, `command`, `segment` and `segment_name` by run, oldest rows first.

    `id` is a value or its text; for several id columns, a list in their order or a mapping.
    The segment is None in a run that lacks the id. An id on several rows of one run has a record
    for each of their segments.
    """
    opened = store_at(store)
    current = opened.summary(opened.resolve(None))
    if not has_own_id(current):
        raise StoreError(
            f"The labels in {opened.path} carry no id, only each row's position, so no row can be "
            "followed from run to run. Set input.id in future runs."
        )
    values = id_by_column(id, id_names(current))
    published = [opened.summary(run_id) for run_id in opened.published()]
    comparable = [run for run in published if id_names(run) == id_names(current)]
    if len(comparable) < len(published):
        log.warning(f"Left out {counted(len(published) - len(comparable), 'run')} with another id.")

    records = []
    with Engine() as engine:
        for run in sorted(comparable, key=lambda run: run["as_of"]):
            labels = RunLabels.of_run(run)
            try:
                wanted = typed_id(values, labels.ids)
            except ConfigError:
                if run["run_id"] == current["run_id"]:
                    raise
                segments = []  # The id had another type then, which cannot hold this value.
            else:
                segments = _segments_of(wanted, labels, engine)
            about = {key: run[key] for key in ("as_of", "run_id", "command")}
            names = segment_names(run)
            found = [about | {"segment": one, "segment_name": names.get(one)} for one in segments]
            records += found or [about | {"segment": None, "segment_name": None}]
    if all(record["segment"] is None for record in records):
        log.warning("No published run holds this id.")
    return records


def _segments_of(wanted: pa.Table, labels: RunLabels, engine: Engine) -> list[int]:
    def may_hold(group: RowGroup) -> bool:
        if group.low is None:
            return True
        first = wanted[0][0].as_py()
        return first is not None and group.low <= first <= group.high

    def segments_in(group: RowGroup) -> list[int]:
        rows = group.read([*wanted.column_names, "segment"])
        return to_numpy(rows["segment"], np.int32)[has_id(rows, wanted)].tolist()

    groups = list(filter(may_hold, labels.groups))
    return sorted(set().union(*engine.map("history", segments_in, groups)))
