import numpy as np
import pytest
from scipy.linalg import eigvalsh

import shape_engine as se
from shape_engine.errors import UsageError
from tests.support.shapes import concatenate_shapes, make_blob, make_sphere


@pytest.fixture(scope="module")
def hierarchy():
    return se.compute(make_blob(), "hierarchy")


def test_parent_is_the_nearest_node_of_the_next_level(hierarchy):
    assert hierarchy.sizes == [160, 40, 10]
    distances = se.compute(make_blob(), se.ops.Geodesics(hierarchy.samples, method="edges")).distances
    nodes = np.arange(642)
    for level, size in enumerate(hierarchy.sizes, 1):
        np.testing.assert_array_equal(hierarchy.parents(level), distances[nodes, :size].argmin(axis=1))
        nodes = hierarchy.samples[:size]
    np.testing.assert_array_equal(
        hierarchy.cells[:, 2], hierarchy.parents(3)[hierarchy.parents(2)[hierarchy.parents(1)]]
    )


@pytest.mark.parametrize("level", [1, 2, 3])
def test_pooling_preserves_integrals_and_inverts_unpooling(hierarchy, level):
    pooling = hierarchy.pooling(level)
    np.testing.assert_allclose(hierarchy.masses(level) @ pooling, hierarchy.masses(level - 1))
    np.testing.assert_allclose((pooling @ hierarchy.unpooling(level)).toarray(), np.eye(pooling.shape[0]))


@pytest.mark.parametrize("level", [1, 2])
def test_coarse_levels_preserve_the_spectrum_of_a_sphere(level):
    hierarchy = se.compute(make_sphere(4), "hierarchy:levels=2")
    values = eigvalsh(hierarchy.stiffness(level).toarray(), np.diag(hierarchy.masses(level)))
    np.testing.assert_allclose(values[:4], [0, 2, 2, 2], rtol=0.1, atol=1e-9)


def test_connected_components_are_never_merged():
    spheres = [se.Shape(make_sphere(1).vertices + 3 * index, make_sphere(1).faces) for index in range(3)]
    hierarchy = se.compute(concatenate_shapes(*spheres), "hierarchy:levels=5")
    assert hierarchy.sizes == [32, 8, 3, 3, 3]
    np.testing.assert_array_equal(
        hierarchy.samples[hierarchy.cells] // 42, np.repeat(np.arange(126) // 42, 5).reshape(-1, 5)
    )


@pytest.mark.parametrize("level", [0, 4])
def test_out_of_range_level_is_rejected(hierarchy, level):
    with pytest.raises(UsageError, match=f"level is {level}; .* from 1 to 3"):
        hierarchy.pooling(level)
