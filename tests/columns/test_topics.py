"""Which columns a table of texts and vectors uses."""

import numpy as np
import pyarrow as pa
import pytest

import scalable_hc as shc
from scalable_hc.commands.init import init
from tests.columns.fitted import fitted
from tests.helpers import blobs, canonical, column_of, labels, segments

pytestmark = pytest.mark.usefixtures("no_stability")

N = 400


def documents(**more):
    vectors = pa.array(blobs(N, 8)[0].tolist(), pa.list_(pa.float32()))
    return {"id": np.arange(N), "embedding": vectors} | more


def numbered(pattern):
    return [pattern.format(n) for n in range(N)]


@pytest.mark.parametrize(
    ("columns", "settings", "expected"),
    [
        ({"tag": numbered("t_{}"), "frage": numbered("wo ist Paket {}")}, {}, ["frage"]),
        ({"title": numbered("on {}"), "body": numbered("a long word on {}")}, {}, ["body"]),
        ({"text": numbered("问题{}")}, {}, ["text"]),
        ({"customer": numbered("Ann Lee{}"), "address": numbered("{} Long Road")}, {}, []),
        ({"text": numbered("on {}")}, {"features_exclude": "text"}, []),
        ({"text": numbered("on {}")}, {"features_text": []}, []),
        ({"text": numbered("on {}")}, {"features_columns": "embedding"}, ["text"]),
        ({"a": numbered("x{}"), "b": numbered("y{}")}, {"features_text": ["a", "b"]}, ["a", "b"]),
    ],
)
def test_a_lone_vector_is_the_feature_and_free_text_is_found(work, columns, settings, expected):
    work.write(documents(**columns))
    run = work.run(4, **settings)
    assert run.summary["features"] == ["embedding"]
    assert [c["name"] for c in run.summary["columns"] if c["role"] == "text"] == expected
    assert shc.load(work.store).saved.row_stats.text_names == expected


@pytest.mark.parametrize("conditions", [[], ["text", "!=", "on 7"]])
def test_ids_and_texts_can_be_views_as_polars_writes_them(work, conditions):
    views = {name: pa.array(numbered("on {}"), pa.string_view()) for name in ("id", "text")}
    work.write(documents(**views))
    work.run(4, input_filter=conditions)
    kept = shc.load(work.store).saved.row_stats
    assert kept.sample_ids["id"].to_pylist() == kept.sample_texts["text"].to_pylist()


def embeddings():
    rows = blobs(N, 64, spread=9)[0] + 20
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows, {"id": np.arange(N), "v": pa.array(rows.tolist(), pa.list_(pa.float64()))}


def test_embeddings_are_compared_by_direction_from_their_mean(work):
    rows, columns = embeddings()
    work.write(columns)
    run = work.run(4)
    directions = rows - rows.mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    kept = run.saved.row_stats
    np.testing.assert_allclose(kept.scaled.block.T, directions[kept.sample_ids["id"]], atol=1e-9)
    assert work.update(seed=1).summary["changes"]["kept"] == 1

    (work.folder / "init.yaml").write_text(init([str(work.table)], str(work.folder / "other")))
    for config in (f"{run.path}/config.yaml", work.folder / "init.yaml"):
        again = shc.run(config, {"cut.k": 4, "cut.stability": False})
        assert again.model.encoder == run.model.encoder


def test_an_embedding_of_any_length_outranks_a_rating(work):
    rng, (rows, topics) = np.random.default_rng(0), blobs(N, 96, spread=12)
    rows = (rows + rng.normal(0, 12, 96)) * rng.lognormal(-2, 0.2, (N, 1))
    work.write({"id": np.arange(N), "stars": rng.integers(1, 6, N), "v": rows.tolist()})
    run = work.run(4)
    assert canonical(segments(run)) == canonical(topics)
    assert column_of(run, "stars")["role"] == "profile"


