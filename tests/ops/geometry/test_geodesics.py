import igl
import numpy as np
import pytest
import trimesh
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist

import shape_engine as se
from shape_engine.errors import ShapeError, UsageError
from shape_engine.ops import Geodesics, Metric, parse_spec
from tests.support.shapes import (
    apply_random_transform,
    concatenate_shapes,
    make_blob,
    make_cylinder,
    make_rectangle,
    make_sphere,
)

METHODS = ["exact", "heat", "edges"]


def compute_distances(shape, sources, method="exact"):
    return se.compute(shape, Geodesics(sources, method=method)).distances


def compute_edge_distances(shape):
    mesh = trimesh.Trimesh(shape.vertices, shape.faces, process=False)
    lengths = np.zeros((len(shape.vertices),) * 2)
    lengths[tuple(mesh.edges_unique.T)] = mesh.edges_unique_length
    return floyd_warshall(lengths, directed=False)


def add_vertex_noise(shape, noise_std):
    return se.Shape(
        shape.vertices + np.random.default_rng(0).normal(0, noise_std, shape.vertices.shape), shape.faces
    )


def make_sheet_with_holes():
    sheet = make_rectangle()
    return se.Shape(sheet.vertices, np.delete(sheet.faces, [*range(205, 215), *range(605, 615)], axis=0))


