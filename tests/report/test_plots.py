import io
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA

import scalable_hc as shc
from scalable_hc.report.plots import PALETTE, UNCUT, project
from tests.helpers import blobs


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


def test_two_features_are_drawn_as_they_are(fitted):
    ax = fitted.plot_segments(Figure().subplots())
    assert sorted(ax.collections[0].get_offsets().tolist()) == sorted(blobs(2000, 2)[0].tolist())
    assert sorted(text.get_text() for text in ax.texts) == ["0", "1", "2", "3"]
    ax.figure.savefig(io.BytesIO())


def test_more_features_are_drawn_on_the_main_components():
    rows = blobs(500, 40, 6)[0]
    view = project(rows.T, [])
    found = np.column_stack([view.x.values, view.y.values])
    np.testing.assert_allclose(found, PCA(2, svd_solver="full").fit_transform(rows), atol=1e-6)


# Linear RGB as seen with full protanopia, deuteranopia and tritanopia (Machado et al., 2009).
VISIONS = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


@pytest.mark.parametrize("vision", VISIONS)
def test_colours_stay_apart_for_colour_blind_readers(vision):
    seen = (np.array([to_rgb(colour) for colour in PALETTE]) ** 2.2 @ np.transpose(vision)).clip(
        0, 1
    )
    x, y, z = np.cbrt(seen @ TO_XYZ.T).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 12
