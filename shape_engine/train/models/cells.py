"""Quadrature on cells: one vertex represents each cell, so a step's cost does not grow with the mesh."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...ops.core.arrays import Array
from ...ops.core.jit import kernel
from ..data.batch import ShapeBatch
from .network import Inputs

CELL_INPUTS = "cell_ranges", "cell_areas", "cell_integrals"
# Matrix products are fastest at multiples of this.
_ROW_MULTIPLE = 128


def pack_cells(inputs: Inputs, cell_count: int) -> Inputs:
    """Return the arrays of a shape's cells, of which the last may be empty.

    Args:
        inputs: `cell` (n,), `mass` (n,), `vectors` (n, s, k) and `scales` (s, k).

    Returns:
        `cell` (n,); `cell_vertices` (n,), sorted by cell; `cell_ranges` (cells, 2), each cell's start and
        length in that order; `cell_areas` (cells,); `cell_integrals` (cells, s k) of the eigenfunctions.
    """
    mass, vectors, scales = (inputs[name].numpy() for name in ("mass", "vectors", "scales"))
    # Components without a sample, marked -1, join the last cell.
    cell = (inputs["cell"].numpy() % cell_count).astype(np.int32)
    members = csr_array((mass, (cell, np.arange(len(cell)))), shape=(cell_count, len(cell)))
    integrals = _integrate_over_cells(
        cell, mass, np.ascontiguousarray(vectors).reshape(len(cell), -1), cell_count
    )
    integrals *= scales.ravel()
    arrays = {
        "cell": cell,
        "cell_vertices": members.indices.astype(np.int32),
        "cell_ranges": np.column_stack([members.indptr[:-1], np.diff(members.indptr)]).astype(np.int32),
        "cell_areas": members.sum(axis=1),
        "cell_integrals": integrals,
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def count_quadrature_points(cell_count: int, point_count: int) -> int:
    """Return room for one point per cell, and for those of `point_count` uniform points that share a cell."""
    empty_cell_count = cell_count * math.exp(-point_count / cell_count)
    return _ROW_MULTIPLE * math.ceil((point_count + empty_cell_count) / _ROW_MULTIPLE)


def select_quadrature_points(
    shapes: ShapeBatch, rows: Tensor, mask: Tensor, random_integers: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose a representative for each cell: one of `rows` if it contains any, or else a random vertex.

    The other rows follow the representatives, as far as there is room.

    Args:
        rows, mask: (b, p), the vertices that are needed and which of them are valid.
        random_integers: (b, cells).

    Returns:
        The vertices (b, m); the index of each row among them (b, p); and `mask` less the rows left out.
    """
    (shape_count, point_count), cell_count = rows.shape, random_integers.shape[1]
    total_count = count_quadrature_points(cell_count, point_count)
    cells = shapes.gather("cell", rows).long()
    priorities = torch.arange(point_count, 0, -1, device=rows.device) * mask
    highest = rows.new_zeros(shape_count, cell_count).scatter_reduce_(1, cells, priorities, "amax")
    is_extra = mask & (priorities != highest.gather(1, cells))
    slots = torch.where(is_extra, is_extra.cumsum(1) + (cell_count - 1), cells)
    mask = mask & (slots < total_count)

    starts, lengths = shapes.pad("cell_ranges").unbind(2)
    random_vertices = shapes.gather("cell_vertices", starts + random_integers % lengths.clamp(min=1))
    # The rows that are left out are written to one more column, which is then dropped.
    vertices = torch.cat([random_vertices, rows.new_zeros(shape_count, total_count + 1 - cell_count)], dim=1)
    vertices.scatter_(1, slots.masked_fill(~mask, total_count), rows)
    return vertices[:, :total_count], slots * mask, mask


@kernel(fastmath=True)
def _integrate_over_cells(cell: Array, mass: Array, vectors: Array, cell_count: int) -> Array:
    integrals = np.zeros((cell_count, vectors.shape[1]), np.float32)
    for vertex in range(len(cell)):
        total, vector, weight = integrals[cell[vertex]], vectors[vertex], mass[vertex]
        for column in range(len(vector)):
            total[column] += weight * np.float32(vector[column])
    return integrals
