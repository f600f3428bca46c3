"""Which column `auto` takes for the id, and that no measure is mistaken for one."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalable_hc.columns.ids import numbers_the_rows
from scalable_hc.tables.schema import Column
from tests.columns.fitted import fitted
from tests.helpers import labels

pytestmark = pytest.mark.usefixtures("no_stability")

N = 3000
POSITION = ("_file", "_row")


def measures(n=N, seed=0):
    rng = np.random.default_rng(seed)
    return {"spend": rng.lognormal(4, 1, n), "visits": rng.poisson(9, n), "age": rng.random(n)}


def drawn(low, high, n=N):
    return low + np.random.default_rng(1).choice(high - low, n, replace=False)


IDS = {
    "with gaps": drawn(100_000, 130_000),
    "in steps of ten": 10 * drawn(0, 9000),
    "sparse and ascending": np.sort(drawn(0, 10**9)),
    "nine digits": drawn(10**8, 10**9),
    "hashes": drawn(0, 2**62),
    "unknown on a third": np.where(np.arange(N) % 3, drawn(1, 20_000), 0),
    "floats, some missing": np.where(np.arange(N) % 99, drawn(0, 20_000), np.nan),
    "digits as text": drawn(0, 30_000).astype(str),
    "padded": [f"{n:07}" for n in drawn(0, 10**6)],
    "prefixed": [f"K-{n}" for n in drawn(0, 10**6)],
    "uuids": [str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(N)],
}


@pytest.mark.parametrize("form", IDS)
def test_values_show_an_id_whatever_its_name(work, form):
    work.write({"asiakas": IDS[form], **measures()})
    encoder, roles = fitted(work)
    assert roles.ids == ("asiakas",)
    assert [column.name for column in encoder.columns] == list(measures())


@pytest.mark.parametrize(
    "name",
    ["SK_ID_CURR", "ID_Cliente", "cust_num", "Kundennummer", "cod_socio", "客户ID", "num_cliente"],
)
def test_a_name_tips_the_balance_where_values_are_only_distinct(work, name):
    values = drawn(0, 10**7, 300)
    work.write({**measures(300), name: values, "bytes": values[::-1]})
    encoder, roles = fitted(work)
    assert (roles.ids, encoder.features[-1].name, encoder.width) == ((name,), "bytes", 4)


def test_an_id_is_found_beside_listed_features(work):
    work.write({**measures(), "asiakas": IDS["with gaps"]})
    assert labels(work.run(2, features_columns="spend")).column_names[0] == "asiakas"


def test_values_belie_a_name(work):
    rng = np.random.default_rng(0)
    kept = {
        "minutes_on_phone": rng.random(N) * 90,
        "has_promo_code": rng.integers(2, size=N),
        "cod_orders": rng.poisson(2, N),
        "id_checks": rng.poisson(1, N),
        "education-num": rng.integers(1, 17, N),
        "order_num": rng.integers(300, size=N),
    }
    codes = {"ID_Tienda": rng.integers(1, 9, N), "cod_postal": rng.integers(1000, 9000, N)}
    work.write(kept | codes)
    assert [column.name for column in fitted(work)[0].features] == list(kept)


def test_a_code_that_starts_out_like_a_flag_is_no_feature(work):
    work.write({"shop_id": np.arange(60_000) // 12_000, **measures(60_000)})
    assert fitted(work)[1].by_column["shop_id"].reason == "named like an id"


@given(st.integers(20, 20_000), st.floats(0.1, 1e4), st.sampled_from(["uniform", "lognormal"]))
def test_a_measure_of_any_range_is_no_id(n, range_per_row, shape):
    values = np.round(getattr(np.random.default_rng(n), shape)(size=n) * n * range_per_row)
    assert not numbers_the_rows(Column("balance"), values, False, rows=n, stored_rows=50 * n)


def test_amounts_that_span_the_row_count_are_features(work):
    rng, n = np.random.default_rng(0), 200_000
    work.write({"balance_cents": rng.integers(n, size=n), "rare": np.arange(n) % 2000 == 0})
    for settings in ({}, {"input_filter": ["rare", "==", True]}):
        encoder, roles = fitted(work, size=10_000, **settings)
        assert (encoder.features[0].name, roles.ids) == ("balance_cents", POSITION)


def test_a_counter_is_the_id_under_a_narrow_filter_too(work):
    work.write({**measures(100_000), "n": np.arange(100_000)})
    assert fitted(work, input_filter=["age", "<", 0.002])[1].ids == ("n",)


@pytest.mark.parametrize("name", [None, "customer"])
@pytest.mark.parametrize("n_files", [1, 3])
def test_an_index_that_starts_again_is_no_id(work, name, n_files):
    frames = [pd.DataFrame(measures(15_000, seed)).query("age < 0.8") for seed in range(3)]
    work.shard(pa.Table.from_pandas(pd.concat(frames).rename_axis(name)), n_files)
    encoder, roles = fitted(work)
    assert (roles.ids, encoder.width) == (POSITION, 3)


@pytest.mark.parametrize(
    ("name", "ids"), [("CUST_ID", IDS["prefixed"]), ("asiakas", IDS["with gaps"])]
)
@pytest.mark.parametrize("n_files", [1, 2])
def test_rows_delivered_twice_keep_their_id_and_are_reported(work, name, ids, n_files):
    rows = pa.table({name: ids, **measures()})
    work.shard(pa.concat_tables([rows, rows]), n_files)
    run = work.run(2)
    check = next(check for check in run.summary["checks"] if check["name"] == "duplicate_ids")
    assert (labels(run).column_names[0], check["value"], check["passed"]) == (name, 1, False)


def test_a_second_snapshot_does_not_cost_a_table_its_id(work):
    for week in range(2):
        work.write({"CUST_ID": IDS["prefixed"], **measures(seed=week)}, f"week-{week}.parquet")
    assert fitted(work)[1].ids == ("CUST_ID",)


def test_addresses_are_never_copied_into_the_labels(work):
    work.write({"contact": [f"u{n}@example.com" for n in range(N)], **measures()})
    assert fitted(work)[1].ids == POSITION
