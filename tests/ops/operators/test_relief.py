import numpy as np
import pytest

from shape_engine import Shape
from shape_engine.errors import UsageError
from shape_engine.ops import Operators, Placement, parse_spec
from tests.support.shapes import make_blob, make_cylinder, make_sphere


def compute_relief(shape, spec="relief"):
    values = Operators(shape, Placement(1.0))[spec].values
    return values.reshape(len(values), -1, 8)


def test_sphere_has_the_closed_form_values():
    # The coordinates of the unit sphere are eigenfunctions with eigenvalue 2.
    first, second = 1 / (1 + 2 * 0.1**2), 1 / (1 + 2 * 0.5**2)
    offset, previous_offset = (second - first) / 0.5, (first - 1) / 0.1
    expected = [offset, 0, second, second, offset * second, 0, offset * previous_offset, 0]
    actual = compute_relief(make_sphere(), "relief:lengths=0.1,0.5")[:, 0]
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=0.01)


def test_columns_match_the_literal_formulas():
    shape, lengths = make_blob(subdivisions=2), (0.05, 0.2, 0.5)
    operators = Operators(shape, Placement(1.0))
    surface, matrices = operators["surface"], operators["laplacian"]
    laplacian = matrices.stiffness.toarray() / matrices.mass[:, None]
    smoothers = [np.linalg.inv(np.eye(162) + (length * surface.unit) ** 2 * laplacian) for length in lengths]
    positions = surface.vertices / surface.unit
    p_0, v_0 = smoothers[0] @ positions, smoothers[0] @ surface.normals
    n, previous_d = v_0 / np.linalg.norm(v_0, axis=1, keepdims=True), (p_0 - positions) / lengths[0]
    actual = compute_relief(shape, "relief:lengths=0.05,0.2,0.5")
    for index in 1, 2:
        d, v = (smoothers[index] @ positions - p_0) / lengths[index], smoothers[index] @ surface.normals
        t = np.cross(n, d)
        factors = (n, d), (t, t), (n, v), (v, v), (d, v), (t, v), (d, previous_d), (t, previous_d)
        expected = np.column_stack([(left * right).sum(axis=1) for left, right in factors])
        expected[:, [1, 3]] **= 0.5
        np.testing.assert_allclose(actual[:, index - 1], expected, atol=1e-6)
        previous_d = d


def test_reflection_negates_the_two_triple_products():
    shape = make_blob()
    original = compute_relief(shape)
    mirrored = compute_relief(Shape(shape.vertices * [-1, 1, 1], shape.faces[:, ::-1]))
    assert abs(original[:, -1, 5]).max() > 1e-4
    np.testing.assert_allclose(mirrored, original * [1, 1, 1, 1, 1, -1, 1, -1], atol=1e-6)


def test_partial_shape_matches_the_complete_shape_away_from_the_cut():
    complete = compute_relief(make_cylinder(0.2, 8, 12, 81))
    partial = compute_relief(make_cylinder(0.2, 4, 12, 41))
    np.testing.assert_allclose(partial[len(partial) // 2], complete[len(complete) // 2], atol=1e-3)


def test_single_length_is_rejected():
    with pytest.raises(UsageError, match=r"lengths=0\.1 .* two lengths"):
        parse_spec("relief:lengths=0.1")
