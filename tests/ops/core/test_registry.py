"""Properties that every registered operator must have."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.ops import Operators, Placement, parse_spec
from shape_engine.ops.core.registry import load_registry
from tests.support.shapes import apply_random_transform, make_blob, make_rectangle, make_tetrahedron

# Small spectra, and neighbourhoods wide enough to contain a few rings of these coarse shapes.
PARAMETERS = {
    "anisotropic": "angles=2,k=12",
    "anisotropic-geometry-vectors": "angles=2,k=12,count=5",
    "anisotropic-hks": "angles=2,k=12",
    "anisotropic-int8": "angles=2,k=12",
    "anisotropic-patches": "angles=2,times=2,shortest=0.0005,longest=0.001,alpha=10",
    "charts": "radius=0.1",
    "curvature-driven": "alpha=0.1,1,k=12",
    "geodesic-patches": "radius=0.1",
    "geodesics": "samples=3",
    "geometry-vectors": "k=128,count=10",
    "samples": "count=20",
    "shot": "radius=0.15",
}


def compute_heat_diagonal(spectra, unit):
    return (
        np.einsum("...nk,...k->n...", spectra.vectors**2, np.exp(-0.02 * unit**2 * spectra.values)) * unit**2
    )


def compute_chart_moments(charts, probe):
    terms = probe[charts.indices] * charts.rho / charts.radius * np.exp(1j * charts.theta)
    return np.add.reduceat(terms, charts.indptr[:-1])


def pool_twice(hierarchy, probe):
    coarse = hierarchy.pooling(2) @ (hierarchy.pooling(1) @ probe)
    return hierarchy.unpooling(1) @ (hierarchy.unpooling(2) @ (coarse + hierarchy.stiffness(2) @ coarse))


def get_values(field, probe, unit):
    return field.values


def compute_norms(field, probe, unit):
    return np.linalg.norm(field.values, axis=1)


def apply_last_stiffness(stack, probe, unit):
    return stack.stiffness(-1) @ probe


# For each kind, a per-vertex quantity that depends on the whole result and is invariant to similarity
# transforms and vertex order. `probe` is a test function on the vertices.
INVARIANTS = {
    "anisotropic": lambda spectra, probe, unit: compute_heat_diagonal(spectra, unit),
    "anisotropic-geometry-vectors": get_values,
    "anisotropic-hks": get_values,
    "anisotropic-int8": lambda spectra, probe, unit: compute_heat_diagonal(spectra, unit),
    "anisotropic-laplacian": apply_last_stiffness,
    "anisotropic-patches": lambda patches, probe, unit: patches.extract(probe),
    "charts": lambda charts, probe, unit: compute_chart_moments(charts, probe),
    "colours": get_values,
    "coordinates": compute_norms,
    "curvature": lambda result, probe, unit: unit * np.column_stack([result.maximum, result.minimum]),
    "curvature-driven": lambda spectra, probe, unit: compute_heat_diagonal(spectra, unit),
    "curvature-driven-laplacian": apply_last_stiffness,
    "depth": get_values,
    "diameter": lambda path, probe, unit: np.full(len(probe), path.length / unit + probe[path.ends].sum()),
    "eigenbasis": lambda basis, probe, unit: compute_heat_diagonal(basis, unit),
    "file-colours": get_values,
    "file-pixels": lambda grid, probe, unit: grid.pixels,
    "geodesic-pairs": lambda pairs, probe, unit: np.full(len(probe), pairs.distances[0] / unit),
    "geodesic-patches": lambda patches, probe, unit: patches.extract(probe),
    "geodesics": lambda result, probe, unit: result.distances / unit + probe[result.sources],
    "geometry-vectors": get_values,
    "gradient": lambda gradient, probe, unit: unit * np.linalg.norm(gradient.in_space(probe), axis=1),
    "hierarchy": lambda hierarchy, probe, unit: pool_twice(hierarchy, probe),
    "hks": get_values,
    "laplacian": lambda matrices, probe, unit: matrices.stiffness @ probe + matrices.mass / unit**2,
    "normals": lambda normals, probe, unit: normals.values @ normals.values[probe.argmax()],
    "pixel-patches": lambda windows, probe, unit: (windows.operator @ probe).reshape(len(probe), -1),
    "relief": get_values,
    "rescaled-laplacian": lambda rescaled, probe, unit: rescaled.operator @ probe,
    "samples": lambda samples, probe, unit: probe[samples.indices[samples.cell]],
    "shot": get_values,
    "surface": lambda surface, probe, unit: np.full(len(probe), surface.area / unit**2),
    "windowed-fourier": lambda transform, probe, unit: abs(transform.values),
    "wks": get_values,
}
# Bilinear forms, in which a removed vertex has no entries.
FORM_KINDS = {"laplacian", "anisotropic-laplacian", "curvature-driven-laplacian"}
SCAN_ONLY_KINDS = {"depth", "file-pixels", "pixel-patches"}


def make_range_scan():
    x, y, _ = make_rectangle(1.0, 0.8, 24, 20).vertices.T
    jitter = np.random.default_rng(0).uniform(-0.004, 0.004, (2, len(x)))
    depth = 0.15 * np.sin(4 * x + 1) * np.cos(5 * y) + 0.2 * x * y
    pixels = np.column_stack(np.divmod(np.arange(len(x)), 24))
    vertices = np.column_stack([x + jitter[0], y + jitter[1], depth])
    return Shape(vertices, pixels=pixels, image_size=(20, 24), viewpoint=(0.5, 0.4, 4))


@cache
def make_original(shape_type):
    shape = {"mesh": make_blob, "cloud": lambda: Shape(make_blob().vertices), "scan": make_range_scan}[
        shape_type
    ]()
    return replace(shape, colours=np.random.default_rng(0).integers(0, 256, shape.vertices.shape))


@cache
def make_variant(shape_type, modification):
    """Return a modified shape's operators, and the index in the original of each of its vertices."""
    shape = make_original(shape_type)
    order = np.arange(len(shape.vertices))
    vertices, faces, pixels, viewpoint = shape.vertices, shape.faces, shape.pixels, shape.viewpoint
    if modification == "transformed":
        # Transform the camera with the scan, as an extra vertex.
        camera = [viewpoint] if shape_type == "scan" else np.empty((0, 3))
        transformed, order = apply_random_transform(Shape(np.vstack([vertices, camera]), faces), scale=37.0)
        is_vertex = order < len(vertices)
        viewpoint = transformed.vertices[~is_vertex][0] if shape_type == "scan" else None
        vertices, faces, order = transformed.vertices[is_vertex], transformed.faces, order[is_vertex]
        pixels = None if pixels is None else pixels[order]
    if modification == "extra vertices":
        # Prepend an unreferenced vertex, which shifts all indices, and append a duplicate.
        order = np.concatenate([[40], order, [7]])
        vertices, faces = vertices[order], faces + 1
        vertices[0] += 1e-3 if shape_type != "cloud" else 0
        pixels = None if pixels is None else np.vstack([[22, 0], pixels, [22, 5]])
    modified = Shape(vertices, faces, colours=shape.colours[order], pixels=pixels, viewpoint=viewpoint)
    return Operators(modified), order


