import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.columns.missing import find_placeholders
from tests.columns.fitted import fitted
from tests.helpers import column_of, labels, segments

N = 4000
rng = np.random.default_rng(0)
AGE, RATING = rng.integers(18, 91, N), rng.integers(1, 6, N)
INCOME = rng.lognormal(10.5, 0.5, N).round()
GAINS = np.where(rng.random(N) < 0.08, rng.lognormal(8.5, 0.8, N).clip(max=41_310).round(), 0)


def found(values, codes, share):
    coded = np.repeat(np.array(codes, float), int(share * N))
    return find_placeholders(np.sort(np.append(values, coded)))


@pytest.mark.parametrize(
    ("values", "codes", "share"),
    [
        (RATING, [-999], 0.01),
        (RATING, [9999], 0.002),
        (RATING, [1000], 0.02),
        (RATING, [-1], 0.02),
        (RATING, [97, 98, 99], 0.02),
        (RATING, [9], 0.2),
        (RATING, [8], 0.02),
        (RATING, [-1, 7, 9], 0.02),
        (RATING, [9, 99], 0.02),
        (RATING % 2 + 1, [9], 0.02),
        (AGE % 7 + 1, [9], 0.02),
        (AGE % 11, [77, 88, 99], 0.02),
        (RATING / 2, [99], 0.02),
        (RATING % 2, [-9], 0.05),
        (AGE, [-999], 0.2),
        (AGE, [-1], 0.05),
        (AGE, [999], 20),
        (AGE, [-9, -8, 999], 0.03),
        (np.append(AGE, [450, 1985]), [999], 0.05),
        (INCOME, [-999], 0.01),
        (INCOME, [999_999], 0.01),
        (rng.normal(12, 8, N), [-999.9], 0.01),
        (rng.integers(366, size=N), [-1], 0.1),
        (rng.integers(366, size=N), [999], 0.1),
        (-rng.integers(18_000, size=N), [365_243], 0.2),
    ],
)
def test_placeholders_are_found(values, codes, share):
    assert found(values, codes, share) == tuple(codes)


@pytest.mark.parametrize(
    ("values", "real", "share"),
    [
        (rng.normal(700, 5, N), [0], 0.3),
        (GAINS, [99_999], 0.005),
        (INCOME.clip(max=99_999), [99_999], 0.05),
        (rng.pareto(1, N).clip(max=999), [999], 0.002),
        (AGE, [99], 0.01),
        (rng.choice([0, 19, 49], N), [999], 0.05),
        (np.zeros(N), [999], 0.05),
        (RATING, [50], 0.05),
        (AGE % 8 + 1, [9], 0.2),
        (AGE % 4 + 3, [8], 0.2),  # cylinders
        (AGE % 4 + 1, [8], 0.2),  # cores
        (RATING, [9, 12], 0.05),  # instalments
        (np.append(RATING, [6, 7]), [9], 0.002),  # a count's thin tail
        (rng.integers(2, size=N), [500], 0.05),
        (rng.random(N) / 20, [1], 0.5),
        (rng.integers(2, size=N), [-1], 0.5),
        (rng.poisson(4, N), [-1], 0.005),
        (rng.integers(1, 40, N), [-3, -2, -1], 0.01),
        (AGE, [-999], 1 / N),
    ],
)
def test_real_values_are_left_alone(values, real, share):
    assert found(values, real, share) == ()


@pytest.mark.parametrize("stored", [pa.int16(), pa.float32(), pa.string()], ids=str)
def test_a_placeholder_gives_the_result_of_a_null(work, stored):
    coded, runs = np.arange(N) % 5 == 0, []
    for age in (pa.array(AGE, mask=coded), pa.array(np.where(coded, -999, AGE)).cast(stored)):
        work.write({"age": age, "income": INCOME, "described": age})
        runs.append(
            work.fresh(4, features_columns=["age", "income"], features_describe="described")
        )
    assert labels(runs[0]).equals(labels(runs[1]))
    assert pq.read_table(f"{runs[0].path}/profiles.parquet") == pq.read_table(
        f"{runs[1].path}/profiles.parquet"
    )
    assert column_of(runs[1], "age")["missing"] == N // 5
    saved = shc.load(runs[1].store.path).model
    assert (saved.predict(pq.read_table(work.table)) == segments(runs[1])).all()


def test_missing_values_overrules_the_rule(work):
    coded = np.arange(N) % 5 == 0
    columns = {
        "real": np.where(coded, 999, AGE),
        "zero": np.where(coded, 0, AGE),
        "rough": np.where(coded, 40.1, AGE).astype(np.float32),
        "plan": np.where(coded, "unknown", "pro"),
    }
    work.write(columns)
    given = {"real": [], "zero": [0], "rough": ["40.1"], "plan": ["unknown"]}
    run = work.run(2, features_columns=list(columns), features_missing_values=given)
    assert [column_of(run, name)["missing"] for name in columns] == [0, N // 5, N // 5, N // 5]
    with pytest.raises(shc.ConfigError, match=r"missing_values names 'rael'.*'real'"):
        fitted(work, features_missing_values={"rael": []})


def test_init_shows_the_placeholders_and_its_config_runs(work):
    work.write({"age": np.where(np.arange(N) % 5, AGE, -999), "income": INCOME})
    printed = work.command("init", "--input", "table", check=True).stdout
    assert '"age": [-999.0]' in printed
    (work.folder / "job.yaml").write_text(printed)
    assert labels(shc.run(work.folder / "job.yaml")).equals(labels(work.fresh()))


def test_where_missing_values_are_errors_the_placeholder_is_named(work):
    work.write({"age": np.where(np.arange(N) % 5, AGE, -999)})
    with pytest.raises(shc.InputError, match=r"-999.*features\.missing_values"):
        work.run(2, features_missing="error")
