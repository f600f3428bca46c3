"""Arrow's columns, read where they lie, against pyarrow's own conversion."""

import numpy as np
import pyarrow as pa
import pytest

from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.errors import InputError
from scalable_hc.native.column_sums import MISSING_ROWS, TOTAL, ColumnSums
from scalable_hc.native.scaler import MISSING, Scaling

FILLER = -7.0
SCALING = Scaling(-1e9, 1e9, median=FILLER)
TYPES = [pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.uint32(), pa.int8(), pa.bool_()]


def numbers(names):
    return tuple(Encoding(name, "number", scalings=(SCALING,)) for name in names)


@pytest.mark.parametrize(("offset", "length"), [(0, 5000), (3, 4500), (13, 32), (9, 1), (7, 0)])
def test_a_slice_of_any_type_of_number_is_read_with_its_nulls(offset, length):
    rng, columns = np.random.default_rng(offset), {}
    for kind in TYPES:
        for share in (0, 0.3, 1):
            values = pa.array(rng.integers(0, 100, 5000), mask=rng.random(5000) < share)
            columns[f"{kind} {share}"] = values.cast(kind)
    columns["coded"] = columns["int32 0.3"].dictionary_encode()
    pairs = rng.random((5000, 2))
    batch = pa.record_batch(columns | {"pair": pairs.tolist()}).slice(offset, length)
    pair = Encoding("pair", "vector", scalings=(SCALING,) * 2, profile=SCALING)
    encoder, pairs = Encoder((pair, *numbers(columns))), pairs[offset : offset + length]
    expected = np.array([batch[name].to_pylist() for name in columns], float)

    block, tally, _ = encoder.encode(batch)
    assert np.array_equal(block, np.vstack([pairs.T, np.nan_to_num(expected, nan=FILLER)]))
    assert np.array_equal(tally.counts[2:, MISSING], np.isnan(expected).sum(axis=1))

    sums = ColumnSums(encoder.number_scalings[:, :3], 1)
    summed = encoder.summed(batch, encoder.unscaled(batch))
    sums.add(summed, np.zeros(length, np.int32), np.ones(length))
    by_column = sums.by_group()[0, 1:]
    assert np.array_equal(by_column[:, TOTAL], np.nansum(expected - FILLER, axis=1))
    assert np.array_equal(by_column[:, MISSING_ROWS], np.isnan(expected).sum(axis=1))


def test_integers_that_stand_for_something_else_are_not_read_as_numbers():
    months = pa.opaque(pa.int64(), "month", "calendar").wrap_array(pa.array([1, 2]))
    with pytest.raises(InputError, match="must hold number values"):
        Encoder(numbers("x")).encode(pa.record_batch({"x": months}))
