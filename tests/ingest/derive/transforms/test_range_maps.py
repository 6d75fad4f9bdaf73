import igl
import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.range_maps import RangeMaps
from shape_engine.ops.core.arrays import compute_dots, compute_norms, normalize_vectors
from shape_engine.ops.geometry.triangles import compute_area_vectors
from tests.support.parents import derive_child, derive_shape, transfer_labels
from tests.support.shapes import concatenate_shapes, make_blob, make_rectangle, make_sphere


def make_occluded_blob():
    occluder = make_sphere(2)
    return concatenate_shapes(make_blob(), Shape(0.3 * occluder.vertices + [0.3, -2, 0.1], occluder.faces))


@pytest.mark.parametrize("view", [0, 3, 5])
def test_pixels_match_a_ray_tracer(view):
    shape = make_occluded_blob()
    scan = derive_shape(RangeMaps(width=60, height=45), shape, index=view)
    # A pinhole camera's ray is a projective function of the pixel; fit it to the scan.
    pixels = np.column_stack([scan.pixels, np.ones(len(scan.pixels))])
    centre = (shape.vertices.min(axis=0) + shape.vertices.max(axis=0)) / 2
    rays = scan.vertices - scan.viewpoint
    rays /= compute_dots(rays, centre - scan.viewpoint)[:, None]
    camera = np.linalg.lstsq(pixels, rays)[0]
    np.testing.assert_allclose(pixels @ camera, rays, atol=1e-9)

    # Include a one-pixel margin, to check that the complete shape is inside the image.
    grid = np.mgrid[-1:46, -1:61, 1:2].reshape(3, -1).T
    rays, faces, tree = grid @ camera, shape.faces.astype(np.int64), igl.AABB()
    tree.init(shape.vertices, faces)
    hit, distances, _ = tree.intersect_ray_first(
        shape.vertices, faces, np.tile(scan.viewpoint, (len(rays), 1)), rays
    )
    assert np.array_equal(grid[hit >= 0, :2], scan.pixels)
    np.testing.assert_allclose(
        scan.viewpoint + (distances[:, None] * rays)[hit >= 0], scan.vertices, atol=1e-5
    )


def test_faces_are_oriented_to_the_camera_and_span_no_depth_discontinuity():
    parent, child = derive_child(RangeMaps(), make_occluded_blob())
    scan = child.shape
    assert scan.image_size.tolist() == [180, 100]
    to_camera = scan.viewpoint - scan.vertices[scan.faces[:, 0]]
    assert (compute_dots(compute_area_vectors(scan.vertices, scan.faces), to_camera) > 0).all()
    on_occluder = (child.locations.triangle >= len(make_blob().faces))[scan.faces]
    assert on_occluder.any() and np.array_equal(on_occluder.any(axis=1), on_occluder.all(axis=1))
    assert len(np.unique(transfer_labels(parent, child).vertices)) == len(scan.vertices)


@pytest.mark.parametrize("up", ["x", "y", "z", "-y"])
def test_camera_orbits_the_up_axis_upright_and_unmirrored(up):
    axis = np.eye(3)["xyz".index(up[-1])] * (-1 if "-" in up else 1)
    scans = [derive_shape(RangeMaps(up=up, height=40), make_sphere(2), index=index) for index in (0, 1, 10)]
    first, second, next_copy = (normalize_vectors(scan.viewpoint) for scan in scans)
    np.testing.assert_allclose([first @ axis, second @ axis], 0, atol=1e-12)
    assert np.degrees(np.arccos(first @ second)) == pytest.approx(36)
    assert 1 < np.degrees(np.arccos(first @ next_copy)) < 35
    rows, columns = scans[0].pixels.T
    assert np.corrcoef(rows, scans[0].vertices @ axis)[0, 1] < -0.99
    assert np.corrcoef(columns, scans[0].vertices @ np.cross(axis, first))[0, 1] > 0.99


def test_sensor_noise_lies_along_the_rays():
    parent, exact = derive_child(RangeMaps(), make_blob())
    noisy = derive_shape(RangeMaps(noise=0.002), make_blob())
    errors = noisy.vertices - exact.shape.vertices
    assert compute_norms(np.cross(errors, noisy.vertices - noisy.viewpoint)).max() < 1e-12
    assert np.sqrt(compute_dots(errors, errors).mean()) == pytest.approx(0.002 * parent.unit, rel=0.05)


def test_edge_on_view_is_rejected():
    with pytest.raises(ShapeError, match="edge-on"):
        derive_child(RangeMaps(), make_rectangle())
