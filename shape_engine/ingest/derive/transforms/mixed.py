"""Augmented samples for training, so that a model generalizes beyond its training shapes."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from ....ops.core.parameters import parameter
from ..derivation import Derivation, sample_range
from ..parent import Child, Parent
from .clouds import Clouds
from .cuts import Cuts
from .deform import deform_parent, replace_vertices
from .holes import Holes
from .noise import Noise
from .range_maps import RangeMaps
from .remesh import Remesh

_REMOVED_RANGE = 0.2, 0.55
_CYCLE = (
    Remesh(vertices=(1500, 5000), style="irregular", noise=(0, 0.002)),
    RangeMaps(views=1),
    Cuts(removed=_REMOVED_RANGE),
    Remesh(vertices=(1500, 6000)),
    Holes(removed=_REMOVED_RANGE),
    Clouds(points=4000, noise=(0, 0.001)),
    RangeMaps(views=1, width=80, height=140, noise=0.001),
    Noise(noise=(0, 0.001)),
    Clouds(points=5000),
    Remesh(vertices=(2500, 6000), style="adaptive"),
    Clouds(points=4000, sampling="uniform", noise=(0, 0.001)),
    Noise(noise=(0,)),
)
_TILT_STD = 0.15


@dataclass(frozen=True)
class Mixed(Derivation):
    """For training: each copy is deformed, then remeshed, scanned, cut, holed or sampled, in cycles of 12."""

    kind = "mixed"
    requires_faces = True

    strength: tuple[float, ...] = parameter((0.0, 1.5), "as in deform", at_least=0, at_most=3)

    def is_partial(self, index: int) -> bool:
        """Return whether the derivation at `index` in the cycle makes partial shapes."""
        return _CYCLE[index % len(_CYCLE)].partial

    def estimate_vertex_count(self, parent_vertex_count: int) -> int:
        """Return the largest estimate in the cycle."""
        return max(derivation.estimate_vertex_count(parent_vertex_count) for derivation in _CYCLE)

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Deform the parent, then apply the derivation at `index` in the cycle."""
        derivation = _CYCLE[index % len(_CYCLE)]
        parent = deform_parent(parent, sample_range(self.strength, rng), rng)
        return derivation(_align_up_axis(parent, rng) if isinstance(derivation, RangeMaps) else parent, rng)


def _align_up_axis(parent: Parent, rng: Generator) -> Parent:
    """Rotate the principal axis approximately onto z, then rotate about z by a random angle."""
    centred = parent.vertices - parent.masses @ parent.vertices
    principal_axis = np.linalg.eigh(centred.T @ (parent.masses[:, None] * centred))[1][:, -1]
    alignment = Rotation.align_vectors([0, 0, 1], principal_axis + rng.normal(0, _TILT_STD, 3))[0]
    rotation = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)) * alignment
    return replace_vertices(parent, rotation.apply(centred))
