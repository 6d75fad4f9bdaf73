"""The result type of the sparse patch operators."""

import numpy as np

from ...core.arrays import Array, Sparse
from ...core.result import Result, per_vertex, result_class, vertex_operator


@result_class
class Patches(Result):
    """Weighted averages around each vertex, at r scales and a angles. `extract(values)` applies them.

    Attributes:
        operator: (n r a, n). Row (i r + j) a + l averages around vertex i, at scales[j] and thetas[l].
            Weights are positive, and each row sums to 1.
        scales: (r,) radii or diffusion times, at the surface's scale.
        thetas: (a,) angles in radians.
        stretch: (n,), each patch's width over the requested width; 1 unless the mesh is too coarse or dense.
    """

    operator: Sparse = vertex_operator()
    scales: Array
    thetas: Array
    stretch: Array = per_vertex()

    def extract(self, values: Array) -> Array:
        """Return the (n, r, a, ...) patches of the vertex field `values` (n, ...)."""
        patches = self.operator @ values
        return np.asarray(patches.reshape(-1, len(self.scales), len(self.thetas), *values.shape[1:]))
