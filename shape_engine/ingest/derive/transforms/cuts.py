"""Plane cuts, as in the SHREC'16 partial matching benchmark (Cosmo et al. 2016)."""

from dataclasses import dataclass

from numpy.random import Generator

from ..derivation import Derivation
from ..parent import Child, Parent
from ..remeshing.edge_split import Subdivision
from .trimming import make_removed_parameter, trim_surface


@dataclass(frozen=True)
class Cuts(Derivation):
    """The surface on one side of a random plane."""

    kind = "cuts"
    partial = True

    removed: tuple[float, ...] = make_removed_parameter()

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Trim the surface at a level set of the height along a random direction."""
        mesh, centred = Subdivision.from_parent(parent), parent.vertices - parent.centre
        return trim_surface(mesh, lambda: centred @ rng.normal(size=3), self.removed, rng)
