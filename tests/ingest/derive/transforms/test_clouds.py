import numpy as np
import pytest
from scipy.spatial import KDTree

from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.clouds import Clouds
from tests.support.parents import derive_child, derive_shape
from tests.support.shapes import make_rectangle, make_sphere


def make_graded_square():
    square = make_rectangle()
    return Shape(square.vertices**3, square.faces)


@pytest.mark.parametrize("sampling", ["farthest", "uniform"])
def test_sampling_is_uniform_in_area_whatever_the_mesh_density(sampling):
    points = derive_shape(Clouds(4000, sampling), make_graded_square()).vertices
    counts = np.histogram2d(*points[:, :2].T, bins=2, range=[(0, 1)] * 2)[0]
    assert counts.sum() == 4000
    np.testing.assert_allclose(counts, 1000, rtol=0.1)


def test_farthest_points_have_a_minimum_spacing():
    points = derive_shape(Clouds(1000), make_graded_square()).vertices
    assert KDTree(points).query(points, 2)[0][:, 1].min() > 0.5 / np.sqrt(1000)


def test_normals_are_kept_only_if_requested():
    assert derive_shape(Clouds(100), make_sphere()).normals is None
    cloud = derive_shape(Clouds(100, normals=True), make_sphere())
    np.testing.assert_allclose(cloud.normals, cloud.vertices, atol=0.02)


def test_more_points_than_the_parent_cloud_has_are_rejected():
    with pytest.raises(ShapeError, match="`points=5000` exceeds the cloud's 642 points"):
        derive_child(Clouds(), Shape(make_sphere().vertices))
