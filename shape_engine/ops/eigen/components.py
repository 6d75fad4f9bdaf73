"""The lowest eigenpairs of a pencil, computed one connected component at a time."""

import numpy as np

from ..core.arrays import Array
from .dense import solve_dense
from .pencil import ZERO_THRESHOLD, Pencil
from .shifts import find_shift
from .slices import solve_by_slicing


def solve_by_component(pencil: Pencil, k: int) -> tuple[Array, Array]:
    """Compute the `k` lowest eigenpairs of a pencil with any number of connected components.

    Returns:
        The eigenvalues (k,), ascending, in the units of the input matrices, and the float32 eigenvectors
        (n, k), each supported on one component. Ties are ordered by component size, largest first.

    Raises:
        ShapeError: If the stiffness matrix is not positive semi-definite.
        ConvergenceError: If the solver fails on a component.
    """
    labels = pencil.domain.component_labels
    if not labels.any():
        return _solve_connected(pencil, k)

    pencil.check_semidefinite()
    sizes, eigenvalue_counts = np.bincount(labels), _count_eigenvalues_by_component(pencil, k)
    pairs, zero_count = [], 0
    for label in np.argsort(-sizes, kind="stable").tolist():
        if eigenvalue_counts[label] and zero_count < k:
            vertices, entry_indices, domain = pencil.domain.get_component(label)
            component = Pencil(domain, pencil.unscaled_stiffness[entry_indices])
            values, vectors = _solve_connected(component, min(int(eigenvalue_counts[label]), k))
            pairs += [(value, vertices, vector) for value, vector in zip(values, vectors.T, strict=True)]
            zero_count += int(np.count_nonzero(values == 0))

    pairs = sorted(pairs, key=lambda pair: pair[0])[:k]
    vectors = np.zeros((len(labels), k), np.float32)
    for column, (_, vertices, vector) in enumerate(pairs):
        vectors[vertices, column] = vector
    return np.array([value for value, _, _ in pairs]), vectors


def _count_eigenvalues_by_component(pencil: Pencil, k: int) -> Array:
    """Count each component's eigenvalues below a shift that exceeds at least `k` of the pencil's."""
    labels, pattern = pencil.domain.component_labels, pencil.pattern
    shift, _ = find_shift(pencil, k, 1.2 * k + 4, np.empty(0), 0.05, above=True)
    counts = np.bincount(labels[pattern.panels.order[pattern.factors.pivots < 0]], minlength=labels.max() + 1)
    # In a component of tiny mass the shift is below rounding error, so the inertia may miss its zero mode.
    tiny_components = labels[ZERO_THRESHOLD * pencil.diagonal > shift]
    counts[tiny_components] = np.maximum(counts[tiny_components], 1)
    return counts


def _solve_connected(pencil: Pencil, k: int) -> tuple[Array, Array]:
    solve = solve_dense if pencil.pattern.size <= 2 * k + 128 else solve_by_slicing
    values, vectors = solve(pencil, k)
    if values[0] < -ZERO_THRESHOLD:
        pencil.check_semidefinite()
    return np.where(values > ZERO_THRESHOLD, values * pencil.unit, 0), vectors
