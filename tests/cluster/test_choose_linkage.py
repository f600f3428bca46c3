from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import scalable_hc as shc
from benchmarks.shapes import ari_on_shapes, compare, shapes_in_noise
from tests.helpers import blobs, canonical, columns_of, segments


def auto(k, **options):
    return shc.HierarchicalClustering(k, linkage="auto", **options)


@pytest.mark.parametrize("n_rows", [3000, 30_000])
def test_shapes_get_genie(n_rows):
    rows, truth = shapes_in_noise(n_rows, n_shapes=4)
    fitted = auto(4).fit(rows)
    assert fitted.linkage_ == "genie"
    assert ari_on_shapes(truth, fitted.labels_) > 0.99
    assert (fitted.predict(rows) == fitted.labels_).all()


@pytest.mark.parametrize("k", [4, "auto", "3..6"])
def test_round_groups_get_ward(k):
    rows, truth = blobs(6000)
    fitted = auto(k).fit(rows)
    assert fitted.linkage_ == "ward"
    assert adjusted_rand_score(truth, fitted.labels_) == 1


def test_tiny_groups_far_out_get_single_linkage():
    rows, truth = shapes_in_noise(1000, n_shapes=2, noise_share=0)
    corners = np.repeat([[3, 3], [-3, 3]], 3, axis=0) + np.random.default_rng(0).normal(
        0, 0.03, (6, 2)
    )
    fitted = auto(4).fit(np.vstack([rows, corners]))
    assert fitted.linkage_ == "single"
    assert canonical(fitted.labels_) == canonical([*truth, 2, 2, 2, 3, 3, 3])


def test_k_is_found_for_shapes_too():
    rows, truth = shapes_in_noise(3000, n_shapes=2, noise_share=0)
    assert canonical(auto("auto").fit_predict(rows)) == canonical(truth)


@pytest.mark.parametrize("n_distinct", [1, 2, 3])
def test_very_few_distinct_rows(n_distinct):
    rows = np.arange(n_distinct).repeat(5)[:, None]
    assert canonical(auto(n_distinct).fit_predict(rows)) == rows[:, 0].tolist()


def test_the_store_keeps_the_choice(work):
    rows, truth = shapes_in_noise(20_000, n_shapes=4)
    work.write(columns_of(rows))
    settings = ["--set", "tree.linkage=auto", "--set", "features.scale=none"]
    printed = work.command("run", "--input", "table", "--output", "store", "-k", 4, *settings)
    assert "linkage = genie. Its borders follow gaps" in printed.stderr
    run = shc.load(work.store)
    tree = run.summary["tree"]
    assert run.model.method.linkage == tree["linkage"] == "genie"
    assert ari_on_shapes(truth, segments(run)) > 0.99
    assert "borders follow gaps" in Path(run.report_path).read_text("utf-8")
    predicted = shc.predict(work.store, work.table, work.folder / "scored")
    assert (segments(predicted) == segments(run)).all()

    for seed, named in enumerate(["auto", "genie"]):
        work.write(columns_of(rows + np.random.default_rng(seed).normal(0, 0.01, rows.shape)))
        updated = work.update(tree_linkage=named)
        assert ari_on_shapes(truth, segments(updated)) > 0.99
        assert not updated.summary["quality"]["stale"]
    finer = shc.cut(work.store, k=6).summary
    assert finer["k"] == 6
    assert finer["tree"]["linkage_reason"] == tree["linkage_reason"]


def test_what_auto_cannot_do():
    rows = blobs(30)[0]
    with pytest.raises(shc.ConfigError, match="height"):
        auto(None, distance_threshold=1).fit(rows)
    with pytest.raises(shc.ConfigError, match="connectivity"):
        auto(2, connectivity=np.ones((30, 30))).fit(rows)
    with pytest.raises(shc.ConfigError, match="HierarchicalClustering"):
        shc.linkage(rows, "auto")


def test_the_benchmark_at_toy_size(capsys):
    compare(["auto", "ward"], 20_000, k=4)
    aris = [float(line.split("|")[3]) for line in capsys.readouterr().out.splitlines()]
    assert aris[0] > 0.99 > aris[1]
