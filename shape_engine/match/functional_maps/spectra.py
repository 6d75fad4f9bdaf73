"""Dimensionless eigenbases, which are comparable between shapes of different sizes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array
from ...ops.core.surface import Surface
from ...ops.geometry.geodesics.solver import Metric
from ...ops.operators.spectral.eigenbasis import Basis, Eigenbasis
from ..prediction import Described


class Spectrum(NamedTuple):
    """The eigenbasis of a shape that is scaled to a characteristic length of 1.

    Attributes:
        values: (k,) eigenvalues, ascending.
        vectors: (n, k) eigenvectors, orthonormal with respect to `mass`.
        mass: (n,) vertex areas.
    """

    values: Array
    vectors: Array
    mass: Array

    @classmethod
    def from_basis(cls, basis: Basis, unit: float | None = None) -> "Spectrum":
        """Rescale `basis` by the characteristic length `unit`, which defaults to `basis.unit`."""
        unit = unit or basis.unit
        values, vectors = basis.values.astype(float) * unit**2, basis.vectors * np.float32(unit)
        return cls(values, vectors, basis.mass / unit**2)

    def truncate(self, count: int) -> "Spectrum":
        """Return the first `count` eigenpairs, or all if there are fewer."""
        return Spectrum(self.values[:count], np.ascontiguousarray(self.vectors[:, :count]), self.mass)

    def subsample(self, surface: Surface, count: int) -> "Spectrum":
        """Restrict it to `count` farthest-point samples of `surface`, each with its Voronoi cell's mass."""
        if count >= len(self.mass):
            return self
        samples, cells = Metric(surface, "edges").sample_vertices(count)
        mass = np.bincount(cells[cells >= 0], self.mass[cells >= 0], count)
        return Spectrum(self.values, self.vectors[samples], mass)


def load_spectrum(shape: Described) -> Spectrum:
    """Return the default eigenbasis of `shape`, rescaled by the characteristic length of its surface."""
    return Spectrum.from_basis(shape.operators.cleaned(Eigenbasis()), shape.surface.unit)


def normalize_scales(source: Described, target: Described) -> tuple[Described, Described]:
    """Set the characteristic length of both shapes to the square root of their areas.

    If either is partial, both are returned unchanged, since a part's area does not determine its scale.
    """
    if source.partial or target.partial:
        return source, target
    surfaces = [replace(shape.surface, unit=shape.surface.area**0.5) for shape in (source, target)]
    return replace(source, surface=surfaces[0]), replace(target, surface=surfaces[1])
