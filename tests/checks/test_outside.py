"""`predict` refuses rows unlike those that the model saw, and takes any subset of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import scalable_hc as shc

pytestmark = pytest.mark.usefixtures("no_stability")

N = 8000


@pytest.fixture
def table(work):
    rng = np.random.default_rng(0)
    columns = {"spend": rng.lognormal(5, 1, N), "age": rng.normal(45, 12, N)}
    table = pa.table({"id": np.arange(N), **columns, "plan": rng.choice(["a", "b"], N)})
    work.write(table)
    work.run(5, features_columns=["spend", "age", "plan"])
    return table


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("spend", lambda values: pc.multiply(values, 100)),
        ("age", lambda values: pc.multiply(values, 12)),
        ("age", lambda values: pa.nulls(N, pa.float64())),
        ("plan", pc.utf8_upper),
    ],
    ids=["cents", "months", "null", "capitals"],
)
def test_other_units_leave_no_labels(work, table, column, change):
    work.write(table.set_column(table.column_names.index(column), column, change(table[column])))
    with pytest.raises(shc.HeldBack, match=f"checks.outside.*'{column}'") as held:
        shc.predict(work.store, work.table, work.folder / "out")
    assert held.value.exit_code == 4
    assert not (work.folder / "out/_SUCCESS").exists()
    shc.predict(work.store, work.table, work.folder / "out", {"checks.outside": None})
    assert (work.folder / "out/_SUCCESS").exists()


@pytest.mark.parametrize("by", ["spend", "age"])
def test_even_the_most_extreme_rows_of_the_table_pass(work, table, by):
    for n_rows in (1, 20, 800):
        work.write(table.sort_by([(by, "descending")]).slice(0, n_rows))
        predicted = shc.predict(work.store, work.table, work.folder / f"out-{n_rows}")
        assert predicted.summary["rows"] == n_rows


@pytest.mark.parametrize("linkage", ["ward", "genie"])
def test_foreign_vectors_are_refused_and_new_ones_on_the_same_topics_pass(work, linkage):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(12, 96))

    def texts_on(some_topics, n_rows):
        vectors = rng.choice(some_topics, n_rows)
        vectors += rng.normal(size=vectors.shape) * rng.uniform(0.4, 1.2, (n_rows, 1))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return pa.table({"id": np.arange(n_rows), "embedding": list(vectors)})

    work.write(texts_on(topics[:6], 1000))
    work.run(6, tree_linkage=linkage)
    shc.predict(work.store, None, work.folder / "same", data=texts_on(topics[:6], 1000))
    with pytest.raises(shc.HeldBack, match=r"(?s)oddness over.*another embedding model"):
        shc.predict(work.store, None, work.folder / "other", data=texts_on(topics[6:], 200))
