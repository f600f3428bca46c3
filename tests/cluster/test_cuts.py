import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering

import scalable_hc as shc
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