@pytest.mark.parametrize(
    "shape",
    [
        make_blob(),
        add_vertex_noise(make_blob(), 0.04),
        add_vertex_noise(make_rectangle(), 0.015),
        make_sheet_with_holes(),
    ],
)
def test_exact_distances_match_libigl(shape):
    all_vertices = np.arange(len(shape.vertices))
    for source in 0, 250:
        expected = igl.exact_geodesic(
            shape.vertices, shape.faces.astype(np.int64), VS=np.array([source]), VT=all_vertices
        )
        np.testing.assert_allclose(compute_distances(shape, [source])[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_exact_distances_on_a_flat_grid_are_euclidean(scale):
    sheet = apply_random_transform(make_rectangle(1.0, 2.0), scale=scale)[0]
    np.testing.assert_allclose(
        compute_distances(sheet, [0, 99]), cdist(sheet.vertices, sheet.vertices[[0, 99]]), rtol=1e-6
    )


def test_exact_paths_cross_an_edge_that_three_sheets_share():
    sheet = make_rectangle(columns=6, rows=6)
    x, y, _ = sheet.vertices.T
    sheets = [
        se.Shape(np.column_stack([x * np.cos(angle), y, x * np.sin(angle)]), sheet.faces)
        for angle in (0, 2, 4)
    ]
    expected = np.concatenate([np.hypot(x - 1, y), np.hypot(x + 1, y), np.hypot(x + 1, y)])
    np.testing.assert_allclose(compute_distances(concatenate_shapes(*sheets), [5])[:, 0], expected, atol=1e-6)


def test_exact_paths_pass_through_a_non_manifold_vertex():
    cone = trimesh.creation.cone(0.1, 1.0, sections=5)
    apex = cone.vertices[:, 2].argmax()
    upper, lower = (se.Shape((cone.vertices - [0, 0, 1]) * [1, 1, side], cone.faces) for side in (1, -1))
    apex_distances, start = compute_distances(upper, [apex])[:, 0], cone.vertices[:, 0].argmax()
    actual = compute_distances(concatenate_shapes(upper, lower), [start])[len(apex_distances) :, 0]
    np.testing.assert_allclose(actual, apex_distances[start] + apex_distances, rtol=1e-6)


def test_exact_paths_cross_degenerate_faces():
    sheet = make_rectangle(columns=7, rows=7)
    vertices = sheet.vertices.copy()
    vertices[24] = (vertices[23] + vertices[31]) / 2
    vertices[10] = 0.3 * vertices[2] + 0.7 * vertices[3]
    actual = compute_distances(se.Shape(vertices, sheet.faces), range(49))
    np.testing.assert_allclose(actual, cdist(vertices, vertices), atol=1e-6)


def test_overlapping_sheets_fail_with_exact_and_fall_back_with_best():
    sheet = make_rectangle(columns=30, rows=30)
    mirror = np.arange(900).reshape(30, 30)[:, ::-1].ravel()
    double_sheet = se.Shape(sheet.vertices, np.vstack([sheet.faces, mirror[sheet.faces]]))
    with pytest.raises(ShapeError, match="overlapping sheets"):
        compute_distances(double_sheet, [0])
    np.testing.assert_allclose(
        compute_distances(double_sheet, [0], "best"), cdist(sheet.vertices, sheet.vertices[:1]), atol=0.03
    )


@pytest.mark.parametrize("shape", [make_sphere(4), se.Shape(make_sphere(4).vertices)], ids=["mesh", "cloud"])
def test_heat_method_matches_great_circle_distances(shape):
    expected = np.arccos(np.clip(shape.vertices @ shape.vertices[[0, 900]].T, -1, 1))
    np.testing.assert_allclose(compute_distances(shape, [0, 900], "heat"), expected, atol=0.04)


def test_heat_method_does_not_underflow_on_a_long_strip():
    strip = make_rectangle(3000.0, 1.0, 3001, 2)
    np.testing.assert_allclose(
        compute_distances(strip, [0], "heat")[10:3001, 0], np.arange(10, 3001), rtol=0.05
    )


def test_edge_distances_and_samples_match_floyd_warshall():
    shape = make_blob(subdivisions=2)
    expected = compute_edge_distances(shape)
    np.testing.assert_allclose(compute_distances(shape, [4, 90], "edges"), expected[:, [4, 90]], rtol=1e-6)
    samples = se.compute(shape, "samples:count=20")
    for count in range(1, 20):
        assert samples.indices[count] == expected[samples.indices[:count]].min(axis=0).argmax()
    np.testing.assert_array_equal(samples.cell, expected[samples.indices].argmin(axis=0))
    assert se.compute(shape, "diameter:method=edges").length == pytest.approx(expected.max())


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_pairs_agree_with_sources(self, method):
        metric = Metric(se.compute(make_blob(), "surface"), method)
        first, second = np.random.default_rng(0).integers(0, [[40], [642]], (2, 200))
        second[:5] = first[:5]
        np.testing.assert_allclose(
            metric.between(first, second), metric.from_sources(np.arange(40))[second, first], rtol=1e-6
        )

    def test_distances_between_components_are_infinite(self, method):
        small, large = make_sphere(2), se.Shape(2 * make_sphere(2).vertices + 9, make_sphere(2).faces)
        combined = concatenate_shapes(small, large)
        actual = compute_distances(combined, [3, 165], method)
        assert np.isposinf(actual[162:, 0]).all()
        assert np.isposinf(actual[:162, 1]).all()
        np.testing.assert_allclose(actual[162:, 1], compute_distances(large, [3], method)[:, 0], rtol=0.05)
        pairs = se.compute(combined, f"geodesic-pairs:pairs=3,200,3,3,3,9,method={method}")
        np.testing.assert_allclose(pairs.distances, [np.inf, 0, actual[9, 0]], rtol=1e-6)
        path = se.compute(combined, f"diameter:method={method}")
        assert (path.parts, path.ends.min() >= 162) == (2, True)
        assert path.length == pytest.approx(2 * np.pi, rel=0.07)

    def test_is_invariant_to_similarity_and_vertex_order(self, method):
        transformed, order = apply_random_transform(make_blob(), scale=1e3)
        actual = compute_distances(transformed, [0], method) / 1e3
        np.testing.assert_allclose(
            actual, compute_distances(make_blob(), [order[0]], method)[order], atol=1e-5
        )


def test_cylinder_diameter_is_half_a_turn_of_a_helix():
    half_perimeter = 48 * np.sin(np.pi / 48)
    assert se.compute(make_cylinder(), "diameter").length == pytest.approx(np.hypot(half_perimeter, 2))


def test_every_component_gets_a_sample_before_any_gets_two():
    spheres = [se.Shape(make_sphere(1).vertices + 5 * index**2, make_sphere(1).faces) for index in range(4)]
    assert sorted(se.compute(concatenate_shapes(*spheres), "samples:count=4").indices // 42) == [0, 1, 2, 3]


def test_sources_use_file_indices_even_for_a_removed_vertex():
    shape = make_blob(subdivisions=2)
    with_unreferenced = se.Shape(np.vstack([shape.vertices[7] * 1.001, shape.vertices]), shape.faces + 1)
    actual = se.compute(with_unreferenced, "geodesics:sources=0,21")
    assert actual.sources.tolist() == [0, 21]
    np.testing.assert_array_equal(actual.distances[1:], compute_distances(shape, [7, 20]))


def test_invalid_queries_are_rejected():
    with pytest.raises(ShapeError, match="no vertex 642"):
        se.compute(make_blob(), "geodesic-pairs:pairs=0,642")
    with pytest.raises(ShapeError, match="a point cloud has none"):
        se.compute(se.Shape(make_blob().vertices), "geodesics:method=exact")
    for spec_string in "geodesics:sources=1,samples=2", "geodesics:sources=-1", "geodesic-pairs:pairs=1,2,3":
        with pytest.raises(UsageError, match=r"sources|pairs needs"):
            parse_spec(spec_string)
