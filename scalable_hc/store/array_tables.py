"""Named arrays as small Parquet files, and back."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import to_arrow, to_numpy, whole

Arrays = dict[str, np.ndarray]

# Arrow holds several copies of a row group while it writes or reads it.
_VALUES_PER_GROUP = 1 << 22


def parquet_bytes(table: pa.Table, group_rows: int | None = None) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    text = [field.name for field in table.schema if pa.types.is_large_string(field.type)]
    pq.write_table(table, sink, group_rows, use_dictionary=text, write_page_checksum=True)
    return sink.getvalue()


def parquet_table(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def bytes_of(arrays: Arrays) -> pa.Buffer:
    """Return arrays of equal length as a Parquet file."""
    width = max(array[:1].size for array in arrays.values())
    return parquet_bytes(_table_of(arrays), _VALUES_PER_GROUP // max(1, width))


def arrays_in(content: bytes) -> Arrays:
    """Return the arrays of such a file, reading a row group at a time."""
    file = pq.ParquetFile(pa.BufferReader(content))
    arrays: Arrays = {}
    start = 0
    for group in range(file.num_row_groups):
        table = file.read_row_group(group, use_threads=False)
        for name, part in _arrays_of(table).items():
            if name not in arrays:
                arrays[name] = np.empty((file.metadata.num_rows, *part.shape[1:]), part.dtype)
            arrays[name][start : start + len(part)] = part
        start += table.num_rows
    return arrays


def _table_of(arrays: Arrays) -> pa.Table:
    """Return arrays as columns; one with two dimensions becomes a column of lists."""
    columns = []
    for array in arrays.values():
        column = to_arrow(array.ravel())
        if array.ndim == 2:
            offsets = to_arrow(np.arange(len(array) + 1) * array.shape[1])
            column = pa.LargeListArray.from_arrays(offsets, column)
        columns.append(column)
    return pa.Table.from_arrays(columns, list(arrays))


def _arrays_of(table: pa.Table) -> Arrays:
    arrays = {}
    for name, column in zip(table.column_names, map(whole, table.columns), strict=True):
        if isinstance(column, pa.LargeListArray):
            is_narrow = column.type.value_type == pa.float32()
            values = to_numpy(column.flatten(), np.float32 if is_narrow else np.float64)
            arrays[name] = values.reshape(len(column), len(values) // max(1, len(column)))
        else:
            arrays[name] = to_numpy(column, np.dtype(str(column.type)).type)
    return arrays
