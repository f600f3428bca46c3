"""Reads what each shard's footer says: its columns and the rows of its row groups."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from scalable_hc.engine import Engine
from scalable_hc.sources import files
from scalable_hc.sources.discover import Found
from scalable_hc.sources.parquet.intervals import DURATION, interval_columns
from scalable_hc.sources.parquet.pandas_notes import PandasNotes, read_notes
from scalable_hc.sources.parquet.shards import Shard, parquet_file, read_metadata, watched
from scalable_hc.sources.schema import Layout
from scalable_hc.sources.structs import names_and_types

_FOOTERS_PER_TASK = 64

Fields = tuple[tuple[str, pa.DataType], ...]


class Footer(NamedTuple):
    """What planning needs to know of a shard. Only `shard` goes on to the tasks."""

    shard: Shard
    group_rows: tuple[int, ...]
    layout: Layout
    schema: pa.Schema  # one object for neighbours that are alike


ReadFooters = Callable[[Sequence[Any]], list[Footer]]


class _OfOneTask(NamedTuple):
    """Dask would send a bare list item by item, and so a copy of the schema with each footer."""

    footers: list[Footer]


def all_footers(read: ReadFooters, shards: Sequence[Any], engine: Engine) -> list[Footer]:
    """Have the workers read the footers, some in each task."""
    starts = range(0, len(shards), _FOOTERS_PER_TASK)
    tasks = [shards[start : start + _FOOTERS_PER_TASK] for start in starts]
    results = engine.map("footers", partial(_read_some, read), tasks)
    return [footer for result in results for footer in result.footers]


def _read_some(read: ReadFooters, shards: Sequence[Any]) -> _OfOneTask:
    return _OfOneTask(read(shards))


def read_footers(found: Sequence[Found]) -> list[Footer]:
    """Return each shard's footer. Equal schemas share their fields, to keep the results small."""
    footers = []
    previous_schema = None
    for file in found:
        with watched(file), files.open_file(file.path) as source:
            metadata, digest = read_metadata(source)
            parquet = parquet_file(source, metadata)
            schema = parquet.schema_arrow
            bare = schema.remove_metadata()  # Its fields keep theirs, which holds their ids.
            if previous_schema is None or not bare.equals(previous_schema, check_metadata=True):
                fields, previous_schema = _fields(parquet), bare
                stored = {name for name, _ in fields}
            groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
            group_rows = tuple(group.num_rows for group in groups)
            notes = read_notes(schema, sum(group_rows))
        keys = {key: value for key, value in file.keys.items() if key not in stored}
        largest = max((group.total_byte_size for group in groups), default=0)
        shard = Shard(file, keys, largest, digest, notes.range_index)
        footers.append(Footer(shard, group_rows, _layout(fields, file, notes), previous_schema))
    return footers


def _fields(parquet: Any) -> Fields:
    fields, intervals = names_and_types(parquet.schema_arrow), interval_columns(parquet)
    return tuple((name, DURATION if name in intervals else kind) for name, kind in fields)


def _layout(fields: Fields, file: Found, notes: PandasNotes) -> Layout:
    if notes.range_index:
        fields = (*fields, (notes.range_index.name, pa.int64()))
    return Layout(fields, tuple(file.keys), notes.index_columns, notes.categories)
