import numpy as np
import pytest
from scipy.linalg import expm

import shape_engine as se
from shape_engine.ops import Operators, Placement
from tests.support.shapes import concatenate_shapes, make_blob, make_cylinder, make_rectangle, make_sphere


def assert_sparsified(actual, weights, kept, tolerance):
    """Each row of `actual` is the fewest largest entries of `weights` that sum to `kept`, normalized."""
    selected = np.where(actual > 0, weights, 0)
    total, smallest = selected.sum(axis=1), np.where(actual > 0, weights, np.inf).min(axis=1)
    assert (total > kept - tolerance).all()
    assert (total - smallest < kept + tolerance).all()
    assert ((weights - selected).max(axis=1) < smallest + tolerance).all()
    np.testing.assert_allclose(actual, selected / total[:, None], atol=tolerance)


@pytest.mark.parametrize("kept", [0.9, 1])
def test_geodesic_patches_are_the_literal_products_of_gaussians(kept):
    operators = Operators(make_blob(subdivisions=2))
    charts = operators["charts:radius=0.2"]
    patches = operators[f"geodesic-patches:radius=0.2,rings=3,rays=8,kept={kept}"]
    weights = np.zeros((162, 3, 8, 162))
    for centre, ring, ray in np.ndindex(162, 3, 8):
        entries = slice(*charts.indptr[centre : centre + 2])
        members, rho = charts.indices[entries], charts.rho[entries] / charts.radii[centre]
        position = rho * np.exp(1j * (charts.theta[entries] - ray * 2 * np.pi / 8))
        from_ray, from_ring = abs(position - np.maximum(position.real, 0)), rho - (ring + 0.5) / 3
        exponents = (from_ray / (0.5 * np.pi / 8)) ** 2 + (from_ring / (0.5 / 3)) ** 2
        weights[centre, ring, ray, members] = charts.mass[members] * np.exp(-exponents / 2)
    weights = (weights / weights.sum(axis=3, keepdims=True)).reshape(-1, 162)
    assert_sparsified(patches.operator.toarray(), weights, kept, 1e-5)
    assert patches.operator.has_canonical_format


def test_geodesic_patches_of_the_coordinates_lie_along_their_rays():
    sheet = make_rectangle(columns=41, rows=41)
    operators = Operators(sheet)
    patches = operators["geodesic-patches:radius=0.2,neighbours=300,origin=edge"]
    origin = operators["charts:radius=0.2,neighbours=300,origin=edge"].origin[840] @ [1, 1j, 0]
    offsets = (patches.extract(sheet.vertices)[840] - sheet.vertices[840]) @ [1, 1j, 0] / origin
    # Skip the two inner rings, where the Gaussians of adjacent rays overlap.
    np.testing.assert_allclose(
        offsets[2:], patches.scales[2:, None] * np.exp(1j * patches.thetas), atol=0.015
    )


@pytest.mark.parametrize(
    ("shape", "alpha", "kept"),
    [
        (make_blob(), 10, 0.9),
        (make_blob(), 100, 0.8),
        (make_blob(), 100, 0.99),
        (se.Shape(make_cylinder(columns=30, rows=12).vertices), 100, 0.8),
    ],
)
def test_anisotropic_patches_are_sparsified_rows_of_the_matrix_exponential(shape, alpha, kept):
    operators = Operators(shape, Placement())
    stack = operators[f"anisotropic-laplacian:alpha={alpha},angles=3"]
    patches = operators[
        f"anisotropic-patches:alpha={alpha},angles=3,times=2,shortest=5e-4,longest=1e-3,kept={kept},neighbours=99"
    ]
    np.testing.assert_allclose(patches.stretch, 1)
    heat_kernel = expm(-5e-4 * stack.stiffness(1).toarray() / stack.mass[:, None])
    actual = patches.operator.toarray().reshape(-1, 2, 3, len(heat_kernel))
    assert_sparsified(actual[:, 0, 1], heat_kernel, kept, (1 - kept) / 20)
    assert_sparsified(actual[:, 1, 1], heat_kernel @ heat_kernel, kept, (1 - kept) / 20)
    assert patches.operator.has_canonical_format


def test_anisotropic_patches_on_a_cylinder_are_circumferential_at_angle_zero():
    cylinder = make_cylinder(columns=60, rows=21)
    patches = se.compute(cylinder, "anisotropic-patches:alpha=25,angles=2,times=1,shortest=5e-4,longest=5e-4")
    variance = patches.extract((cylinder.vertices[:, 1:] - cylinder.vertices[600, 1:]) ** 2)[600, 0]
    assert variance[0, 0] > 10 * variance[0, 1]
    assert variance[1, 1] > 10 * variance[1, 0]


def test_reflection_negates_theta():
    spec = "anisotropic-patches:angles=4,times=1,shortest=1e-3,longest=1e-3"
    probe = make_blob().vertices[:, 1]
    original, mirrored = (
        se.compute(se.Shape(make_blob().vertices * [sign, 1, 1], make_blob().faces), spec).extract(probe)
        for sign in (1, -1)
    )
    assert abs(mirrored[..., [0, 3, 2, 1]] - original).mean() < 0.02 * abs(mirrored - original).mean()


@pytest.mark.parametrize(
    "spec",
    [
        "geodesic-patches:radius=1e-9,origin=edge",
        "geodesic-patches:radius=1e3,width=0.1,rings=32,rays=2,origin=edge",
        "anisotropic-patches:angles=2,shortest=1e-12,longest=1e-12",
        "anisotropic-patches:angles=2,shortest=1e3,longest=1e3",
    ],
)
def test_extreme_sizes_give_nonempty_and_nondegenerate_patches(spec):
    strip = make_rectangle(columns=40, rows=3)
    shape = concatenate_shapes(make_sphere(2), se.Shape(strip.vertices * [1, 9, 1] + 3, strip.faces))
    patches = se.compute(shape, spec)
    np.testing.assert_allclose(patches.operator.sum(axis=1), 1, rtol=1e-5)
    assert patches.operator.data.min() > 0
    assert abs(np.log(patches.stretch)).min() > 1
    offsets = patches.extract(shape.vertices)[:162] - shape.vertices[:162, None, None]
    assert (abs(offsets).max(axis=(1, 2, 3)) > 0.01).all()
