"""Random changes of pose and proportions that need no skeleton."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.linalg import expm
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation

from ....ops.core.arrays import Array, compute_norms
from ....ops.core.parameters import parameter
from ....ops.geometry.sampling import sample_farthest_points
from ....ops.geometry.triangles import compute_vertex_normals
from ....ops.operators.spectral.laplacian import Laplacian
from ....ops.operators.spectral.smoothing import smooth_values
from ..derivation import Derivation, sample_range
from ..parent import Child, Parent
from .noise import Noise, make_noise_parameter

# Lengths are in units of `parent.unit`, and standard deviations are those at a strength of 1.
_EXTREMITY_COUNT, _JOINT_COUNT = 6, 10
# A joint is a ring of vertices at one geodesic distance, within this range, from an extremity.
_JOINT_DISTANCE_RANGE = 0.04, 0.7
_RING_HALF_WIDTH = 0.02
_ROTATION_STD, _LOG_SCALE_STD, _STRAIN_STD = 0.3, 0.04, 0.04
# A joint up to this radius, as on a limb, gets the full rotation; a wider one gets proportionally less.
_LIMB_RADIUS = 0.07
# By smoothing length: the standard deviation of the gain applied to the detail below that length.
_DETAIL_GAIN_STD = {0.012: 0.6, 0.05: 0.15}
_NORMAL_OFFSET_STD = 0.0015


@dataclass(frozen=True)
class Deform(Derivation):
    """The same vertices and faces, with limbs bent and proportions changed."""

    kind = "deform"
    requires_faces = True

    strength: tuple[float, ...] = parameter((1.0,), "1 keeps a body plausible", at_least=0, at_most=3)
    noise: tuple[float, ...] = make_noise_parameter()

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Deform the parent's cleaned surface, then add noise."""
        return Noise(self.noise)(deform_parent(parent, sample_range(self.strength, rng), rng), rng)


def deform_parent(parent: Parent, strength: float, rng: Generator) -> Parent:
    """Vary the local thickness, bend at random joints, and apply a random linear strain.

    The triangles are unchanged, so barycentric points on the result are valid on `parent`.
    """
    points = _apply_bends(parent, _scale_detail(parent, strength, rng), strength, rng)
    strain = rng.normal(0, _STRAIN_STD * strength, (3, 3))
    return replace_vertices(parent, parent.centre + (points - parent.centre) @ expm((strain + strain.T) / 2))


def replace_vertices(parent: Parent, points: Array) -> Parent:
    """Return `parent` with its vertices at the (n, 3) `points`, and the same area and unit."""
    surface = parent.surface
    normals = compute_vertex_normals(points, surface.triangles)
    shape = replace(parent.shape, vertices=points[surface.surface_index])
    return Parent(shape, replace(surface, vertices=points * surface.scale, normals=normals))


def _scale_detail(parent: Parent, strength: float, rng: Generator) -> Array:
    """Scale each vertex's offset from the smoothed surface, which unlike a normal offset keeps thin parts."""
    matrices = Laplacian().compute(parent.surface)
    normalized = (parent.vertices - parent.centre) / parent.unit
    points = parent.vertices.copy()
    for length, gain_std in _DETAIL_GAIN_STD.items():
        gains = np.maximum(gain_std * strength * _sample_smooth_field(normalized, 4, rng), -1)
        points += parent.unit * gains[:, None] * (normalized - smooth_values(normalized, matrices, length))
    offsets = _NORMAL_OFFSET_STD * strength * parent.unit * _sample_smooth_field(normalized, 25, rng)
    return np.asarray(points + offsets[:, None] * parent.surface.normals)


def _apply_bends(parent: Parent, points: Array, strength: float, rng: Generator) -> Array:
    """At each joint, rotate and scale the surface between it and its extremity about the joint's centre."""
    start = int(rng.choice(len(points), p=parent.masses))
    extremities = sample_farthest_points(parent.graph, _EXTREMITY_COUNT + 1, start)[0][1:]
    distances = dijkstra(parent.graph, indices=extremities) / parent.unit
    for distance in distances[rng.integers(len(extremities), size=_JOINT_COUNT)]:
        signed_distance = rng.uniform(*_JOINT_DISTANCE_RANGE) - distance
        ring = parent.masses * (abs(signed_distance) < _RING_HALF_WIDTH)
        if not ring.any():
            continue
        pivot = np.average(points, axis=0, weights=ring)
        radius = _RING_HALF_WIDTH + np.average(compute_norms(points - pivot), weights=ring) / parent.unit
        # A smoothstep over the joint's diameter blends the two sides.
        blend = np.clip(0.5 + signed_distance / (2 * radius), 0, 1)
        weights = (strength * min(1, _LIMB_RADIUS / radius) * blend**2 * (3 - 2 * blend))[:, None]
        rotated = Rotation.from_rotvec(weights * rng.normal(0, _ROTATION_STD, 3)).apply(points - pivot)
        points = pivot + rotated * np.exp(weights * rng.normal(0, _LOG_SCALE_STD))
    return points


def _sample_smooth_field(points: Array, frequency: float, rng: Generator, wave_count: int = 16) -> Array:
    """A sum of random plane waves with variance 1."""
    phases = points @ rng.normal(0, frequency, (3, wave_count)) + rng.uniform(0, 2 * np.pi, wave_count)
    return np.asarray(np.sin(phases).sum(axis=1) * np.sqrt(2 / wave_count))
