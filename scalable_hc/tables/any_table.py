"""Tables as Python programs hold them, eager or lazy, and their columns as Arrow.

Each kind is known by what it can do, so that none of their libraries has to be imported.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import null_where, to_arrow, to_numpy, whole
from scalable_hc.errors import InputError
from scalable_hc.tables.schema import kind_of, with_fields

DAYS_IN_MONTH = 30  # in an interval, as databases count them
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def collected(data: Any) -> Any:
    """Return a lazy table or array as one in memory. Anything else is returned as it is."""
    offers = type(data)  # A frame itself would answer with any column of that name.
    if hasattr(offers, "__dask_graph__"):
        return data.compute()
    if hasattr(offers, "collect_schema"):  # Polars
        return data.lazy().collect()
    if hasattr(offers, "toArrow"):  # Spark
        return data.toArrow()
    if hasattr(offers, "__arrow_c_stream__") and not hasattr(offers, "__array__"):
        return pa.table(data)  # a DuckDB relation, or a stream of batches
    if hasattr(offers, "to_table"):  # an Arrow dataset or scanner
        return data.to_table()
    return data


def columns_of(data: Any, names: Collection[str]) -> pa.Table:
    """Return as Arrow at least those of the named columns that the table has.

    A struct's fields have dotted names. If a name is missing, the table's other columns are
    there as nulls, for a message to suggest.
    """
    data = collected(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return with_fields(readable(pa.table(data)))
    if not hasattr(data, "columns"):
        raise InputError(
            f"A model takes a table with named columns, and this {type(data).__name__} is not "
            "one. Pass a pandas, Polars, Arrow, DuckDB or Dask table, such as "
            "pandas.DataFrame(rows, columns=names). For files, use scalable_hc.predict."
        )
    # Columns that are not asked for may hold what Arrow cannot.
    by_name = {str(label): label for label in data.columns}
    wanted = [label for name, label in by_name.items() if _holds_any(name, names)]
    try:
        table = pa.table(without_int128(data[wanted])) if wanted else pa.table({})
    except (pa.ArrowInvalid, pa.ArrowTypeError, ValueError) as error:
        raise InputError(f"A column of the frame mixes types or is repeated: {error}") from None
    table = with_fields(readable(table))
    if not set(names) <= set(table.column_names):
        for name in by_name.keys() - set(table.column_names):
            table = table.append_column(name, pa.nulls(table.num_rows))
    return table


def _holds_any(column: str, names: Collection[str]) -> bool:
    return column in names or any(name.startswith(f"{column}.") for name in names)


def readable[Rows: (pa.Table, pa.RecordBatch)](rows: Rows) -> Rows:
    """Return the rows in types that Parquet has too, which are those that a run knows."""
    for at, field in enumerate(rows.schema):
        if _needs_converting(field.type):
            rows = rows.set_column(at, field.name, _converted(whole(rows.column(at))))
    return rows


def _needs_converting(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and kind.num_fields:
        return any(_needs_converting(field.type) for field in kind)
    if kind_of(kind) != "other":
        return pa.types.is_interval(kind)
    import pyarrow.parquet as pq

    try:  # Only the writer knows which nested types it takes.
        pq.write_table(pa.table([pa.nulls(1, kind)], ["column"]), pa.MockOutputStream())
    except pa.ArrowException:
        return True
    return False


def _converted(values: pa.Array) -> pa.Array:
    """Return intervals as durations. Of a union and the like, keep only the name of its type."""
    kind = values.type
    if pa.types.is_interval(kind):
        parts = np.frombuffer(values.buffers()[1], _INTERVAL, len(values), 16 * values.offset)
        days = parts["months"] * np.int64(DAYS_IN_MONTH) + parts["days"]
        microseconds = to_arrow(days * 86_400_000_000 + parts["nanoseconds"] // 1000)
        return null_where(microseconds, to_numpy(values.is_null(), bool)).view(pa.duration("us"))
    if pa.types.is_struct(kind) and kind.num_fields:
        # `flatten` would abort the process if a field is a union.
        stored = [values.field(at) for at in range(kind.num_fields)]
        fields = readable(pa.RecordBatch.from_arrays(stored, kind.names))
        return pa.StructArray.from_arrays(fields.columns, kind.names, mask=values.is_null())
    return pa.opaque(pa.binary(), str(kind), "Arrow").wrap_array(pa.nulls(len(values), pa.binary()))


def without_int128(frame: Any) -> Any:
    """Return a Polars frame with decimals for its 128-bit integers, which Arrow lacks.

    A column with a value of over 38 digits, such as a hash, becomes text.
    """
    if not hasattr(type(frame), "collect_schema"):
        return frame
    import polars as pl

    def replaced(kind: Any, by: Any) -> Any:
        if isinstance(kind, pl.Struct):
            return pl.Struct({field.name: replaced(field.dtype, by) for field in kind.fields})
        if isinstance(kind, pl.List | pl.Array):
            return pl.List(replaced(kind.inner, by))
        return by if kind in (pl.Int128, pl.UInt128) else kind

    for name, kind in frame.collect_schema().items():
        if "Int128" in str(kind):
            wanted = replaced(kind, pl.Decimal(38, 0))
            try:
                frame.lazy().select(pl.col(name).cast(wanted).null_count()).collect()
            except pl.exceptions.InvalidOperationError:
                wanted = replaced(kind, pl.String)
            frame = frame.cast({name: wanted})
    return frame
