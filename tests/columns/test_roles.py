import datetime
import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import scalable_hc as shc
from scalable_hc.commands.init import init
from scalable_hc.tables import names
from tests.helpers import column_of, labels

pytestmark = pytest.mark.usefixtures("no_stability")


@pytest.mark.parametrize(
    "name",
    [
        "id",
        "CustomerID",
        "CUST_ID",
        "customerId",
        "CUSTOMERID",
        "zip",
        "Postal Code",
        "InvoiceNo",
        "UserIDs",
    ],
)
def test_ids_and_codes_by_name(name):
    assert names.is_id(name) or names.is_code(name)


@pytest.mark.parametrize(
    "name", ["paid", "valid", "monkey", "num_orders", "education-num", "cons.price.idx", "casino"]
)
def test_other_names(name):
    assert not (names.is_id(name) or names.is_code(name) or names.is_row_number(name))


@pytest.fixture
def messy(work):
    rng, n = np.random.default_rng(0), 400
    work.write(
        {
            "shop_id": rng.integers(5, size=n),
            "CustomerID": [f"C{row}" for row in range(n)],
            "counter": rng.permutation(n) + 1000,
            "zip": rng.integers(10_000, 99_999, n),
            "paid": rng.random(n) < 0.5,
            "has_promo_code": rng.random(n) < 0.5,
            "price": [Decimal(int(cents)) / 100 for cents in rng.integers(1, 9999, n)],
            "half": rng.random(n).astype(np.float16),
            "spend_to_date": rng.lognormal(5, 2, n),
            "created_at": rng.integers(1.6e9, 1.7e9, n),
            "joined": [datetime.date(2020, 1, 1 + row % 28) for row in range(n)],
            "constant": [7] * n,
            "nothing": pa.nulls(n, pa.float64()),
            "plan": rng.choice(["free", "pro"], n),
            "email": [f"{row}@example.com" for row in range(n)],
            "embedding": rng.random((n, 2)).tolist(),
            "größe": rng.random(n),
        }
    )
    return work


def test_every_column_gets_a_role_and_a_reason(messy):
    run = messy.run(3)
    assert run.summary["features"] == [
        "paid",
        "has_promo_code",
        "price",
        "half",
        "spend_to_date",
        "größe",
    ]
    assert run.summary["left_out"] == {
        "shop_id": "named like an id",
        "CustomerID": "named like an id, and distinct",
        "counter": "distinct integers that count the rows",
        "zip": "named like a code",
        "created_at": "a date or time written as a number",
        "joined": "a date or time",
        "constant": "constant",
        "nothing": "all missing",
        "plan": "text with few values",
        "email": "text with many values",
        "embedding": "a vector; list it in features.include to use it",
    }
    assert labels(run).column_names[0] == "CustomerID"
    assert column_of(run, "plan")["role"] == "profile"
    assert column_of(run, "spend_to_date")["transform"] == "asinh, then z-score"


def test_listing_overrules_auto(messy):
    listed = ["zip", "constant", "plan", "embedding", unicodedata.normalize("NFD", "größe")]
    run = messy.run(3, features_columns=listed, features_describe=["price", "joined", "email"])
    assert run.summary["features"] == ["zip", "constant", "plan", "embedding", "größe"]
    assert run.model.leaves.centroids.shape[1] == 7
    assert {column_of(run, name)["role"] for name in ("price", "joined", "email")} == {"profile"}


@pytest.mark.parametrize("command_line", [[], ["--output", "kept here"]])
def test_the_config_from_init_runs_unchanged_and_equals_auto(messy, command_line):
    printed = messy.command("init", "--input", "table", *command_line, check=True).stdout
    assert '"zip"' in printed and "named like a code" in printed
    (messy.folder / "elsewhere").mkdir()
    (messy.folder / "elsewhere/job.yaml").write_text(printed)
    assert labels(shc.run(messy.folder / "elsewhere/job.yaml")).equals(labels(messy.fresh()))


def test_the_config_from_init_runs_where_ids_repeat(work):
    work.write({"id": [1, 1, 2, 3], 'a "b": #c\n': [1.0, 2, 3, 9]})
    (work.folder / "job.yaml").write_text(work.command("init", "--input", "table").stdout)
    assert shc.run(work.folder / "job.yaml").status == "published"


@pytest.mark.parametrize("n_repeats", [1, 30])
def test_the_config_from_init_still_catches_rows_delivered_twice(work, n_repeats):
    def deliver(n_twice):
        rows = np.append(np.arange(5000), np.arange(n_twice))
        work.write({"id": rows, "spend": np.sin(rows)})

    deliver(n_repeats)
    config = work.folder / "job.yaml"
    config.write_text(init([str(work.table)], str(work.store)))
    assert shc.run(config, {"cut.k": 2}).status == "published"
    deliver(500)
    with pytest.raises(shc.HeldBack, match="duplicate_ids"):
        shc.update(config, {"cut.k": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features_columns": ["Price"]}, "features.columns names 'Price'.*Did you mean 'price'"),
        ({"features_exclude": "pirce"}, "Did you mean 'price'"),
        ({"features_columns": "price, half"}, r"\[a, b\]"),
        ({"input_id": "customer_id"}, "Did you mean 'CustomerID'"),
        ({"input_weight": "plan"}, "not numeric"),
        ({"features_importance": {"zip": 2}}, "not a feature: named like a code"),
        ({"features_scale": {"pric": "none"}}, "Did you mean 'price'"),
        ({"features_columns": ["joined"]}, "Derive a number"),
        ({"features_columns": ["price"], "features_describe": ["price"]}, "both list"),
        ({"input_id": "email", "features_describe": "email"}, "is input.id"),
    ],
)
def test_a_setting_that_does_not_suit_the_table(messy, settings, message):
    with pytest.raises(shc.ConfigError, match=message):
        messy.run(3, **settings)


def test_too_many_features_or_categories(work):
    work.write({f"x{n}": [1.0, 2.0] for n in range(5001)})
    with pytest.raises(shc.ConfigError, match="5,001 features, over the limit of 5,000"):
        work.run(2)
    work.write({"word": [f"w{n}" for n in range(1001)], "wide": [[0.0] * 5001] + [None] * 1000})
    with pytest.raises(shc.ConfigError, match="the limit is 1,000"):
        work.run(2, features_columns="word")
    with pytest.raises(shc.ConfigError, match="5,001 features"):
        work.run(2, features_columns="wide")
