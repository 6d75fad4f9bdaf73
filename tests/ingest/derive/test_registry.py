"""Properties of every derivation."""

from dataclasses import fields, replace

import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.errors import ShapeError, UsageError
from shape_engine.ingest.derive.registry import DERIVATIONS, make_derivation
from tests.support.parents import (
    clean_shape,
    derive_child,
    derive_shape,
    interpolate_parent_points,
    transfer_labels,
)
from tests.support.shapes import concatenate_shapes, make_blob

FAST_PARAMETERS = {
    "range-maps": {"width": 40, "height": 40},
    "clouds": {"points": 300},
    "voxelise": {"size": 0.03},
    "subsample": {"ratio": 0.5},
    "holes": {"holes": 5},
    "deform": {"strength": 0.02},
    "mixed": {"strength": 0},
}
MAX_DISPLACEMENT = {"noise": 0.012, "voxelise": 0.03, "deform": 0.03, "mixed": 0.012}


def make_scan(offset=0.0, scale=1.0):
    """Two blobs that nearly touch, as a coloured triangle soup after an unused vertex."""
    blob = make_blob()
    pair = concatenate_shapes(blob, Shape(blob.vertices + np.array([0, 0, 1.35]), blob.faces))
    vertices = np.concatenate([[[2, 2, 2]], pair.vertices[pair.faces.ravel()]])
    faces = 1 + np.arange(pair.faces.size).reshape(-1, 3)
    return Shape(scale * vertices + offset, faces, colours=(vertices + 2) / 5)


@pytest.fixture(params=DERIVATIONS)
def derivation(request):
    return make_derivation(request.param, FAST_PARAMETERS.get(request.param, {}))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (5e6, 1), (0, 1e-4)])
def test_parentage_labels_and_colours_agree_with_the_vertex_locations(derivation, offset, scale):
    shape = make_scan(offset, scale)
    parent, child = derive_child(derivation, shape)
    parentage = parent.make_parentage(child.locations)
    assert parentage.weights.min() >= 0
    np.testing.assert_allclose(parentage.weights.sum(axis=1), 1, atol=1e-6)
    points = interpolate_parent_points(parentage, make_scan())
    source_faces = {frozenset(face) for face in parent.surface.source_index[parent.triangles].tolist()}
    assert all(frozenset(face) in source_faces for face in parentage.faces.tolist())

    displacements = np.linalg.norm((child.shape.vertices - offset) / scale - points, axis=1)
    assert displacements.max() <= MAX_DISPLACEMENT.get(derivation.kind, 1e-6) * parent.unit / scale
    np.testing.assert_allclose(child.shape.colours, 51 * (points + 2), atol=1.01)
    ground_truth = transfer_labels(parent, child)
    errors = np.linalg.norm(points[ground_truth.vertices] - make_scan().vertices[ground_truth.labels], axis=1)
    assert errors.max() < 0.35
    assert errors.mean() < 0.1
    assert len(np.unique(ground_truth.vertices)) > 0.7 * len(points)
    assert "faces turned over" not in clean_shape(child.shape).repairs


def test_seed_determines_the_result(derivation):
    if derivation.kind == "range-maps":
        derivation = replace(derivation, noise=0.001)
    first, repeated, other = (derive_shape(derivation, make_scan(), seed) for seed in (0, 0, 1))
    assert np.array_equal(first.vertices, repeated.vertices) and np.array_equal(first.faces, repeated.faces)
    assert not np.array_equal(first.vertices, other.vertices)


def test_point_cloud_parent_gives_a_subset_of_its_points_or_an_error(derivation):
    cloud = Shape(make_blob().vertices)
    if derivation.kind in ("range-maps", "remesh", "voxelise", "glue", "deform", "mixed"):
        with pytest.raises(ShapeError, match=f"{derivation.kind} needs a mesh"):
            derive_child(derivation, cloud)
        return
    parent, child = derive_child(derivation, cloud)
    ground_truth = transfer_labels(parent, child)
    first = np.unique(ground_truth.vertices, return_index=True)[1]
    assert len(first) == len(child.shape.vertices) == len(np.unique(ground_truth.labels[first]))
    assert not len(child.shape.faces)
    np.testing.assert_allclose(child.shape.vertices, cloud.vertices[ground_truth.labels[first]], atol=0.03)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("voxelize", {}, "Did you mean 'voxelise'"),
        ("cuts", {"views": 3}, "cuts has no parameter 'views'"),
        ("cuts", {"removed": 40}, "cuts: `?removed`? must be at most 0.95"),
        ("cuts", {"removed": "0.5,0.3"}, "LOW,HIGH"),
        ("holes", {"holes": "1,2,3"}, "LOW,HIGH"),
        ("clouds", {"points": 1e9}, "at most"),
        ("range-maps", {"up": "w"}, "up`? cannot be 'w'"),
        ("remesh", {"ratio": 2, "vertices": 100}, "not both"),
    ],
)
def test_error_names_the_invalid_parameter(name, parameters, message):
    with pytest.raises(UsageError, match=message):
        make_derivation(name, parameters)


def test_stored_kinds_and_parameter_names_are_unchanged():
    assert {kind: " ".join(field.name for field in fields(cls)) for kind, cls in DERIVATIONS.items()} == {
        "range-maps": "views up width height distance noise",
        "clouds": "points sampling normals noise",
        "cuts": "removed",
        "holes": "removed holes",
        "remesh": "ratio vertices style noise",
        "noise": "noise",
        "subsample": "ratio noise",
        "voxelise": "size",
        "glue": "joins gap radius",
        "deform": "strength noise",
        "mixed": "strength",
    }
