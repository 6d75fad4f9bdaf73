"""From a shape's operators to a network's input tensors."""

from dataclasses import dataclass
from typing import Self

from ...match.prediction import OperatorSource
from ...ops.core.spec import CleanedSurface
from ...ops.geometry.triangles import compute_triangle_areas, sum_at_corners
from ..config.architecture import Architecture, Specs
from ..models.factory import get_network_class
from ..models.network import Inputs, Network
from ..models.tensors import to_tensor

VERTEX_AREAS = "vertex_areas"


@dataclass(frozen=True)
class InputReader:
    """A picklable function from a record, or from operators in memory, to the inputs of `network_class`.

    Attributes:
        with_vertex_areas: also return `VERTEX_AREAS` (n,), in squared characteristic lengths, for a task that
            integrates over the surface.
    """

    network_class: type[Network]
    specs: Specs
    with_vertex_areas: bool = False

    @classmethod
    def from_model(cls, model: str) -> Self:
        """Return the reader of a preset with its default operators."""
        architecture = Architecture(model)
        return cls(get_network_class(architecture), architecture.get_specs())

    def __call__(self, shape: OperatorSource) -> Inputs:
        inputs = self.network_class.inputs({role: shape.cleaned(spec) for role, spec in self.specs.items()})
        if self.with_vertex_areas:
            surface = shape.cleaned(CleanedSurface())
            areas = compute_triangle_areas(surface.vertices, surface.triangles) / (
                surface.cover * surface.unit**2
            )
            inputs[VERTEX_AREAS] = to_tensor(
                sum_at_corners(surface.triangles, areas / 3, len(surface.vertices))
            )
        return inputs
