"""A packaged run's reference shape, which defines the kind of shape that the run accepts, and its size."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import ShapeError
from ...match.components import Components
from ...match.prediction import Described
from ...match.variant_search import VariantSearch
from ...match.variants import ShapeVariants, Variant
from ...ops.core.arrays import Array
from ...ops.core.normalization import Placement
from ...ops.core.operator_cache import Operators
from ...ops.core.shape import Shape
from ...ops.core.spec import CleanedSurface

REFERENCE_FILE = "reference.npz"
_VERTEX_COUNT = 3000
_INT8_SCALE = 127
# A shape whose best match to the reference has a lower quality is of another kind.
_MIN_QUALITY = 0.05


def write_reference(directory: Path, shape: Shape, describe: Callable[[Shape], Array], kind: str) -> None:
    """Write a decimated copy of `shape`, with its descriptors, into a run's directory.

    Args:
        describe: returns (n, d) descriptors of unit length.
        kind: what messages call such a shape, as in "human body".
    """
    surface = Operators(shape, Placement(max_vertices=_VERTEX_COUNT)).cleaned(CleanedSurface())
    np.savez_compressed(
        directory / REFERENCE_FILE,
        vertices=surface.vertices.astype(np.float32),
        faces=surface.triangles.astype(np.uint16),
        descriptors=np.rint(_INT8_SCALE * describe(shape)[surface.source_index]).astype(np.int8),
        kind=kind,
    )


def read_reference(directory: Path) -> ShapeVariants | None:
    """Return the reference shape of the run in `directory`, named by its kind, or None if it has none."""
    if not (directory / REFERENCE_FILE).exists():
        return None
    with np.load(directory / REFERENCE_FILE) as arrays:
        operators = Operators(Shape(arrays["vertices"], arrays["faces"]), Placement())
        surface, kind = operators.cleaned(CleanedSurface()), str(arrays["kind"])
        descriptors = arrays["descriptors"][surface.source_index] / np.float32(_INT8_SCALE)
    return ShapeVariants(
        kind, operators, Components(surface), lambda _: Described(surface, operators, descriptors)
    )


def identify_variant(shape: ShapeVariants, reference: ShapeVariants) -> Variant:
    """Return the variant of `shape` that best matches `reference`.

    Raises:
        ShapeError: if no variant matches it, or several separate components do.
    """
    search = VariantSearch((shape, reference), can_resize=True, is_exhaustive=True)
    best = search.find_best()
    if best.fit.quality < _MIN_QUALITY:
        raise ShapeError(
            f"{shape.name} is not recognized as one {reference.name} or a large part of one (quality "
            f"{best.fit.quality:.2f}), which is all that this run can match. For other shapes, omit `run` or "
            "train one with `engine train`"
        )
    for single in shape.components.list_singles():
        is_second_instance = False
        with suppress(ShapeError):
            if single.isdisjoint(best.variants[0].components):
                is_second_instance = search.match_variants((Variant(single), reference.default)).fit.is_good
        if is_second_instance:
            raise ShapeError(f"{shape.name} contains more than one {reference.name}; give each its own file")
    return best.variants[0]
