"""Functional maps fitted to corresponding functions and operators. `conversion` defines C."""

from collections.abc import Sequence

import numpy as np

from ...errors import UsageError
from ...ops.core.arrays import Array

# The system has one unknown for each entry of C, and commutativity terms make it dense.
_MAX_COUPLED_ENTRIES = 64 * 64


def fit_functional_map(
    source: Array,
    target: Array,
    penalties: Array | float = 0.0,
    *,
    prior: Array | None = None,
    commuting: Sequence[tuple[Array, Array]] = (),
) -> Array:
    """Return the C (p, q) that minimizes a least-squares energy.

        |C target - source|^2 + sum_ij penalties_ij C_ij^2 + |C - prior|^2 + sum |S C - C T|^2

    To weight a term, scale both of its inputs.

    Args:
        source, target: (p, f) and (q, f), the coefficients of f corresponding functions.
        penalties: Weights that broadcast to (p, q), such as `laplacian_penalties`.
        prior: (p, q), or None to omit that term.
        commuting: Pairs of operators S (p, p) and T (q, q).

    Raises:
        UsageError: If `commuting` is not empty and C has more than 64 x 64 entries.
    """
    rows, columns = len(source), len(target)
    source, target = source.astype(np.float64), target.astype(np.float64)
    gram, rhs = target @ target.T, source @ target.T
    diagonal = np.broadcast_to(penalties, (rows, columns)) + 1e-10 * np.trace(gram) / columns
    if prior is not None:
        diagonal, rhs = diagonal + 1, rhs + prior
    if not commuting:
        return np.stack([np.linalg.solve(gram + np.diag(diagonal[row]), rhs[row]) for row in range(rows)])
    if rows * columns > _MAX_COUPLED_ENTRIES:
        raise UsageError(f"the functional map is {rows} x {columns}; with `commuting`, the limit is 64 x 64")
    on_source, on_target = (np.array(operators, np.float64) for operators in zip(*commuting, strict=True))
    # With C flattened in row-major order, S C - C T is the matrix S (x) I - I (x) T'.
    cross_term = np.tensordot(on_source, on_target, (0, 0)).transpose(0, 2, 1, 3).reshape(rows * columns, -1)
    system = np.kron(np.tensordot(on_source, on_source, ([0, 1], [0, 1])), np.eye(columns))
    system += np.kron(np.eye(rows), gram + np.tensordot(on_target, on_target, ([0, 2], [0, 2])))
    system += np.diag(diagonal.ravel()) - cross_term - cross_term.T
    return np.linalg.solve(system, rhs.ravel()).reshape(rows, columns)


def laplacian_penalties(source_values: Array, target_values: Array) -> Array:
    """Return the penalties (p, q) whose term is |Delta_source C - C Delta_target|^2 / max(eigenvalue)^2.

    Args:
        source_values, target_values: (p,) and (q,) eigenvalues.
    """
    max_value = max(source_values.max(), target_values.max()) or 1.0
    return np.asarray(((source_values[:, None] - target_values) / max_value) ** 2, np.float64)


def coefficients(functions: Array, vectors: Array, mass: Array) -> Array:
    """Project functions onto a basis, and return their coefficients (k, f).

    Args:
        functions: (n, f) values at the vertices.
        vectors: (n, k) basis vectors, orthonormal with respect to `mass`.
        mass: (n,) vertex areas.
    """
    return np.asarray(vectors.T @ (functions * mass[:, None]).astype(vectors.dtype))


def product_operators(functions: Array, vectors: Array, mass: Array) -> Array:
    """Return (f, k, k), the pointwise product with each function (Nogneng and Ovsjanikov 2017).

    The arguments are those of `coefficients`.
    """
    return np.stack([coefficients(vectors, vectors, mass * function) for function in functions.T])


def orientation_operators(functions: Array, vectors: Array, triangles: Array) -> Array:
    """Return (f, k, k), the operator g -> normal . (grad f x grad g) of each function f (Ren et al. 2018).

    A reflection changes its sign. Over a triangle, that product integrates to half the determinant of the
    differences of f and g along two edges, so no edge lengths are needed.

    Args:
        functions: (n, f) values at the vertices.
        vectors: (n, k) basis vectors.
        triangles: (t, 3) vertex indices, wound outward.
    """
    corners, values = vectors[triangles], functions[triangles].astype(vectors.dtype)
    means, dg = corners.mean(axis=1).T, corners[:, 1:] - corners[:, :1]
    differences = np.moveaxis(values[:, 1:] - values[:, :1], 2, 0)
    return np.stack([means @ (df[:, :1] * dg[:, 1] - df[:, 1:] * dg[:, 0]) / 2 for df in differences])


def landmark_functions(vertices: Array, values: Array, vectors: Array, times: Array) -> Array:
    """Return (n, l * t), the heat kernel of each landmark at each time, scaled to 1 at the landmark.

    Args:
        vertices: (l,) the vertex indices of the landmarks.
        values, vectors: (k,) eigenvalues and (n, k) eigenvectors.
        times: (t,) diffusion times, in the inverse units of `values`.
    """
    spectra = vectors[vertices][:, None] * np.exp(-times[:, None] * values)
    peaks = np.einsum("ltk,lk->lt", spectra, vectors[vertices])
    return np.asarray(vectors @ (spectra / peaks[..., None]).reshape(-1, len(values)).T.astype(vectors.dtype))
