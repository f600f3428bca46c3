"""Reads one row given as a mapping. Making a table of it would take longer than all the rest.

Only the usual Python values are read here. Any other takes the way of a table, and all are scaled
by the same kernel as a table's.
"""

import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from math import nan
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.errors import InputError
from scalable_hc.native.raw_columns import RawColumns
from scalable_hc.native.scaler import RawRows
from scalable_hc.tables.text_format import PLAIN

_PLAIN_NUMBERS = (float, int, Decimal, np.floating, np.bool_, np.int64, np.int32)
_PLAIN_TEXT = re.compile(PLAIN, re.ASCII)
_DAY = timedelta(days=1)


def read_row(encoder: Encoder, row: Mapping[str, Any]) -> RawRows:
    """A struct's fields may be nested or have dotted names. None and NaN are missing."""
    if not encoder.spans.keys() <= row.keys():
        row = with_fields(row)
        encoder.check_present(row, "the row")
    raw = np.empty(encoder.width)
    for column in encoder.features:
        span = encoder.spans[column.name]
        usual = None if column.place else _usual_raw(column, row[column.name])
        raw[span] = _as_in_a_table(column, row) if usual is None else usual
        if column.missing_flag:
            raw[span.stop - 1] = column.flag_of(raw[span.start])
    return RawRows(RawColumns([raw[:, None]], 1), encoder.scalings, encoder.unit_rows)


def _usual_raw(column: Encoding, value: Any) -> Any:
    """Return what `Encoding.raw` makes of a value, or None if it is no usual one."""
    if isinstance(value, timedelta):
        value /= _DAY
    elif isinstance(value, str) and _is_plain_number(value, column):
        value = float(value)
    if column.kind == "number" and isinstance(value, _PLAIN_NUMBERS):
        return column.cleaned(float(value))
    if value is None or (isinstance(value, float) and value != value):
        return nan
    if column.ordered and isinstance(value, str):
        return column.categories.index(value) if value in column.categories else nan
    if column.kind == "text" and isinstance(value, str):
        return nan if value in column.placeholders else [value == one for one in column.categories]
    is_vector = column.kind == "vector" and _is_whole_vector(value, len(column.scalings))
    return value if is_vector else None


def _is_plain_number(text: str, column: Encoding) -> bool:
    format_ = column.text_format
    if format_ is None or format_.type not in ("whole", "number", "amount"):
        return False
    return format_.notation != "," and _PLAIN_TEXT.fullmatch(text) is not None


def _is_whole_vector(value: Any, size: int) -> bool:
    if isinstance(value, np.ndarray):
        return value.shape == (size,) and value.dtype.kind in "fiu"
    return isinstance(value, list) and len(value) == size and set(map(type, value)) <= {float, int}


def _as_in_a_table(column: Encoding, row: Mapping[str, Any]) -> np.ndarray:
    arrays = {}
    for name in (source.name for source in column.sources):
        try:
            arrays[name] = pa.array([row[name]], from_pandas=True)  # so that pandas.NA is null
        except pa.ArrowException, OverflowError:
            raise InputError(f"Column {name!r} cannot hold {row[name]!r}.") from None
    return column.raw(pa.table(arrays))[:, 0]


def with_fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the row with an entry added for each field of its nested mappings."""
    fields: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping):
            fields |= {f"{name}.{inner}": one for inner, one in with_fields(value).items()}
    return fields | {str(name): value for name, value in row.items()}
