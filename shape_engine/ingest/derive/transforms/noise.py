"""Gaussian noise (Boscaini 2017, figure 7.4)."""

from dataclasses import dataclass, replace

from numpy.random import Generator

from ....ops.core.parameters import parameter
from ..derivation import Derivation, sample_range
from ..parent import Child, Parent


def make_noise_parameter(default: float = 0.0) -> tuple[float, ...]:
    """Declare the `noise` field of a derivation."""
    return parameter((default,), "standard deviation of each coordinate", at_least=0, at_most=0.1)


@dataclass(frozen=True)
class Noise(Derivation):
    """The same vertices and faces, with Gaussian noise."""

    kind = "noise"

    noise: tuple[float, ...] = make_noise_parameter(0.002)

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Add noise to the parent's cleaned surface."""
        child = parent.make_child(parent.vertex_locations, parent.surface.faces)
        return add_noise(child, parent, self.noise, rng)


def add_noise(child: Child, parent: Parent, noise_std: tuple[float, ...], rng: Generator) -> Child:
    """Add Gaussian noise to each coordinate. `noise_std` is a value or a range, in units of `parent.unit`."""
    if not any(noise_std):
        return child
    vertices = rng.normal(child.shape.vertices, sample_range(noise_std, rng) * parent.unit)
    return replace(child, shape=replace(child.shape, vertices=vertices))
