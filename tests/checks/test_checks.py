"""Checks see the worst case of what they are named for, and none can vanish."""

import numpy as np
import pyarrow as pa
import pytest

import scalable_hc as shc
from tests.helpers import customers

pytestmark = pytest.mark.usefixtures("no_stability")

N = 6000
RNG = np.random.default_rng(0)


def check_of(run, name):
    return next(check for check in run.summary["checks"] if check["name"] == name)


def held_update(work, **settings):
    with pytest.raises(shc.HeldBack) as held:
        work.update(**settings)
    return held.value.run


@pytest.mark.parametrize(
    "ids",
    [np.arange(N).astype(str), np.arange(N) * 1.0, np.arange(N) + 10 * N, pa.nulls(N, pa.int64())],
    ids=["text", "floats", "new keys", "null"],
)
def test_ids_that_cannot_be_found_again_fail_kept(work, ids):
    work.write(customers(N))
    work.run(4)
    work.write(customers(N) | {"id": ids})
    check = check_of(held_update(work), "kept")
    assert (check["passed"], check["measured"], check["value"]) == (False, False, 0)
    assert "--set checks.kept=null" in check["subject"]


def test_a_table_whose_ids_are_new_each_week_is_held_only_once(work):
    work.write(customers(N))
    work.run(4)
    work.write(customers(N) | {"id": np.arange(N) + N})
    shc.publish(work.store, held_update(work).run_id)
    work.write(customers(N) | {"id": np.arange(N) + 2 * N})
    assert work.update().status == "published"


def test_one_id_on_many_rows_of_a_large_table_is_measured(work):
    columns = customers(600_000, n_features=1)
    work.shard(columns | {"id": np.where(RNG.random(600_000) < 0.3, -1, columns["id"])}, 3)
    with pytest.raises(shc.HeldBack) as held:
        work.run(4, input_id="id", micro_clusters=16)
    assert check_of(held.value.run, "duplicate_ids")["value"] == pytest.approx(0.3, abs=0.01)


def test_ids_that_begin_to_repeat_hold_an_update_until_someone_accepts_them(work):
    table = pa.table(customers(N))
    work.write(table)
    work.run(4)
    work.write(pa.concat_tables([table, table[:300]]))
    held = held_update(work)
    assert [check["name"] for check in held.summary["checks"] if not check["passed"]] == [
        "duplicate_ids"
    ]
    shc.publish(work.store, held.run_id)
    work.write(pa.concat_tables([table, table[:310]]))
    assert work.update().status == "published"


def test_a_new_text_value_is_drift(work):
    plans = RNG.choice(["basic", "plus"], N)
    work.write(customers(N) | {"plan": plans})
    work.run(4, features_columns=["x0", "plan"])
    work.write(customers(N) | {"plan": np.where(RNG.random(N) < 0.59, "gold", plans)})
    assert "'plan'" in check_of(held_update(work), "drift")["subject"]


def test_heavy_weights_do_not_hide_a_column_of_nulls(work):
    columns = customers(N) | {"w": RNG.lognormal(0, 4, N)}
    work.write(columns)
    work.run(4, input_weight="w")
    work.write(columns | {"x1": pa.nulls(N, pa.float64())})
    assert not check_of(held_update(work), "drift")["passed"]


@pytest.mark.parametrize(("decay", "check"), [("values", "drift"), ("rows", "row_change")])
def test_slow_decay_is_held_until_someone_accepts_it(work, decay, check):
    table, luck = pa.table(customers(N)), RNG.random(N)

    def write_week(week):
        if decay == "rows":
            work.write(table.filter(luck >= 0.08 * week))
        else:
            x1 = pa.array(table["x1"].to_numpy(), mask=luck < 0.03 * week)
            work.write(table.set_column(2, "x1", x1))

    write_week(0)
    first = work.run(4)
    with pytest.raises(shc.HeldBack, match=f"checks.{check}.*since run {first.run_id}") as held:
        for week in range(1, 10):
            write_week(week)
            work.update()
    shc.publish(work.store, held.value.run.run_id)
    write_week(week + 0.5)
    assert work.update().status == "published"


def test_drift_takes_a_limit_for_each_column(work):
    rows = customers(1000)
    work.write(rows)
    work.run(4, checks_kept=None)
    work.write(rows | {"x0": rows["x0"] + 30, "x1": rows["x1"] + 30})
    for limits, limit in (
        ({"x0": 99}, 0.25),
        ({"x0": None, "*": 0.5}, 0.5),
        ({"x1": 1, "*": 99}, 1),
    ):
        check = check_of(held_update(work, checks_drift=limits), "drift")
        assert (check["subject"][-4:], check["limit"], check["others"]) == ("'x1'", limit, "")
    with pytest.raises(shc.ConfigError, match="Did you mean 'x1'"):
        work.update(checks_drift={"x11": 1})
    assert work.update(checks_drift={"x0": None, "x1": 99}).status == "published"
