import numpy as np
import pytest
from scipy.spatial import KDTree

from shape_engine import Shape
from shape_engine.ingest.derive.transforms.clouds import Clouds
from shape_engine.ingest.derive.transforms.cuts import Cuts
from shape_engine.ingest.derive.transforms.noise import Noise
from shape_engine.ingest.derive.transforms.range_maps import RangeMaps
from shape_engine.ingest.derive.transforms.remesh import Remesh
from shape_engine.ops import GroundTruth
from tests.support.parents import derive_child, transfer_labels
from tests.support.shapes import concatenate_shapes, make_blob, make_rectangle, make_sphere, make_tetrahedron


def list_pairs(ground_truth):
    return sorted(zip(ground_truth.vertices.tolist(), ground_truth.labels.tolist(), strict=True))


def test_unchanged_vertices_keep_many_to_one_and_incomplete_ground_truth():
    ground_truth = GroundTruth(np.random.default_rng(0).integers(642, size=642), np.arange(642))
    assert list_pairs(transfer_labels(*derive_child(Noise(), make_blob()), ground_truth)) == list_pairs(
        ground_truth
    )


@pytest.mark.parametrize("derivation", [Clouds(150), Clouds(3000, "uniform"), Remesh(0.3), Remesh(4)])
def test_complete_child_has_every_label_with_the_nearest_vertex_first(derivation):
    parent, child = derive_child(derivation, make_sphere())
    ground_truth = transfer_labels(parent, child)
    labels, first = np.unique(ground_truth.labels, return_index=True)
    assert np.array_equal(labels, np.arange(642))
    assert len(np.unique(ground_truth.vertices)) == len(child.shape.vertices)
    nearest = KDTree(child.shape.vertices).query(parent.vertices)[1]
    assert np.mean(ground_truth.vertices[first] == nearest) > 0.99


def test_region_labels_give_one_label_per_vertex():
    shape = make_sphere()
    parent, child = derive_child(Clouds(200), shape)
    ground_truth = transfer_labels(parent, child, GroundTruth(np.arange(642), 7 * (shape.vertices[:, 2] > 0)))
    assert np.array_equal(np.sort(ground_truth.vertices), np.arange(200))
    heights = child.shape.vertices[ground_truth.vertices, 2]
    assert np.array_equal(ground_truth.labels[abs(heights) > 0.1], 7 * (heights[abs(heights) > 0.1] > 0))


def test_vertices_of_a_label_keep_their_order():
    ground_truth = transfer_labels(
        *derive_child(Noise(), make_blob()), GroundTruth(np.array([9, 2, 5]), np.array([4, 4, 4]))
    )
    assert ground_truth.vertices.tolist() == [9, 2, 5]


def test_no_label_crosses_a_cut():
    parent, child = derive_child(Cuts(), make_blob())
    on_child = KDTree(child.shape.vertices).query(parent.vertices)[0] == 0
    assert np.array_equal(np.unique(transfer_labels(parent, child).labels), np.flatnonzero(on_child))


def test_labels_of_a_nearby_occluded_sheet_are_dropped():
    sheet = make_rectangle()
    occluded = Shape(sheet.vertices * 0.9 + [0.05, 0.05, -1e-3], sheet.faces)
    parent, child = derive_child(RangeMaps(up="y", width=16, height=16), concatenate_shapes(sheet, occluded))
    assert transfer_labels(parent, child).labels.max() < len(sheet.vertices)


def test_labels_of_a_removed_small_component_are_dropped():
    small_component = Shape(0.01 * make_tetrahedron().vertices + 3, make_tetrahedron().faces)
    assert (
        transfer_labels(*derive_child(Noise(), concatenate_shapes(make_blob(), small_component))).labels.max()
        == 641
    )


def test_empty_ground_truth_stays_empty():
    empty = GroundTruth(np.empty(0, np.int32), np.empty(0, np.int32))
    assert list_pairs(transfer_labels(*derive_child(Clouds(50), make_blob()), empty)) == []
