"""The interpretations of a shape that its file leaves open: its components, its outward side and its size."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import ShapeError
from ..ops.core.arrays import Array, compute_dots, compute_norms
from ..ops.core.operator_cache import Operators
from ..ops.core.shape import Shape
from ..ops.core.spec import CleanedSurface
from ..ops.core.surface import Surface
from .components import Components, Selection, estimate_boundary_length
from .prediction import Described
from .refinement.neighbourhoods import compute_vertex_spacing

# A shorter boundary, by `estimate_boundary_length`, is that of a few small holes in a complete shape.
MIN_OPEN_BOUNDARY = 0.2
# Irregular sampling alone makes some points of a complete cloud look like its boundary.
_MIN_OPEN_CLOUD_BOUNDARY = 1.0
# In vertex spacings. Closer debris shares the match of the surface next to it.
_MAX_DEBRIS_DISTANCE = 2.0


class Variant(NamedTuple):
    """One interpretation of a shape.

    Attributes:
        components: The components to match.
        is_flipped: Whether open sheets are turned inside out.
        size: The square root of the area in characteristic lengths, or None for the shape's normalization.
    """

    components: Selection
    is_flipped: bool = False
    size: float | None = None


class SizePrior(NamedTuple):
    """What a model expects of `Variant.size`.

    Attributes:
        characteristic_length: That of its training shapes.
        complete_size, scan_size: The typical sizes of a complete shape and of a single view.
    """

    characteristic_length: float
    complete_size: float
    scan_size: float


@dataclass(frozen=True, eq=False)
class ShapeVariants:
    """A shape, with a cache of a model's predictions on its variants.

    Attributes:
        name: What messages call the shape.
        operators: Those of the whole file, with its default normalization.
        components: Those of its cleaned surface.
        predict: The model.
        size_prior: None if the size must not be changed.
        identified: The variant to match, if it is known without the other shape.
    """

    name: str
    operators: Operators
    components: Components
    predict: Callable[[Operators], Described]
    size_prior: SizePrior | None = None
    identified: Variant | None = None
    _predictions: dict[Variant, Described] = field(default_factory=dict)

    @property
    def default(self) -> Variant:
        """The variant to try first."""
        return self.identified or Variant(self.components.foreground)

    def describe(self, variant: Variant) -> Described:
        """Return the model's prediction on `variant`, indexed by the selected vertices of the file.

        If the model rejects the default size, as that of a scan in millimetres, a typical size is used.
        """
        if variant not in self._predictions:
            try:
                prediction = self.predict(self._make_operators(variant))
            except ShapeError:
                if variant.size is not None or (prior := self.size_prior) is None:
                    raise
                size = prior.scan_size if self.operators.shape.is_scan else prior.complete_size
                prediction = self.describe(variant._replace(size=size))
            if variant.size and self.size_prior and variant.size < self.size_prior.complete_size:
                prediction = replace(prediction, partial=True)
            self._predictions[variant] = prediction
        return self._predictions[variant]

    def is_open(self, variant: Variant) -> bool:
        """Return whether `variant` is a scan, or has enough boundary to be a partial shape."""
        surface = self.describe(variant).surface
        min_length = _MIN_OPEN_CLOUD_BOUNDARY if surface.is_cloud else MIN_OPEN_BOUNDARY
        return self.operators.shape.is_scan or estimate_boundary_length(surface) > min_length

    def can_flip(self, variant: Variant) -> bool:
        """Return whether the outward side of `variant` comes from the file, and so may be wrong."""
        if not self.is_open(variant):
            return False
        flipped = self._make_operators(Variant(variant.components, True)).cleaned(CleanedSurface())
        surface = self.describe(variant).surface
        normals = (item.normals[item.surface_index] for item in (surface, flipped))
        return bool((compute_dots(*normals) < 0).mean() > 0.25)

    def has_physical_size(self, variant: Variant) -> bool:
        """Return whether the size of `variant` follows from the units of the file."""
        scale = self.describe(variant).surface.scale
        return scale == self.operators.placement.scale

    def find_debris(self) -> Array:
        """Return the mask of the file's vertices that cleaning removed far from the remaining surface."""
        surface, vertices = self.operators.cleaned(CleanedSurface()), self.operators.shape.vertices
        if "debris vertices" not in surface.repairs:
            return np.zeros(len(vertices), bool)
        distances = compute_norms(surface.scale * vertices - surface.vertices[surface.surface_index])
        return np.asarray(distances > _MAX_DEBRIS_DISTANCE * compute_vertex_spacing(surface) * surface.unit)

    def get_file_labels(self) -> Array:
        """Return the component of each vertex of the file."""
        return np.asarray(self.components.labels[self.operators.cleaned(CleanedSurface()).surface_index])

    def get_file_mask(self, variant: Variant) -> Array:
        """Return the mask of the file's vertices that belong to `variant`."""
        return np.isin(self.get_file_labels(), list(variant.components))

    def get_file_surface(self, variant: Variant) -> Surface:
        """Return the surface of `variant` with index maps to and from all vertices of the file.

        An excluded vertex is represented by the nearest included one.
        """
        surface, mask = self.describe(variant).surface, self.get_file_mask(variant)
        if mask.all():
            return surface
        from scipy.spatial import KDTree

        vertices, source_index = self.operators.shape.vertices, np.flatnonzero(mask)[surface.source_index]
        surface_index = np.empty(len(mask), surface.surface_index.dtype)
        surface_index[mask] = surface.surface_index
        surface_index[~mask] = KDTree(vertices[source_index]).query(vertices[~mask])[1]
        return replace(surface, source_index=source_index.astype(np.int32), surface_index=surface_index)

    def _make_operators(self, variant: Variant) -> Operators:
        if variant == Variant(self.components.complete):
            return self.operators
        shape = _extract_shape(self.operators.shape, self.get_file_mask(variant), variant.is_flipped)
        placement = self.operators.placement
        if variant.size is not None and self.size_prior is not None:
            file_scale = self.operators.cleaned(CleanedSurface()).scale
            file_size = np.sqrt(self.components.get_area(variant.components)) / file_scale
            length = self.size_prior.characteristic_length
            placement = replace(placement, scale=float(variant.size * length / file_size), unit=length)
        return Operators(shape, placement)


def _extract_shape(shape: Shape, mask: Array, is_flipped: bool) -> Shape:
    """Return the vertices in `mask` with their faces and attributes."""
    faces, sign = (np.cumsum(mask) - 1)[shape.faces[mask[shape.faces].all(axis=1)]], -1 if is_flipped else 1
    return Shape(
        shape.vertices[mask],
        faces[:, ::sign],
        colours=None if shape.colours is None else shape.colours[mask],
        normals=None if shape.normals is None else sign * shape.normals[mask],
        pixels=None if shape.pixels is None else shape.pixels[mask],
        image_size=shape.image_size,
        viewpoint=shape.viewpoint,
    )
