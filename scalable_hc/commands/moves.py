"""`moves`: the ids that changed segment, came or left between two runs."""

from collections import Counter
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import texts, to_arrow, to_numpy
from scalable_hc.config.load import Overrides, check_overrides, load_config
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import StoreError, listing
from scalable_hc.result import Path, store_at
from scalable_hc.store.export import ResultFolder
from scalable_hc.store.folders import Store
from scalable_hc.store.label_join import LabelJoin, Portioner
from scalable_hc.store.run_labels import RunLabels, has_own_id, id_names, segment_names
from scalable_hc.tables.schema import Column
from scalable_hc.tables.source import gathered

type Summary = dict[str, Any]
type Names = tuple[dict[int, str], dict[int, str]]  # of the segments before and after, by id
# The number of ids for each pair of a segment before and a segment after.
type Counts = Counter[tuple[int, int]]
_ABSENT = -(2**31)  # in such a pair, for an id that came or left

_TYPES_OF_CSV_IDS = (pa.int64(), pa.date32(), pa.timestamp("us"))
_SETTABLE = ("output.replace", "engine.workers")


class Moves(NamedTuple):
    """Where `moves` wrote its Parquet files, and a summary that counts each kind of move."""

    path: str
    summary: Summary

    def __repr__(self) -> str:
        counts = ", ".join(f"{self.summary[kind]:,} {kind}" for kind in ("moved", "came", "left"))
        return f"<Moves: {counts}, in {self.path}>"


def moves(
    store: Path,
    output: Path,
    from_run: str | None = None,
    to_run: str | None = None,
    overrides: Overrides | None = None,
    *,
    progress: Progress | None = None,
) -> Moves:
    """Write each id that moved, came or left into the new or empty folder `output`.

    `to_run` is by default the published run, and `from_run` the one published before `to_run`.
    """
    check_overrides(overrides, _SETTABLE, "moves")
    opened = store_at(store)
    config = load_config({"input": {"path": store}, "output": {"path": output}}, overrides)
    after = opened.summary(opened.resolve(to_run))
    before = opened.summary(opened.resolve(from_run or _run_before(opened, after)))
    _check_same_id(before, after)

    labels_before, labels = RunLabels.of_run(before), RunLabels.of_run(after)
    ids = _common_ids(labels_before.ids, labels.ids)
    folder, names = config.output.path, (segment_names(before), segment_names(after))
    both_runs = f"{before['run_id']} {after['run_id']}"
    # The engine closes first: its tasks must have stopped before the folder is cleared.
    with (
        ResultFolder(folder, "moves", config.output.replace).writing(both_runs) as parts_folder,
        Engine("threads", config.engine.workers, progress) as engine,
    ):
        counts = _write_moves(labels_before, labels, ids, names, parts_folder, engine)
    return Moves(folder, _summary(before, after, folder, counts))


def _run_before(store: Store, run: Summary) -> str:
    published = store.published()
    if run["run_id"] in published:
        earlier = published[: published.index(run["run_id"])]
    else:
        earlier = [run_id for run_id in published if run_id == run["parent_run"]]
    if not earlier:
        raise StoreError(
            f"{store.path} holds no run that was published before {run['run_id']}. Name one with "
            "--from; `scalable-hc runs` lists them. If output.keep has deleted it, keep 2 or more."
        )
    return earlier[-1]


def _check_same_id(before: Summary, after: Summary) -> None:
    if id_names(before) != id_names(after):
        raise StoreError(
            f"Run {before['run_id']} has the id {listing(id_names(before))} and run "
            f"{after['run_id']} has {listing(id_names(after))}, so their rows cannot be matched."
        )
    if not has_own_id(after) and before["input"]["fingerprint"] != after["input"]["fingerprint"]:
        raise StoreError(
            "These runs have no id and read different files, so their rows cannot be matched. "
            "Set input.id in future runs."
        )
    for name in id_names(after):
        if name.startswith(("segment_before", "segment_name")):
            raise StoreError(f"The moves have their own column {name!r}. Rename the id.")


