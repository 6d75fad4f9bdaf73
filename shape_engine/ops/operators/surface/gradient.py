"""The gradient of a vertex field, in each vertex's tangent plane."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import Array, Sparse, normalize_vectors
from ...core.result import Result, per_vertex, result_class, vertex_operator
from ...core.spec import Spec
from ...core.surface import Surface
from ...geometry.triangles import compute_tangent_axes


@result_class
class GradientOperator(Result):
    """Directional derivatives along two tangent axes per vertex. `in_space(values)` gives 3D gradients.

    Attributes:
        operator: (2 n, n). Rows 2 i and 2 i + 1 differentiate at vertex i along x[i] and y[i].
        x, y: (n, 3) tangent axes, anticlockwise seen from outside and otherwise arbitrary.
        unit: The characteristic length.
    """

    operator: Sparse = vertex_operator()
    x: Array = per_vertex()
    y: Array = per_vertex()
    unit: float

    def in_space(self, values: Array) -> Array:
        """Return the gradient of the vertex field `values` (n,) as (n, 3) vectors."""
        derivatives = (self.operator @ values).reshape(-1, 2)
        return np.asarray(derivatives[:, :1] * self.x + derivatives[:, 1:] * self.y)


@dataclass(frozen=True)
class Gradient(Spec[GradientOperator]):
    """The tangent gradient operator.

    The gradient g of f at vertex i minimises the sum of ((g . e - f_j + f_i) / |e|)^2 over the edges e
    from i to its neighbours j.
    """

    kind = "gradient"
    result = GradientOperator

    def compute(self, surface: Surface) -> GradientOperator:
        from ...geometry.assembly import build_pattern
        from .gradient_kernels import assemble_gradient

        x, y = compute_tangent_axes(normalize_vectors(surface.normals.astype(np.float64)))
        indptr, indices, _, diagonal_slots = build_pattern(surface.triangles, len(x))
        entries = assemble_gradient(surface.vertices, indptr, indices, diagonal_slots, x, y)
        return GradientOperator(csr_array(entries, shape=(2 * len(x), len(x))), x, y, surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return (32 + 16 * (7 if face_count else 8)) * vertex_count
