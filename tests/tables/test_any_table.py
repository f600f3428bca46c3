import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from scalable_hc import HierarchicalClustering, InputError
from tests.helpers import blobs, canonical, columns_of, new_workspace, segments

KINDS = {
    "arrow": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(max_chunksize=100),
    "dataset": ds.dataset,
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "lazy": lambda table: pl.from_arrow(table).lazy(),
    "duckdb": lambda table: duckdb.connect(
        config={"autoinstall_known_extensions": False}
    ).from_arrow(table),
}


def as_dask(table):
    return dd.from_pandas(table.to_pandas(), npartitions=3)


@pytest.fixture(scope="module")
def nested():
    rows = blobs(600)[0]
    usage = pa.StructArray.from_arrays([rows[:, 0], rows[:, 1]], ["calls", "data"])
    table = pa.table({"id": np.arange(600), "usage": usage, "spend": rows[:, 2]})
    with new_workspace() as work:
        work.write(table)
        yield table, work.run(4, features_columns=["usage.calls", "usage.data", "spend"])


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_predicts_on_any_table_with_struct_fields(nested, kind):
    table, run = nested
    assert run.model.predict(KINDS[kind](table)).tolist() == segments(run).tolist()


def test_a_model_predicts_on_a_dask_frame(nested):
    table, run = nested
    assert run.model.predict(as_dask(table.flatten())).tolist() == segments(run).tolist()


@pytest.mark.parametrize("kind", ["arrow", "pandas", "polars"])
def test_a_missing_column_is_named_with_its_nearest(nested, kind):
    table, run = nested
    with pytest.raises(InputError, match=r"'spend'.*Did you mean 'spent'"):
        run.model.predict(KINDS[kind](table.rename_columns(["id", "usage", "spent"])))


@pytest.mark.parametrize("data", [np.zeros((2, 3)), "table.parquet", None])
def test_what_has_no_named_columns_is_refused(nested, data):
    with pytest.raises(InputError, match="named columns"):
        nested[1].model.predict(data)


@pytest.mark.parametrize("make", [*KINDS.values(), as_dask], ids=[*KINDS, "dask"])
def test_the_estimator_takes_any_table(make):
    rows, truth = blobs(900)
    table = pa.table(columns_of(rows, with_id=False))
    fitted = HierarchicalClustering(4).fit(make(table))
    assert canonical(fitted.labels_) == canonical(truth)
    assert fitted.predict(make(table)).tolist() == fitted.labels_.tolist()
