"""Named arrays as small Parquet files, and back."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import to_arrow, to_numpy, whole

Arrays = dict[str, np.ndarray]


def parquet_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    text = [field.name for field in table.schema if pa.types.is_large_string(field.type)]
    pq.write_table(table, sink, use_dictionary=text, write_page_checksum=True)
    return sink.getvalue()


def parquet_table(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def table_of(arrays: Arrays) -> pa.Table:
    """Return arrays as columns; one with two dimensions becomes a column of lists."""
    columns = []
    for array in arrays.values():
        column = to_arrow(array.ravel())
        if array.ndim == 2:
            offsets = to_arrow(np.arange(len(array) + 1) * array.shape[1])
            column = pa.LargeListArray.from_arrays(offsets, column)
        columns.append(column)
    return pa.Table.from_arrays(columns, list(arrays))


def arrays_of(table: pa.Table) -> Arrays:
    arrays = {}
    for name, column in zip(table.column_names, map(whole, table.columns), strict=True):
        if isinstance(column, pa.LargeListArray):
            values = to_numpy(column.flatten(), np.float64)
            arrays[name] = values.reshape(len(column), len(values) // max(1, len(column))).copy()
        else:
            arrays[name] = to_numpy(column, np.dtype(str(column.type)).type).copy()
    return arrays
