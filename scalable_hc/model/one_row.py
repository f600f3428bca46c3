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


class RowReader:
    """Gives an encoder's raw features for one row at a time."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._names = {column.name for column in encoder.features}
        self._code_of = {
            column.name: {value: code for code, value in enumerate(column.categories)}
            for column in encoder.features
        }

    def read(self, row: Mapping[str, Any]) -> RawRows:
        """A struct's fields may be nested or have dotted names. None and NaN are missing."""
        if not self._names <= row.keys():
            row = with_fields(row)
            self._encoder.check_present(row, "the row")
        raw, start = np.empty((len(self._encoder.scalings), 1)), 0
        values = raw[:, 0]
        for column in self._encoder.features:
            value, end = row[column.name], start + len(column.scalings)
            if isinstance(value, timedelta):
                value /= _DAY
            elif isinstance(value, str) and _is_plain_number(value, column):
                value = float(value)
            if column.place:
                raw[start:end] = _as_in_a_table(column, row)
            elif column.kind == "number" and isinstance(value, _PLAIN_NUMBERS):
                is_clean = not (column.placeholders or column.eastward)
                values[start] = value if is_clean else column.cleaned(float(value))
            elif value is None or (isinstance(value, float) and value != value):
                values[start:end] = nan
            elif column.ordered and isinstance(value, str):
                values[start] = self._code_of[column.name].get(value, nan)
            elif column.kind == "text" and isinstance(value, str):
                values[start:end] = nan if value in column.placeholders else 0
                code = self._code_of[column.name].get(value)
                if code is not None:
                    values[start + code] = 1
            elif column.kind == "vector" and _is_whole_vector(value, end - start):
                values[start:end] = value
            else:
                raw[start:end] = _as_in_a_table(column, {column.name: value})
            if column.missing_flag:
                values[end - 1] = column.flag_of(values[start])
            start = end
        return RawRows(RawColumns([raw], 1), self._encoder.scalings, self._encoder.unit_rows)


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
    return column.raw(pa.table(arrays))


def with_fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the row with an entry added for each field of its nested mappings."""
    fields: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping):
            fields |= {f"{name}.{inner}": one for inner, one in with_fields(value).items()}
    return fields | {str(name): value for name, value in row.items()}
