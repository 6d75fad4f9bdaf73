"""Conversion of operators' results to the named, dimensionless arrays that layers read."""

from collections.abc import Mapping
from functools import singledispatch

import numpy as np
import torch

from ...ops.core.arrays import Array, Sparse
from ...ops.core.result import Result
from ...ops.operators.patches.charts import PolarCoordinates
from ...ops.operators.patches.patch_operator import Patches
from ...ops.operators.patches.pixels import PixelWindows
from ...ops.operators.spectral.eigenbasis import Basis
from ...ops.operators.spectral.rescaled_laplacian import RescaledOperator
from ...ops.operators.surface.gradient import GradientOperator
from ...ops.operators.surface.hierarchy import MeshHierarchy
from ..layers.mixture import compute_gaussian_terms, embed_polar_coordinates


@singledispatch
def to_named_arrays(result: Result) -> Mapping[str, Array]:
    """Return the arrays of `result` by part name.

    The result types that the built-in layers read are rescaled to a characteristic length of 1. Any other
    type gives its stored arrays unchanged.
    """
    return result.pack().arrays


@to_named_arrays.register
def _convert_basis(basis: Basis) -> Mapping[str, Array]:
    unit = basis.unit
    return {"values": basis.values * unit**2, "vectors": basis.vectors * unit, "mass": basis.mass / unit**2}


@to_named_arrays.register
def _convert_sparse_operator(result: Patches | RescaledOperator | PixelWindows) -> Mapping[str, Array]:
    return _to_csr_arrays(result.operator)


@to_named_arrays.register
def _convert_gradient(gradient: GradientOperator) -> Mapping[str, Array]:
    return _to_csr_arrays(gradient.operator * gradient.unit)


@to_named_arrays.register
def _convert_charts(charts: PolarCoordinates) -> Mapping[str, Array]:
    lengths, mass = np.diff(charts.indptr), charts.mass[charts.indices]
    area_fractions = mass / np.repeat(np.add.reduceat(mass, charts.indptr[:-1]), lengths)
    columns = charts.rho / np.repeat(charts.radii, lengths), charts.theta, area_fractions
    rho, theta, fractions = torch.from_numpy(np.array(columns, np.float32))
    terms = compute_gaussian_terms(embed_polar_coordinates(rho, theta), fractions).numpy()
    return {"indptr": charts.indptr.astype(np.int32), "indices": charts.indices, "terms": terms}


@to_named_arrays.register
def _convert_hierarchy(hierarchy: MeshHierarchy) -> Mapping[str, Array]:
    arrays = {}
    for level in range(1, len(hierarchy.sizes) + 1):
        arrays[f"mass{level}"] = hierarchy.masses(level) / hierarchy.unit**2
        arrays |= _to_csr_arrays(hierarchy.pooling(level), f"down{level}.")
        arrays |= _to_csr_arrays(hierarchy.unpooling(level), f"up{level}.")
    return arrays


def _to_csr_arrays(matrix: Sparse, prefix: str = "") -> dict[str, Array]:
    return {prefix + part: getattr(matrix, part) for part in ("indptr", "indices", "data")}
