"""A latitude and its longitude are a point on the sphere."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import haversine_distances

from tests.columns.fitted import fitted, same_labels_everywhere
from tests.helpers import canonical, column_of, segments

pytestmark = pytest.mark.usefixtures("no_stability")


def around(towns, n_rows=420, spread=0.02):
    town = np.arange(n_rows) % len(towns)
    lat, lon = np.random.default_rng(0).normal(np.array(towns)[town], spread).T
    return {"lat": lat, "lon": (lon + 180) % 360 - 180}, town


@pytest.mark.parametrize("towns", [[[48, 2]], [[-17, 180]], [[89, 0], [89, 170], [-40, 60]]])
def test_distances_are_chords_in_kilometres(work, towns):
    places, _ = around(towns, 60, spread=0.2)
    work.write(places)
    found = pdist(fitted(work)[0].encode(pa.table(places)).block.T)
    angles = haversine_distances(np.radians(np.column_stack(list(places.values()))))
    assert found == pytest.approx(2 * 6371 * np.sin(angles / 2)[np.triu_indices(60, 1)], rel=1e-5)


def test_no_meridian_cuts_a_town(work):
    places, town = around([[-16.5, 180], [-17.7, 177.5], [51.5, 0], [40.7, -74], [35.7, 139.7]])
    work.write(places)
    assert canonical(segments(work.run(5))) == canonical(town)


@pytest.mark.parametrize(("height", "k"), [(25, 3), (50, 2)])
def test_a_height_is_in_kilometres(work, height, k):
    # At 60 degrees north, 0.7 degrees of longitude are 39 km.
    work.write(around([[60, 10], [60, 10.7], [61, 10]], spread=0.005)[0])
    assert work.run(cut_height=height, tree_linkage="complete").summary["k"] == k


def test_every_way_of_labelling_agrees_on_places_with_gaps(work):
    places, town = around([[-16.5, 180], [-17.7, 177.5], [-20, -175], [np.nan, np.nan]], spread=1)
    places["lat"][0], places["lon"][1] = 95, np.nan
    table = pa.table(places | {"rent": np.random.default_rng(0).normal(town)})
    work.write(table)
    run = work.run(9)
    assert column_of(run, "lat")["transform"].endswith("a flag for missing")
    same_labels_everywhere(run, table)
    # The next run places its rows in this model, and has only half of the pair.
    assert work.run(3, features_exclude="lon").summary["features"] == ["lat", "rent"]
