import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import fcluster
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.pairwise import cosine_similarity

import scalable_hc as shc
from benchmarks.tables import Embeddings
from scalable_hc.cluster.fit import fit
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.options import Method
from scalable_hc.cluster.recipe import Recipe
from tests.helpers import blobs, canonical, segments


def triplets():
    """More tight groups than there are micro-clusters by default."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(600, 12)).repeat(3, axis=0) + rng.normal(0, 0.02, (1800, 12))


@pytest.mark.parametrize("linkage", ["ward", "single", "average", "complete"])
def test_by_default_a_threshold_holds_for_the_rows(work, linkage):
    rows, options = triplets(), {"linkage": linkage, "distance_threshold": 0.5}
    right = canonical(AgglomerativeClustering(None, **options).fit_predict(rows))
    assert canonical(shc.HierarchicalClustering(None, **options).fit_predict(rows)) == right
    assert canonical(segments(work.cluster(rows, tree_linkage=linkage, cut_height=0.5))) == right


def test_later_jobs_find_the_exact_tree(work):
    first = segments(work.cluster(triplets(), tree_linkage="complete", cut_height=0.5))
    assert canonical(segments(work.update(seed=1))) == canonical(first)
    assert shc.cut(work.store, k=550).summary["k"] == 550


@pytest.mark.parametrize(
    ("linkage", "cause"), [("ward", "finer"), ("centroid", "finer"), ("complete", "centroids")]
)
def test_micro_clusters_refuse_a_threshold_that_they_cannot_keep(work, linkage, cause):
    rows, message = triplets(), rf"{cause}.*micro.clusters: rows.*by number"
    fitted = shc.HierarchicalClustering(3, linkage=linkage, n_micro_clusters=64).fit(rows)
    with pytest.raises(shc.ConfigError, match=message):
        fitted.cut(distance_threshold=0.5)
    work.cluster(rows, 3, tree_linkage=linkage, micro_clusters=64)
    with pytest.raises(shc.ConfigError, match=message):
        shc.cut(work.store, height=0.5)


def test_ward_heights_count_all_rows_and_not_the_sample(work):
    rows, truth = blobs(200_000, k=2)
    sizes, means = np.bincount(truth), [rows[truth == group].mean(axis=0) for group in (0, 1)]
    last = np.sqrt(2 * sizes.prod() / sizes.sum()) * np.linalg.norm(means[0] - means[1])
    run = work.cluster(rows, cut_height=0.9 * last, micro_sample=5000)
    fitted = shc.HierarchicalClustering(distance_threshold=0.9 * last).fit(rows)
    assert run.summary["k"] == fitted.n_clusters_ == 2
    heights = [run.model.linkage_matrix[-1, 2], fitted.micro_linkage_matrix_[-1, 2]]
    np.testing.assert_allclose(heights, last, rtol=0.01)


def test_rows_that_do_not_fit_are_refused(monkeypatch):
    monkeypatch.setattr("scalable_hc.limits.memory_budget_bytes", lambda: 1 << 20)
    with pytest.raises(shc.ConfigError, match="in place of any height"):
        shc.HierarchicalClustering(linkage="average", distance_threshold=1).fit(triplets())


def topics(k, n_rows=3000, seed=1):
    table = next(Embeddings(n_rows, 64, k, seed=seed).shards())
    return np.stack(table["embedding"].to_numpy()), table["truth"].to_numpy()


@pytest.mark.parametrize(
    ("n_clusters", "options"),
    [("auto", {}), ("20..150", {}), ("auto", {"refine": False, "metric": "cosine"})],
)
def test_embeddings_get_about_as_many_segments_as_they_have_topics(n_clusters, options):
    rows, truth = topics(40)
    fitted = shc.HierarchicalClustering(n_clusters, random_state=0, **options).fit(rows)
    assert 30 <= fitted.n_clusters_ <= 48
    assert adjusted_rand_score(truth, fitted.labels_) > 0.8


def test_a_part_that_all_vectors_share_hides_no_topic():
    rows = topics(40)[0] + 0.25
    fitted = shc.HierarchicalClustering("auto", metric="cosine", random_state=0).fit(rows)
    assert 30 <= fitted.n_clusters_ <= 48


def test_a_cut_finds_the_topics_of_a_run_that_was_given_too_few(work):
    rows, _ = topics(40)
    table = pa.table({"embedding": list(rows)})
    settings = {"output.path": work.store, "cut.k": 5, "cut.stability": False}
    assert 30 <= shc.run(settings, data=table).summary["suggestion"]["k"] <= 48
    assert 30 <= shc.cut(work.store, "20..60").summary["k"] <= 48
    assert shc.load(work.store).model.suggestion.rule == "silhouette"


def test_the_silhouettes_that_decide_are_scikit_learns_less_their_price():
    rows = topics(30, n_rows=400)[0].astype(float)
    model = fit(Sample(rows.T.copy(), np.ones(400), whole=True), Recipe(Method(), None))
    assert model.suggestion.rule == "silhouette"
    leaf_of_row = model.leaves.of_block(rows.T.copy())
    distances = 1 - cosine_similarity(rows - rows.mean(axis=0)).clip(0) ** 2
    np.fill_diagonal(distances, 0)
    for k, score in model.suggestion.curve[::5]:
        labels = fcluster(model.tree.matrix, k, "maxclust")[leaf_of_row]
        right = silhouette_score(distances, labels, metric="precomputed") / k**0.28
        assert score == pytest.approx(right, abs=1e-4)


@pytest.mark.parametrize(("gap", "rule"), [(20, "jump"), (1.6, "error")])
def test_the_suggested_k_is_the_top_of_the_curve_that_a_run_keeps(work, gap, rule):
    rng = np.random.default_rng(0)
    rows = gap * np.eye(8)[rng.integers(5, size=6000)] + rng.normal(size=(6000, 8))
    suggested = work.cluster(rows, 3, cut_stability=False).summary["suggestion"]
    curve = {point["k"]: point["value"] for point in suggested["curve"]}
    assert (suggested["rule"], suggested["k"], max(curve, key=curve.get)) == (rule, 5, 5)
    assert dict(shc.load(work.store).model.suggestion.curve) == curve
