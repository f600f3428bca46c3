"""`Model.predict` on a mapping gives what the labels say."""

import numpy as np
import pandas as pd
import pytest

import scalable_hc as shc
from tests.cluster.awkward import NAME, SETTINGS, awkward_table
from tests.helpers import customers, labels

TABLE = awkward_table(600)


@pytest.mark.parametrize(
    "settings",
    [{}, {"micro_clusters": "rows"}, {"tree_linkage": "average", "tree_metric": "cosine"}],
    ids=str,
)
def test_every_kind_of_column(work, settings):
    work.write(TABLE)
    run = work.run([4, 30], **SETTINGS | settings)
    found = [run.model.predict(row, k=30) for row in TABLE.to_pylist()]
    assert found == labels(run)["segment_k30"].to_pylist()
    assert type(found[0]) is int


def test_the_values_that_pandas_gives(work):
    work.write(TABLE)
    run = work.run(12, **SETTINGS)
    frame = TABLE.to_pandas().astype({"age": "Int64", NAME: "string"})
    rows = [dict(zip(frame, values, strict=True)) for values in frame.itertuples(index=False)]
    assert any(row["age"] is pd.NA for row in rows)
    assert list(map(run.model.predict, rows)) == labels(run)["segment"].to_pylist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x0": "12"}, "'x0' must hold number values"),
        ({"x0": [1.0, 2.0]}, "'x0' must hold number values"),
        ({"x0": object()}, "'x0' cannot hold"),
        ({"x0": None}, "'x0' has null"),
        ({"x0": np.inf}, "'x0' has null"),
    ],
)
def test_wrong_rows_are_refused(work, change, message):
    work.write(customers(300))
    model = work.run(3, features_missing="error").model
    with pytest.raises(shc.InputError, match=message):
        model.predict({"x0": 1, "x1": 1, "x2": 1} | change)
    with pytest.raises(shc.InputError, match=r"needs the column 'x2'.*Did you mean 'X2'"):
        model.predict({"x0": 1, "x1": 1, "X2": 1})
