import numpy as np
import pytest
import robust_laplacian
import trimesh

import shape_engine as se
from shape_engine import Shape
from shape_engine.errors import ShapeError
from shape_engine.ops import Operators
from shape_engine.samples import load_bodies
from tests.support.shapes import apply_random_transform, make_blob, make_cylinder, make_rectangle, make_sphere


def compute_radial_components(surface):
    return np.einsum("ij,ij->i", surface.normals, surface.vertices)


def test_sphere_cloud_has_the_analytic_area_normals_and_spectrum():
    cloud = Operators(Shape(make_sphere(4).vertices))
    assert cloud["surface"].area == pytest.approx(4 * np.pi, rel=0.01)
    assert cloud["laplacian"].mass.sum() == pytest.approx(cloud["surface"].area, rel=1e-3)
    assert compute_radial_components(cloud["surface"]).min() > 0.999
    np.testing.assert_allclose(cloud["eigenbasis:k=9"].values, [0] + [2] * 3 + [6] * 5, rtol=0.01, atol=1e-5)


def test_regular_grid_area_is_counted_once():
    cloud = Operators(Shape(make_rectangle(2, 1, 41, 21).vertices))
    assert cloud["surface"].area == pytest.approx(2, rel=0.01)
    np.testing.assert_allclose(
        cloud["eigenbasis:k=4"].values[1:], np.pi**2 * np.array([0.25, 1, 1]), rtol=0.02
    )


def test_curved_grid_area_is_counted_once():
    assert se.compute(Shape(make_cylinder().vertices), "surface").area == pytest.approx(4 * np.pi, rel=0.02)


def test_laplacian_matches_the_reference_library_on_a_smooth_cloud():
    points = make_blob(subdivisions=4).vertices
    stiffness, mass = robust_laplacian.point_cloud_laplacian(points)
    expected, _ = se.ops.eigenpairs(stiffness, mass.diagonal(), 20)
    np.testing.assert_allclose(
        se.compute(Shape(points), "eigenbasis:k=20").values[1:], expected[1:], rtol=0.01
    )


def test_duplicates_and_outliers_do_not_change_descriptors():
    points = make_blob().vertices
    outliers = np.random.default_rng(0).uniform(3, 30, (20, 3))
    corrupted = Operators(Shape(np.vstack([points, points[:50], outliers])))
    repairs = corrupted["surface"].repairs
    assert (repairs["duplicate vertices"], repairs["debris vertices"]) == (50, 20)
    expected = se.compute(Shape(points), "hks:k=16").values
    np.testing.assert_allclose(
        corrupted["hks:k=16"].values[:-20], np.vstack([expected, expected[:50]]), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("copy_count", "fraction", "jitter"), [(1, 0.1, 1e-8), (1, 1, 1e-7), (11, 1, 1e-7), (5, 1, 1e-3)]
)
def test_near_duplicate_points_are_merged(copy_count, fraction, jitter):
    points = make_blob().vertices
    duplicates = np.repeat(points[: int(fraction * len(points))], copy_count, axis=0)
    duplicates += jitter * np.random.default_rng(0).normal(size=duplicates.shape)
    surface = se.compute(Shape(np.vstack([points, duplicates])), "surface")
    assert surface.repairs == {"duplicate vertices": len(duplicates)}
    assert surface.area == se.compute(Shape(points), "surface").area


@pytest.mark.parametrize("noise_std", [0, 1e-3])
@pytest.mark.parametrize("columns", [200, 1500])
def test_dense_scan_lines_are_subsampled_into_a_surface(columns, noise_std):
    points = make_cylinder(columns=columns, rows=9).vertices
    cloud = Operators(Shape(points + noise_std * np.random.default_rng(0).normal(size=points.shape)))
    assert cloud["surface"].area == pytest.approx(4 * np.pi, rel=0.01)
    np.testing.assert_allclose(cloud["eigenbasis:k=4"].values[1:], [1, 1, np.pi**2 / 4], rtol=0.03)
    assert len(cloud["eigenbasis:k=4"].vectors) == len(points)


def test_curve_is_rejected():
    with pytest.raises(ShapeError, match="along curves"):
        se.compute(Shape(make_cylinder(columns=900, rows=1).vertices), "surface")


def test_random_sample_loses_only_a_distant_outlier():
    points = np.random.default_rng(0).normal(size=(2000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    surface = se.compute(Shape(np.vstack([points, [1e8, 0, 0]])), "surface")
    np.testing.assert_array_equal(surface.vertices, points)


@pytest.mark.parametrize("signs", ["inward", "mixed", "missing"])
def test_file_normals_are_oriented_outward(signs):
    points, rng = make_sphere().vertices, np.random.default_rng(0)
    factor = {
        "inward": -1,
        "mixed": rng.choice([-1, 1], (642, 1)),
        "missing": rng.choice([1, np.nan], (642, 1)),
    }
    assert (
        compute_radial_components(se.compute(Shape(points, normals=points * factor[signs]), "surface")).min()
        > 0.99
    )


def test_normals_face_a_known_viewpoint():
    surface = se.compute(Shape(make_sphere().vertices, viewpoint=(0, 0, 0)), "surface")
    assert compute_radial_components(surface).max() < -0.99


def test_cloud_spectra_are_invariant_to_similarity_and_point_order():
    cloud = Shape(make_blob().vertices)
    expected, actual = (
        se.compute(shape, "anisotropic:angles=3,k=8").values
        for shape in (cloud, apply_random_transform(cloud, scale=3)[0])
    )
    np.testing.assert_allclose(9 * actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["body_000", "body_028", "body_067"])
def test_cloud_sampled_from_a_mesh_has_the_same_spectra(name):
    body = load_bodies()[name]
    points, _ = trimesh.sample.sample_surface(trimesh.Trimesh(body.vertices, body.faces), 7000, seed=0)
    for spec_string in ("eigenbasis:k=31", "anisotropic:angles=4,k=31"):
        mesh, cloud = (se.compute(shape, spec_string).values[..., 1:] for shape in (body, Shape(points)))
        assert np.median(abs(cloud / mesh - 1)) < 0.05


def test_noisy_scan_lines_are_rejected_with_a_hint_that_works():
    points = make_cylinder(columns=2000, rows=9).vertices
    cloud = Shape(points + 0.008 * np.random.default_rng(0).normal(size=points.shape))
    with pytest.raises(ShapeError, match=r"9 separate strips.*`max_vertices`"):
        se.compute(cloud, "surface")
    assert se.compute(cloud, "surface", max_vertices=400).area == pytest.approx(4 * np.pi, rel=0.03)


@pytest.mark.parametrize("is_lattice", [False, True])
def test_cloud_that_fills_a_volume_is_rejected(is_lattice):
    lattice = np.mgrid[:20, :20, :20].reshape(3, -1).T
    points = lattice if is_lattice else np.random.default_rng(0).random(lattice.shape)
    with pytest.raises(ShapeError, match="8000 points fill a volume"):
        se.compute(Shape(points), "eigenbasis:k=8")


def test_surface_whose_noise_exceeds_its_point_spacing_is_not_a_volume():
    points = np.random.default_rng(0).normal(size=(40_000, 3))
    points *= (
        np.random.default_rng(1).normal(1, 0.03, (len(points), 1)) / np.linalg.norm(points, axis=1)[:, None]
    )
    assert se.compute(Shape(points), "surface", max_vertices=500).is_cloud
