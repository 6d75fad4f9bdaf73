"""How a run's training shapes were scaled, so that files outside any store are scaled alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, Self

from ...errors import EngineError, ShapeError, UsageError
from ...evaluation.pairs import load_parent
from ...io.formats.registry import FORMATS
from ...io.sources.files import get_extension
from ...ops.cleaning.extent import measure_extent
from ...ops.core.normalization import MAX_SIZE_RATIO, METRES, MIN_SIZE_RATIO, Placement, make_placement
from ...ops.core.shape import Shape
from ...ops.core.spec import CleanedSurface
from ...ops.core.surface import Surface
from ...store.dataset import Dataset
from ...store.splits import get_split_names, iter_train_val_entries

# A partial shape may be much smaller than the training shapes, but no shape should be much larger.
_MAX_SHRINKAGE, _MAX_ENLARGEMENT = 5.0, 2.5
# Each attribute's key in settings.json.
_STORED_KEYS = {
    "scale": "scale",
    "factor": "factor",
    "characteristic_length": "unit",
    "max_vertices": "max_vertices",
    "min_size": "smallest",
    "max_size": "largest",
    "is_declared": "declared",
}


@dataclass(frozen=True)
class NormalizationStats:
    """The normalization of a run's training shapes.

    Attributes:
        scale: "area", "diameter", "none" or the units that they were converted from, if each has its own
            characteristic length; None if they were scaled by factors, as partial shapes are.
        factor, characteristic_length: the medians over the training shapes.
        min_size, max_size: the range of sqrt(area) / characteristic length, validation shapes included.
        is_declared: whether their characteristic length is 1 after a factor.
        units: those of the training files, or None if they were not declared.
    """

    scale: str | None = "area"
    factor: float = 1.0
    characteristic_length: float = 1.0
    max_vertices: int | None = None
    min_size: float = 1.0
    max_size: float = 1.0
    is_declared: bool = False
    units: str | None = None

    @classmethod
    def from_datasets(cls, datasets: Sequence[Dataset]) -> Self:
        """Take the rule from the first dataset's training shapes, and the size range from all datasets.

        Raises:
            EngineError: if a dataset's characteristic length is far from the size of all its shapes.
        """
        rule_counts: Counter[tuple[str | None, int | None, bool]] = Counter()
        factors, lengths, sizes = [], [], list[float]()
        for dataset in datasets:
            start = len(sizes)
            for entry in iter_train_val_entries(dataset):
                placement, surface = entry.placement, entry.operators[CleanedSurface.kind].object.attributes
                sizes.append(surface["area"] ** 0.5 / surface["unit"])
                if dataset is datasets[0] and entry.split != "val":
                    rule = placement.scale if isinstance(placement.scale, str) else None
                    rule_counts[rule, placement.max_vertices, rule is None and placement.unit is None] += 1
                    factors.append(surface["scale"])
                    lengths.append(surface["unit"])
            _check_characteristic_length(dataset, sizes[start:])
        (scale, max_vertices, is_declared), _ = rule_counts.most_common(1)[0]
        factor, length, units = median(factors), median(lengths), _find_units(datasets[0])
        return cls(scale, factor, length, max_vertices, min(sizes), max(sizes), is_declared, units)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`. A missing key raises KeyError, except "units", which older runs lack."""
        return cls(**{name: values[key] for name, key in _STORED_KEYS.items()}, units=values.get("units"))

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()} | {"units": self.units}

    def get_placement(
        self,
        shape: Shape,
        scale: str | float | None = None,
        units: str | None = None,
        max_vertices: int | None = None,
    ) -> Placement:
        """Return the normalization of a new shape: as the options say, or else as the training shapes'.

        A complete shape follows the training shapes' rule, whatever its `units`. A partial one takes their
        characteristic length; a scan without `units` is assumed to be in the training files' units.
        """
        requested, length = (
            make_placement(scale, units, max_vertices or self.max_vertices),
            self.characteristic_length,
        )
        if units is not None and scale in (None, "none"):
            return self._get_placement_from_units(shape, units, requested.max_vertices)
        if scale is not None:
            return requested if isinstance(requested.scale, str) else replace(requested, unit=length)
        if self.scale is not None and not shape.is_scan:
            return Placement(self.scale, max_vertices=requested.max_vertices)
        return Placement(self.factor, length, requested.max_vertices)

    def check_size(self, surface: Surface, name: str) -> None:
        """Raise ShapeError, naming the shape, if its size is far outside the training range."""
        size = surface.area**0.5 / surface.unit
        if not self._is_in_size_range(size):
            ratio = size / (self.max_size if size > self.max_size else self.min_size)
            raise ShapeError(
                f"{name} is {ratio:.3g} times the size of the shapes that this run was trained on. Give its "
                'units with `units`, a factor with `scale`, or `scale="area"` if it is a complete shape'
            )

    def _is_in_size_range(self, size: float) -> bool:
        return self.min_size / _MAX_SHRINKAGE <= size <= self.max_size * _MAX_ENLARGEMENT

    def _get_placement_from_units(self, shape: Shape, units: str, max_vertices: int | None) -> Placement:
        factor, length = METRES[units] * self._get_factor_from_metres(), self.characteristic_length
        if (extent := measure_extent(shape, max_vertices)) is None:
            return Placement(factor, length, max_vertices)
        size = extent.size / length
        # An open shape can be compared with the training shapes, as at ingest, only if their units are known.
        is_comparable = self.units is not None and self._is_in_size_range(size * factor)
        is_complete = not extent.is_open or (is_comparable and not extent.is_part_of(length / factor))
        if self.scale is not None and is_complete and not shape.is_scan:
            return Placement(units if self.scale in METRES else self.scale, max_vertices=max_vertices)
        is_assumed = self.units is None and not self.is_declared
        if (
            is_assumed
            and not self._is_in_size_range(size * factor)
            and self._is_in_size_range(size * self.factor)
        ):
            # The training files were not in metres, but in the units of this one.
            factor = self.factor
        return Placement(factor, length, max_vertices)

    def _get_factor_from_metres(self) -> float:
        """Training files without declared units count as metres, unless they were converted to metres."""
        if self.units is not None and self.scale not in METRES:
            return self.factor / METRES[self.units]
        if self.factor in METRES.values():
            return 1.0
        if self.is_declared:
            raise UsageError(
                f"this run's shapes were multiplied by {self.factor:g}, which does not tell their units. "
                "With `units`, also give a factor as `scale`, which applies after the conversion to metres"
            )
        return self.factor


def _find_units(dataset: Dataset) -> str | None:
    """The units that the first training shape, or the file that it was derived from, was read in."""
    record = dataset[get_split_names(dataset, "train")[0]]
    try:
        while "parent" in record.entry.origin:
            record = load_parent(record)
    except EngineError:
        return None
    origin = record.entry.origin
    units: str | None = origin.get("settings", {}).get("units")
    file_format = FORMATS.get(get_extension(origin.get("file", "")))
    return (file_format and file_format.units) or units


def _check_characteristic_length(dataset: Dataset, sizes: Sequence[float]) -> None:
    """Spectral descriptors of such shapes are constant, and augmentation would destroy the shapes."""
    if max(sizes) < MIN_SIZE_RATIO / 2 or min(sizes) > 2 * MAX_SIZE_RATIO:
        raise EngineError(
            f"the shapes of {dataset.name} are {median(sizes):.3g} times their characteristic length, so "
            'their operators do not resolve them. Ingest the files again: with `scale="area"` if they are '
            "complete shapes, or else into a new dataset with only `units`"
        )
