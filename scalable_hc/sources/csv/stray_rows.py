"""Rows that people put in a spreadsheet, and that would be clustered as if they were data."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import to_numpy, whole
from scalable_hc.errors import InputError
from scalable_hc.sources.number_text import matches

_ROWS_TO_COMPARE = 100
_FEWEST_ROWS = 10
_ROWS_OF_A_SPREADSHEET = 1 << 20
_NUMBER = r"^\s*[+-]?\d[\d.,]*\s*$"


def refuse_unsplit(first_rows: pa.Table, path: str) -> None:
    """Refuse one column of whole lines, which is what stray lines around a table lead to."""
    if first_rows.num_columns == 1 and first_rows.num_rows >= _FEWEST_ROWS:
        is_split = matches(whole(first_rows[0]), r"[,;\t|].*[,;\t|]")
        if is_split.mean() > 0.5:
            raise InputError(
                f"The lines of {path} do not all have the same columns: the first is "
                f"{first_rows.column_names[0]!r}. Remove those that are no part of the table."
            )


def refuse_second_header(first_rows: pa.Table, path: str) -> None:
    """Refuse a first row that has words and no number over the numbers, as a row of units has."""
    if first_rows.num_rows < _FEWEST_ROWS:
        return
    tops = []
    for column in map(whole, first_rows.slice(0, _ROWS_TO_COMPARE).columns):
        below = column[1:].drop_null()
        if len(below) and matches(below, _NUMBER).all():
            tops.append(column[0].as_py())
    words = [top for top in tops if top is not None]
    if len(tops) > 1 and words and not any(re.match(_NUMBER, word) for word in words):
        raise InputError(
            f"The row below the header of {path} holds words such as {words[0]!r} above columns "
            "of numbers, as a row of units or a second header does. Keep one row of names."
        )


def refuse_totals(copy: str, path: str) -> None:
    """Refuse a last row that holds the sums of the others, in most columns of numbers."""
    with pq.ParquetFile(copy) as parquet:
        if not _FEWEST_ROWS <= parquet.metadata.num_rows <= _ROWS_OF_A_SPREADSHEET:
            return
        names = [f.name for f in parquet.schema_arrow if f.type in (pa.int64(), pa.float64())]
        n_without_total = 0
        for name in names:
            values = to_numpy(parquet.read([name], use_threads=False)[0], np.float64)
            if not _ends_with_total(values):
                n_without_total += 1
            if 2 * n_without_total > len(names):
                return
    if names:
        raise InputError(f"The last row of {path} holds the totals of the others. Remove it.")


def _ends_with_total(values: np.ndarray) -> bool:
    if values[-1] == 0 or np.count_nonzero(values) <= 2:  # That can be chance.
        return False
    return bool(np.isclose(values[-1], values[:-1].sum()))
