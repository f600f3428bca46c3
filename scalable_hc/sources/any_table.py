"""Tables as Python programs hold them: eager or lazy, from any library.

Each kind is known by what it can do, so that none of those libraries is imported here.
"""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from scalable_hc.errors import InputError
from scalable_hc.sources.structs import with_fields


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
        return with_fields(pa.table(data))
    if not hasattr(data, "columns"):
        raise InputError(
            f"predict takes a table with named columns, and this {type(data).__name__} is not "
            "one. Pass a pandas, Polars, Arrow, DuckDB or Dask table, such as "
            "pandas.DataFrame(rows, columns=names). For files, use scalable_hc.predict."
        )
    # Columns that are not asked for may hold what Arrow cannot.
    by_name = {str(label): label for label in data.columns}
    wanted = [label for name, label in by_name.items() if _holds_any(name, names)]
    try:
        table = with_fields(pa.table(data[wanted])) if wanted else pa.table({})
    except (pa.ArrowInvalid, pa.ArrowTypeError, ValueError) as error:
        raise InputError(f"A column of the frame mixes types or is repeated: {error}") from None
    if not set(names) <= set(table.column_names):
        for name in by_name.keys() - set(table.column_names):
            table = table.append_column(name, pa.nulls(table.num_rows))
    return table


def _holds_any(column: str, names: Collection[str]) -> bool:
    return column in names or any(name.startswith(f"{column}.") for name in names)
