import io
import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.decomposition import PCA

import scalable_hc as shc
from scalable_hc.report.plots import DARK_PALETTE, PALETTE, UNCUT, project
from tests.helpers import blobs, segments


@pytest.fixture(params=["run", "estimator"])
def fitted(request, work):
    rows = blobs(2000, 2)[0]
    if request.param == "estimator":
        return shc.HierarchicalClustering(4).fit(rows)
    work.write({"$a^{$": rows[:, 0], "b": rows[:, 1]})
    return work.run(4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"leaves": 12}, {"truncate_mode": "lastp", "p": 12}),
        ({"level": 3}, {"truncate_mode": "level", "p": 2}),
    ],
)
def test_the_dendrogram_has_the_merges_that_scipy_draws(fitted, ours, theirs):
    ax = Figure().subplots()
    assert fitted.plot_dendrogram(ax, **ours) is ax
    matrix = fitted.model.linkage_matrix if isinstance(fitted, shc.Run) else fitted.linkage_matrix_
    expected = sorted(
        link[1] for link in hierarchy.dendrogram(matrix, no_plot=True, **theirs)["dcoord"]
    )
    assert sorted(line[-1, 1] for line in ax.collections[0].get_segments())[::2] == expected
    assert {to_hex(c).upper() for c in ax.collections[0].get_colors()} == {
        *PALETTE[:4],
        UNCUT.upper(),
    }


def ticks(labels):
    return [label.get_text() for label in labels]


def test_the_dendrogram_names_its_segments(work):
    work.cluster(blobs(1500, 4, k=30)[0], 30, cut_stability=False)
    run = shc.edit(work.store, names={0: "Billing $x^{$"})
    ax = run.plot_dendrogram(Figure().subplots(), leaves=30, labels={1: "Cards"})
    ax.figure.savefig(io.BytesIO())
    names = {0: " Billing $x^{$", 1: " Cards"}
    expected = [
        f"{s['id']}{names.get(s['id'], '')}: {s['share']:.1%}" for s in run.summary["segments"]
    ]
    assert sorted(ticks(ax.get_xticklabels())) == sorted(expected)


@pytest.mark.parametrize("kind", ["run", "estimator"])
def test_the_dendrogram_takes_a_label_for_each_row(work, kind):
    rows, names = blobs(12, 2)[0], list("abcdefghijkl")
    fitted = work.cluster(rows, 3) if kind == "run" else shc.HierarchicalClustering(3).fit(rows)

    def drawn(**options):
        return fitted.plot_dendrogram(Figure().subplots(), **options)

    ax = drawn(labels=names)
    order = [names.index(name) for name in ticks(ax.get_xticklabels())]
    joins = {x: height for (x, y), (_, height), _ in ax.collections[0].get_segments() if y == 0}
    first_joins = squareform(hierarchy.cophenet(hierarchy.ward(rows))) + np.diag([np.inf] * 12)
    assert [joins[x] for x in range(12)] == pytest.approx(first_joins.min(axis=1)[order], rel=1e-4)
    assert re.fullmatch(
        "[a-l] and 11 more", *ticks(drawn(labels=names, leaves=1).get_xticklabels())
    )
    with pytest.raises(shc.ConfigError, match="2 entries for 12 rows"):
        drawn(labels=["a", "b"])


def test_the_heat_map_has_each_segments_means_in_the_order_of_its_tree(fitted):
    rows = blobs(2000, 2)[0]
    labels = segments(fitted) if isinstance(fitted, shc.Run) else fitted.labels_
    ax = fitted.plot_profiles(Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    ids = [int(text.partition(":")[0]) for text in ticks(ax.get_yticklabels())]
    columns = [int(name in ("b", "x1")) for name in ticks(ax.get_xticklabels())]
    means = np.array([rows[labels == id_].mean(axis=0) for id_ in ids])
    written = np.reshape([float(text.get_text()) for text in ax.texts], (4, 2))
    np.testing.assert_allclose(written, means[:, columns], rtol=6e-3)
    contrasts = (means - rows.mean(axis=0)) / rows.std(axis=0)
    np.testing.assert_allclose(ax.images[0].get_array(), contrasts[:, columns], atol=1e-4)
    tree = ax.child_axes[0].collections[0]
    stems = zip(tree.get_segments(), tree.get_colors(), strict=True)
    colours = {line[0, 1]: to_hex(colour).upper() for line, colour in stems if line[0, 0] == 0}
    assert colours == {y: PALETTE[id_] for y, id_ in enumerate(ids)}


def test_two_features_are_drawn_as_they_are(fitted):
    ax = fitted.plot_segments(Figure().subplots())
    assert sorted(ax.collections[0].get_offsets().tolist()) == sorted(blobs(2000, 2)[0].tolist())
    assert sorted(text.get_text() for text in ax.texts) == ["0", "1", "2", "3"]
    ax.figure.savefig(io.BytesIO())


def test_more_features_are_drawn_on_the_main_components():
    rows = blobs(500, 40, 6)[0]
    view = project(rows.T, [])
    found = np.column_stack([axis.values for axis in view])
    np.testing.assert_allclose(found, PCA(2, svd_solver="full").fit_transform(rows), atol=1e-6)


# Linear RGB as seen with full protanopia, deuteranopia and tritanopia (Machado et al., 2009).
VISIONS = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


@pytest.mark.parametrize("palette", [PALETTE, DARK_PALETTE])
@pytest.mark.parametrize("vision", VISIONS)
def test_colours_stay_apart_for_colour_blind_readers(vision, palette):
    seen = (np.array([to_rgb(colour) for colour in palette]) ** 2.2 @ np.transpose(vision)).clip(
        0, 1
    )
    x, y, z = np.cbrt(seen @ TO_XYZ.T).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 12