def _common_ids(before: pa.Schema, after: pa.Schema) -> pa.Schema:
    """Return the id columns in types that hold the values of both runs."""
    types = {}
    for old, new in zip(before, after, strict=True):
        both = Column(new.name, {old.type: "the earlier run", new.type: "the later run"})
        if any({old.type, new.type} == {kind, pa.string()} for kind in _TYPES_OF_CSV_IDS):
            types[new.name] = pa.string()  # Ids in a CSV file turn to text with their first A12.
            continue
        if both.lossless_type is None:
            raise StoreError(
                f"The id {new.name!r} is {both.types_in_words()}, so the rows cannot be matched."
            )
        types[new.name] = both.lossless_type
    return pa.schema(types)


def _write_moves(
    before: RunLabels, after: RunLabels, ids: pa.Schema, names: Names, folder: str, engine: Engine
) -> Counts:
    join = LabelJoin(ids, engine.threads)
    portioner = Portioner(join.read, len(join.ids))
    runs = [before.groups, after.groups]
    if (before.ids[0].type == pa.string()) != (after.ids[0].type == pa.string()):
        # Text is in another order than numbers, so the bounds of their ids say nothing.
        runs = [[group._replace(low=None, high=None) for group in run] for run in runs]
    portions = portioner.portions(runs, engine)
    parts = list(gathered(portions, lambda portion: portion.rows, portioner.part_rows))
    schema = _with_names(pa.Table.from_batches([], join.schema), names).schema

    def write_part(number: int) -> Counts:
        """Write one file, even with no moves, so that readers find the columns."""
        counts: Counts = Counter()
        with (
            files.writing(f"{folder}/part-{number:06}.parquet", durable=False) as sink,
            pq.ParquetWriter(
                sink, schema, use_dictionary=schema.names[len(ids) :], write_page_checksum=True
            ) as parquet,
            closing(join.moves_in(parts[number], portioner.most_rows)) as tables,
        ):
            for table in filter(len, tables):
                parquet.write_table(_with_names(table, names))
                counts.update(_counted(table))
        return counts

    return sum(engine.map("moves", write_part, range(len(parts))), Counter())


def _with_names(moves: pa.Table, names: Names) -> pa.Table:
    """Add the segments' names, if either run has any."""
    if not any(names):
        return moves
    for ending, by_id in zip(("_before", ""), names, strict=True):
        places = pc.index_in(moves[f"segment{ending}"], to_arrow(np.array(list(by_id), np.int32)))
        moves = moves.append_column(f"segment_name{ending}", pc.take(texts(by_id.values()), places))
    return moves


def _counted(table: pa.Table) -> dict[tuple[int, int], int]:
    sides = [to_numpy(table[name], np.int32, _ABSENT) for name in ("segment_before", "segment")]
    # Each pair as one number, because unique rows take NumPy many times as long.
    packed, counts = np.unique(np.column_stack(sides).view(np.int64), return_counts=True)
    pairs = [(source, target) for source, target in packed.view(np.int32).reshape(-1, 2).tolist()]
    return dict(zip(pairs, counts.tolist(), strict=True))


def _summary(before: Summary, after: Summary, folder: str, counts: Counts) -> Summary:
    names_before, names = segment_names(before), segment_names(after)
    largest_first = sorted(counts, key=lambda pair: (-counts[pair], pair))
    came = sum(n_ids for (source, _), n_ids in counts.items() if source == _ABSENT)
    left = sum(n_ids for (_, target), n_ids in counts.items() if target == _ABSENT)
    return {
        "path": folder,
        "from": {"run_id": before["run_id"], "as_of": before["as_of"]},
        "to": {"run_id": after["run_id"], "as_of": after["as_of"]},
        "moved": counts.total() - came - left,
        "came": came,
        "left": left,
        "moves": [
            {
                "segment_before": None if source == _ABSENT else source,
                "segment_name_before": names_before.get(source),
                "segment": None if target == _ABSENT else target,
                "segment_name": names.get(target),
                "ids": counts[source, target],
            }
            for source, target in largest_first
        ],
    }
