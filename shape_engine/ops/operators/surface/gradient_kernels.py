"""Least-squares gradients over each vertex's edges."""

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel

# Keeps the fit finite at a vertex whose edges are collinear.
_RIDGE = 1e-6


@kernel(error_model="numpy")
def assemble_gradient(
    vertices: Array, indptr: Array, indices: Array, diagonal_slots: Array, x: Array, y: Array
) -> tuple[Array, Array, Array]:
    """Assemble the (2 n, n) gradient operator, which has each row of the adjacency pattern twice.

    Args:
        vertices: (n, 3).
        indptr, indices: The CSR pattern of the vertex adjacency, including the diagonal.
        diagonal_slots: (n,), the offset of each diagonal entry in `indices`.
        x, y: (n, 3) tangent axes.

    Returns:
        The operator's CSR data, indices and indptr.
    """
    data, columns = np.empty(2 * len(indices), np.float32), np.empty(2 * len(indices), np.int32)
    starts, weighted = np.zeros(2 * len(vertices) + 1, np.int32), np.empty(len(vertices), np.complex128)
    for centre in range(len(vertices)):
        start, size = indptr[centre], indptr[centre + 1] - indptr[centre]
        # With tangent vectors as complex numbers, the normal equations for the gradient g of f are
        # trace g + skew conj(g) = 2 sum_j weighted[j] (f[j] - f[centre]).
        trace, skew, total = _RIDGE, 0j, 0j
        for slot in range(size):
            tangent, squared_length = 0j, 0.0
            for axis in range(3):
                delta = vertices[indices[start + slot], axis] - vertices[centre, axis]
                tangent += complex(delta * x[centre, axis], delta * y[centre, axis])
                squared_length += delta * delta
            weighted[slot] = tangent * (1 / squared_length) if squared_length > 0 else 0j
            trace += (tangent * weighted[slot].conjugate()).real
            skew, total = skew + tangent * weighted[slot], total + weighted[slot]
        weighted[diagonal_slots[centre] - start] = -total

        scale = 2 / (trace**2 - skew.real**2 - skew.imag**2)
        for slot in range(size):
            coefficient = scale * (trace * weighted[slot] - skew * weighted[slot].conjugate())
            entry = 2 * start + slot
            data[entry], data[entry + size] = coefficient.real, coefficient.imag
            columns[entry] = columns[entry + size] = indices[start + slot]
        starts[2 * centre + 1], starts[2 * centre + 2] = 2 * start + size, 2 * (start + size)
    return data, columns, starts