def make_spec(kind, order):
    if kind == "geodesic-pairs":
        return parse_spec(f"{kind}:pairs={np.argmax(order == 3)},{np.argmax(order == 300)}")
    return parse_spec(f"{kind}:{PARAMETERS.get(kind, '')}")


def compute_invariant(kind, shape_type, modification):
    """Compute, pack, unpack and reindex a result as a store does, and return its invariant."""
    operators, order = make_variant(shape_type, modification)
    spec, surface = make_spec(kind, order), operators["surface"]
    result = spec.result.unpack(operators.cleaned(spec).pack()).to_source_indexing(surface)
    probe = np.sin(make_original(shape_type).vertices[order] @ [1.0, 2.0, -1.5])
    return INVARIANTS[kind](result, probe, surface.unit), order


def assert_nearly_all_close(actual, expected):
    """Allow outliers: rounding may move an entry across a patch's threshold or a chart's boundary."""
    assert actual.shape == expected.shape
    errors = abs(actual.astype(complex) - expected) / abs(expected).max()
    assert np.quantile(errors, 0.98) < 2e-3
    assert errors.mean() < 5e-4


def test_every_registered_operator_has_an_invariant():
    assert set(INVARIANTS) == set(load_registry())


@pytest.mark.parametrize(
    ("kind", "shape_type"),
    [
        (kind, shape_type)
        for kind in INVARIANTS
        for shape_type in ("mesh", "cloud", "scan")
        if shape_type == "scan" or kind not in SCAN_ONLY_KINDS
    ],
)
class TestEveryOperator:
    def test_is_invariant_to_similarity_and_vertex_order(self, kind, shape_type):
        actual, order = compute_invariant(kind, shape_type, "transformed")
        assert_nearly_all_close(actual, compute_invariant(kind, shape_type, None)[0][order])

    def test_has_one_row_per_source_vertex(self, kind, shape_type):
        actual, order = compute_invariant(kind, shape_type, "extra vertices")
        expected = compute_invariant(kind, shape_type, None)[0][order]
        if kind == "file-pixels":
            expected = make_variant(shape_type, "extra vertices")[0].shape.pixels
        if kind in FORM_KINDS:
            kept = make_variant(shape_type, "extra vertices")[0]["surface"].source_index
            assert len(kept) == len(order) - 2
            expected[np.setdiff1d(np.arange(len(order)), kept)] = 0
        assert_nearly_all_close(actual, expected)
        np.testing.assert_allclose(actual[[0, -1]], expected[[0, -1]], atol=0.02 * abs(expected).max())

    def test_size_estimate_is_within_a_factor_of_two(self, kind, shape_type):
        operators, order = make_variant(shape_type, None)
        spec = make_spec(kind, order)
        size = sum(array.nbytes for array in operators.cleaned(spec).pack().arrays.values())
        assert 0.5 < size / spec.estimated_bytes(len(order), len(operators["surface"].faces)) < 2


@pytest.mark.parametrize("kind", sorted(load_registry().keys() - SCAN_ONLY_KINDS))
@pytest.mark.parametrize("face_count", [1, 4])
def test_defaults_work_on_the_smallest_meshes(kind, face_count):
    shape = Shape(make_tetrahedron().vertices, make_tetrahedron().faces[:face_count], colours=np.eye(4, 3))
    arrays = Operators(shape, Placement())[kind].pack().arrays
    assert arrays
    assert all(np.isfinite(array).all() for array in arrays.values())
    # Normalization to unit area removes the scale, exactly so for a power of two.
    scaled_arrays = Operators(replace(shape, vertices=4 * shape.vertices), Placement())[kind].pack().arrays
    for name, array in arrays.items():
        np.testing.assert_allclose(scaled_arrays[name], array, rtol=1e-5, atol=1e-6, err_msg=name)