@pytest.mark.parametrize(
    "vectors",
    [
        lambda rng: rng.normal(size=(N, 96)).cumsum(axis=1),
        lambda rng: rng.poisson(3, (N, 96)),
        lambda rng: rng.normal(size=(N, 96)) * rng.lognormal(0, 2, 96),
    ],
    ids=["series", "counts", "packed measures"],
)
def test_other_long_vectors_are_no_embeddings(work, vectors):
    work.write({"id": np.arange(N), "v": vectors(np.random.default_rng(0)).tolist()})
    assert fitted(work)[1].by_column["v"].reason.startswith("the only vector")


@pytest.mark.parametrize(
    "settings",
    [
        {"features_columns": "v"},
        {"features_scale": "auto"},
        {"tree_metric": "cosine"},
        {"micro_clusters": "rows"},
        {"cut_k": "auto", "cut_height": 2},
    ],
)
def test_chosen_methods_stay_unscaled(work, settings):
    work.write(embeddings()[1])
    run = work.run(4, **settings)
    assert column_of(run, "v")["transform"] == "vector of 64, scale none"


def test_bytes_that_are_not_utf8_are_replaced(work):
    work.write(documents(text=pa.array([b"caf\xe9 au lait"] * N).view(pa.string())))
    run = work.run(2, features_text="text")
    assert run.summary["segments"][0]["central_text"] == "caf\ufffd au lait"


def test_beside_numbers_auto_takes_neither_vector_nor_text(work):
    work.write(documents(text=numbered("a word on {}"), x=np.random.default_rng(0).random(N)))
    run = work.run(4)
    assert [column_of(run, name)["role"] for name in ("embedding", "text")] == ["left out"] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features_text": "x"}, "not text"),
        ({"features_text": "text", "input_id": "text"}, "another use"),
        ({"features_text": "text", "features_describe": "text"}, "another use"),
    ],
)
def test_a_listed_text_must_be_text_with_no_other_use(work, settings, message):
    work.write(documents(text=numbered("a word on {}"), x=np.random.default_rng(0).random(N)))
    with pytest.raises(shc.ConfigError, match=message):
        work.run(4, **settings)


@pytest.mark.parametrize("n_shards", [1, 20])  # The second takes a pilot.
def test_the_kept_ids_and_texts_belong_to_the_kept_rows(work, n_shards):
    n = 20_000
    x, weights = np.random.default_rng(0).random(n), np.arange(n) % 5
    text = [f"row {row} " + "я" * 1200 * (row % 50 == 1) for row in range(n)]
    work.shard({"id": np.arange(n), "x": x, "w": weights, "note": text}, n_shards)
    settings = {"input_weight": "w", "micro_sample": 600, "features_text": "note"}
    for run in (work.run(3, **settings), work.update(seed=1)):
        kept = shc.load(work.store, run.run_id).saved.row_stats
        ids = kept.sample_ids["id"].to_numpy()
        assert kept.sample["x"].to_pylist() == x[ids].tolist()
        assert kept.sample_texts["note"].to_pylist() == [text[row][:1000] for row in ids]
        assert (labels(run)["micro_cluster"].to_numpy()[ids] == kept.sample_leaves).all()


@pytest.mark.parametrize(("n_numbers", "features"), [(2, ["v"]), (3, ["n0", "n1", "n2"])])
def test_an_embedding_outranks_a_few_numbers(work, n_numbers, features):
    numbers = np.random.default_rng(0).integers(1, 6, (n_numbers, N))
    work.write(embeddings()[1] | {f"n{n}": column for n, column in enumerate(numbers)})
    run = work.run(4)
    assert run.summary["features"] == features
    assert column_of(run, "n0")["role"] == ("profile" if features == ["v"] else "feature")


def test_a_counter_of_any_name_is_the_id_beside_an_embedding(work):
    work.write({"zeile": np.arange(N), "v": embeddings()[1]["v"]})
    run = work.run(4)
    assert (run.summary["features"], labels(run).column_names[0]) == (["v"], "zeile")
