import numpy as np
import pytest

import shape_engine as se
from shape_engine.ops import Metric, Operators, Placement
from tests.support.shapes import (
    SHARED_DATA,
    concatenate_shapes,
    make_blob,
    make_cylinder,
    make_rectangle,
    make_sphere,
    needs_shared_data,
)


def get_centres(charts):
    """Return the centre vertex of each CSR entry."""
    return np.repeat(np.arange(len(charts.radii)), np.diff(charts.indptr))


def compute_plane_log_map(centre, point):
    return point - centre, np.broadcast_to([0.0, 0.0, 1.0], centre.shape)


def compute_cylinder_log_map(centre, point):
    angle = np.angle((point[:, 0] + 1j * point[:, 1]) / (centre[:, 0] + 1j * centre[:, 1]))
    normal = centre * [1, 1, 0]
    return angle[:, None] * np.cross([0, 0, 1], normal) + (point - centre) * [0, 0, 1], normal


def compute_sphere_log_map(centre, point):
    cosine = np.clip((centre * point).sum(axis=1, keepdims=True), -1, 1)
    return (point - cosine * centre) / np.sinc(np.arccos(cosine) / np.pi), centre


def make_jittered_plane():
    sheet = make_rectangle(columns=31, rows=31)
    is_interior = ((sheet.vertices[:, :2] % 1) > 0).all(axis=1, keepdims=True)
    jitter = np.random.default_rng(0).uniform(-0.01, 0.01, sheet.vertices.shape) * [1, 1, 0]
    return se.Shape(sheet.vertices + is_interior * jitter, sheet.faces)


@pytest.mark.parametrize("is_cloud", [False, True])
@pytest.mark.parametrize(
    ("shape", "compute_log_map"),
    [
        (make_jittered_plane(), compute_plane_log_map),
        (make_cylinder(), compute_cylinder_log_map),
        (make_sphere(4), compute_sphere_log_map),
    ],
)
def test_charts_match_the_logarithmic_map(shape, compute_log_map, is_cloud):
    operators = Operators(se.Shape(shape.vertices) if is_cloud else shape)
    charts = operators["charts:radius=0.12,neighbours=300,origin=edge"]
    vectors, normals = compute_log_map(shape.vertices[get_centres(charts)], shape.vertices[charts.indices])
    # The orientation of a planar cloud is arbitrary.
    normals = normals * np.sign(normals[0] @ operators["normals"].values[0])
    x = charts.origin[get_centres(charts)]
    expected = (vectors * x).sum(axis=1) + 1j * (vectors * np.cross(normals, x)).sum(axis=1)
    errors = abs(charts.rho * np.exp(1j * charts.theta) - expected) / charts.radius
    assert np.median(errors) < 0.003
    assert np.quantile(errors, 0.95) < 0.01
    assert np.quantile(errors, 0.99) < 0.02


def test_chart_contains_the_vertices_within_its_radius_with_the_centre_first():
    sheet = make_jittered_plane()
    charts = se.compute(sheet, "charts:radius=0.11,origin=edge")
    np.testing.assert_array_equal(charts.indices[charts.indptr[:-1]], np.arange(961))
    for centre in 0, 100, 480:
        members = charts.indices[charts.indptr[centre] : charts.indptr[centre + 1]]
        distances = np.linalg.norm(sheet.vertices - sheet.vertices[centre], axis=1)
        assert sorted(members) == np.flatnonzero(distances <= 0.11).tolist()


@pytest.mark.parametrize(("options", "size"), [("radius=1e-9", 7), ("radius=9,neighbours=20", 21)])
def test_neighbour_count_limits_override_the_radius(options, size):
    charts = se.compute(make_jittered_plane(), f"charts:origin=edge,{options}")
    assert (np.diff(charts.indptr) == size).all()
    np.testing.assert_allclose(charts.radii, np.maximum.reduceat(charts.rho, charts.indptr[:-1]), rtol=1e-6)
    distances = np.linalg.norm(make_jittered_plane().vertices - make_jittered_plane().vertices[480], axis=1)
    assert charts.radii[480] == pytest.approx(np.sort(distances)[size - 1], rel=2e-3)


def test_chart_stays_within_its_connected_component():
    sheet = make_rectangle()
    charts = se.compute(
        concatenate_shapes(sheet, se.Shape(sheet.vertices + 0.001, sheet.faces)),
        "charts:radius=0.2,origin=edge",
    )
    np.testing.assert_array_equal(charts.indices // 441, get_centres(charts) // 441)


def test_origin_is_the_ascent_direction_of_its_field():
    operators = Operators(make_blob())
    gradient = operators["gradient"].in_space(operators["hks:count=1,shortest=0.02"].values[:, 0])
    np.testing.assert_allclose(
        operators["charts"].origin, gradient / np.linalg.norm(gradient, axis=1)[:, None], atol=1e-2
    )
    curvatures, origin = operators["curvature"], operators["charts:origin=curvature"].origin
    np.testing.assert_allclose(abs((origin * curvatures.direction).sum(axis=1)), 1, atol=1e-5)
    assert ((origin * operators["gradient"].in_space(curvatures.maximum)).sum(axis=1) > -1e-4).all()


@pytest.mark.parametrize("origin", ["heat", "curvature", "edge"])
def test_reflection_negates_theta(origin):
    checksums = []
    for shape in make_blob(), se.Shape(make_blob().vertices * [-1, 1, 1], make_blob().faces):
        charts = se.compute(shape, f"charts:radius=0.1,origin={origin}")
        coordinates = charts.rho * np.exp(1j * charts.theta)
        checksums.append(np.add.reduceat(charts.indices * coordinates, charts.indptr[:-1]))
    assert np.quantile(abs(checksums[0] - checksums[1].conj()), 0.98) < 0.01 * abs(checksums[0]).mean()


@needs_shared_data
def test_radii_on_a_scanned_body_are_close_to_exact_geodesics():
    operators = Operators(se.read(SHARED_DATA / "faust_r" / "tr_reg_003.off"), Placement())
    charts = operators.cleaned(se.ops.Charts(neighbours=4096, origin="edge"))
    selected = get_centres(charts) % 20 == 0
    exact = Metric(operators["surface"]).between(get_centres(charts)[selected], charts.indices[selected])
    assert (np.quantile(abs(charts.rho[selected] - exact) / 0.04, [0.5, 0.95]) < [0.001, 0.02]).all()
