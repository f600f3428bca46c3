"""A pilot of a few pieces stands only where the others are alike."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from scalable_hc.config.load import load_config
from scalable_hc.engine import Engine
from scalable_hc.passes.pilot import are_alike, draw_pilot
from scalable_hc.passes.sample import SamplePlan
from scalable_hc.tables.table import open_table
from tests.helpers import blobs, column_of, columns_of, labels, segments

SHARDS, SHARD_ROWS = 40, 33_000
SETTINGS = {"micro_clusters": 128, "micro_sample": 32_768, "features_scale": "standard"}


@pytest.fixture
def table():
    return blobs(SHARDS * SHARD_ROWS, 4)


def centres_from(run):
    return run.summary["input"]["centres_from"]


def test_alike_shards_are_read_once_but_all_are_sampled(work, table):
    rows, truth = table
    shard = np.arange(len(rows)) // SHARD_ROWS
    work.shard(columns_of(rows) | {"era": np.where(shard < 2, "early", "late")}, SHARDS)
    run = work.run(4, **SETTINGS)
    assert centres_from(run) == "pilot"
    assert adjusted_rand_score(truth[::50], segments(run)[::50]) > 0.999
    assert run.saved.row_stats.sample["era"].to_pylist().count("early") == pytest.approx(
        1638, rel=0.1
    )
    assert labels(work.fresh(4, engine_workers=1, **SETTINGS)).equals(labels(run))


def test_a_pilot_serves_a_sorted_table(work, table):
    rows, truth = table
    work.shard(columns_of(rows[np.argsort(truth, kind="stable")]), SHARDS)
    run = work.run(4, **SETTINGS)
    assert centres_from(run) == "pilot"
    assert adjusted_rand_score(np.sort(truth)[::50], segments(run)[::50]) > 0.999


@pytest.mark.parametrize("start", ["one group", "too much of one group"])
def test_a_pilot_falls_where_each_shard_starts_unlike_the_rest(work, table, start):
    rows, truth = table
    luck = np.random.default_rng(0).random(len(rows))
    rank = truth if start == "one group" else luck * np.where(truth == 0, 0.5, 1)
    order = np.lexsort([rank, np.arange(len(rows)) // SHARD_ROWS])
    work.shard(columns_of(rows[order]), SHARDS)
    run = work.run(4, **SETTINGS)
    assert centres_from(run) == "all shards"
    assert adjusted_rand_score(truth[order][::50], segments(run)[::50]) > 0.999
    work.shard(columns_of(rows[order] + 0.01), SHARDS)
    assert centres_from(work.update()) == "all shards"


@pytest.mark.parametrize("distance", [30, 1e7])
def test_a_small_group_in_one_shard_gets_its_own_micro_clusters(work, table, distance):
    rows, group = table[0], slice(-len(table[0]) // 500, None)
    rows[group] = (
        rows[0] + [distance, 0, 0, 0] + np.random.default_rng(0).normal(size=rows[group].shape)
    )
    work.shard(columns_of(rows), SHARDS)
    run = work.run(4, **SETTINGS)
    leaves = segments(run, "micro_cluster")
    assert np.isin(leaves, leaves[group]).sum() == len(rows[group])
    assert column_of(run, "x0")["wild"] == 0


def rare_rows(place):
    """Return 0.1% of the rows of 24 shards, of which a pilot reads shards 0, 7, 15 and 23."""
    count = 24 * SHARD_ROWS // 1000

    def among(first_shard, n_shards=1):
        chosen = np.random.default_rng(0).choice(n_shards * SHARD_ROWS, count, replace=False)
        return first_shard * SHARD_ROWS + chosen

    return {
        "first shard": among(0),
        "middle shard": among(11),
        "last shard": among(23),
        "tail of a shard": 8 * SHARD_ROWS - 1 - np.arange(count),
        "thinly over six shards": among(9, 6),
        "thinly, and a few in the pilot": np.append(among(9, 6), np.arange(6)),
    }[place]


def write_with_group(work, rare):
    rng = np.random.default_rng(0)
    rows = 6 * np.eye(4, 3)[rng.integers(4, size=24 * SHARD_ROWS)]
    rows[rare] = 26
    work.shard(columns_of(rows + rng.normal(size=rows.shape)), 24, use_dictionary=False)


@pytest.mark.parametrize(
    "place",
    [
        *("first shard", "middle shard", "last shard", "tail of a shard"),
        *("thinly over six shards", "thinly, and a few in the pilot"),
    ],
)
def test_a_far_off_group_gets_its_segment_wherever_it_lies(work, place):
    rare = rare_rows(place)
    write_with_group(work, rare)
    found = segments(work.run(5, **SETTINGS))
    assert set(np.flatnonzero(found == found[rare[0]])) == set(rare)


def test_an_update_fits_again_for_a_new_group_but_not_for_one_that_it_knows(work):
    rare = rare_rows("thinly over six shards")
    write_with_group(work, rare[:0])
    work.run(5, **SETTINGS)
    write_with_group(work, rare)
    assert centres_from(work.update()) == "all shards"
    work.run(5, **SETTINGS)
    assert centres_from(work.update(seed=1)) == "pilot"


@pytest.mark.parametrize(("tails", "scale"), [("lognormal", "auto"), ("pareto", "standard")])
def test_a_pilot_stands_on_heavy_tails(work, tails, scale):
    rows = getattr(np.random.default_rng(0), tails)(1.5, size=(24 * SHARD_ROWS, 3))
    work.shard(columns_of(rows), 24, use_dictionary=False)
    assert centres_from(work.run(5, **SETTINGS | {"features_scale": scale})) == "pilot"


def test_a_column_that_varies_only_outside_the_pilot_is_a_feature(work, table):
    flag = np.arange(len(table[0])) >= len(table[0]) - SHARD_ROWS // 2
    work.shard(columns_of(table[0]) | {"flag": flag}, SHARDS)
    assert "flag" in work.run(4, **SETTINGS).summary["features"]
    assert segments(work.fresh(2, features_columns="flag", **SETTINGS)).tolist() == flag.tolist()
    assert work.fresh(2, features_exclude=["x0", "x1", "x2", "x3"], **SETTINGS).summary["k"] == 2


def test_a_pilot_stands_on_vectors_with_few_rows_to_a_centre(work):
    rows, truth = blobs(SHARDS * SHARD_ROWS // 2, 32, spread=8)
    vectors = pa.FixedSizeListArray.from_arrays(rows.astype(np.float32).ravel(), 32)
    work.shard({"vector": vectors}, SHARDS // 2, use_dictionary=False)
    run = work.run(4, features_columns="vector", micro_clusters=256, micro_sample=4096)
    assert centres_from(run) == "pilot"
    assert adjusted_rand_score(truth[::50], segments(run)[::50]) > 0.999
    assert run.saved.row_stats.sample["vector"].type.value_type == pa.float32()


@pytest.mark.parametrize(("samples_in_12_pieces", "has_pilot"), [(1.2, True), (0.4, False)])
def test_a_narrow_filter_never_leaves_a_pilot_with_few_rows(work, samples_in_12_pieces, has_pilot):
    work.shard({"slot": np.arange(SHARDS * SHARD_ROWS) % SHARD_ROWS}, SHARDS)
    config = load_config(None, work.overrides(None, {"input_filter": ["slot", "<", 500]}))
    size = int(12 * 500 / samples_in_12_pieces)
    with Engine() as engine:
        plan = SamplePlan(open_table(config.input, engine), {"slot": "number"}, 1, size, seed=0)
        pilot = draw_pilot(plan, engine, most_pieces=12)
    assert pilot.fitted_on.rows.num_rows > 0.9 * size if has_pilot else pilot is None


N, RNG = 5000, np.random.default_rng(0)
SAME = {
    "number": lambda: RNG.lognormal(size=N),
    "text": lambda: RNG.choice(["a", "b"], N),
    "vector": lambda: RNG.normal(size=(N, 4)).tolist(),
}


def verdict(kind, *pieces):
    rows = pa.table({"x": pa.chunked_array([pa.array(piece) for piece in pieces])})
    return are_alike(rows, [N] * len(pieces), {"x": kind})


@pytest.mark.parametrize("kind", SAME)
def test_pieces_of_one_population_are_alike(kind):
    assert verdict(kind, *(SAME[kind]() for _ in range(4)))


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        ("number", RNG.lognormal(0.2, size=N)),
        ("number", RNG.lognormal(0, 2, size=N)),
        ("number", np.where(RNG.random(N) < 0.3, np.nan, RNG.lognormal(size=N))),
        ("text", RNG.choice(["a", "b", "c"], N)),
        ("vector", RNG.normal([0, 0, 0.3, 0], size=(N, 4)).tolist()),
    ],
)
def test_one_odd_piece_shows(kind, odd):
    assert not verdict(kind, SAME[kind](), SAME[kind](), SAME[kind](), odd)
