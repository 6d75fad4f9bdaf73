"""The options that determine how a file is read and normalized. Each entry's origin stores them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ..errors import UsageError, suggest
from ..io.intrinsics import Intrinsics, to_camera_matrix
from ..io.labels import LABEL_TYPES
from ..ops.core.normalization import SCALINGS, make_placement

_NO_LABELS = "none"
# The options of one group are inherited and overridden together.
_OPTION_GROUPS = (("labels",), ("scale", "units"), ("max_vertices",), ("intrinsics",), ("symmetry",))


@dataclass(frozen=True)
class IngestSettings:
    """The per-shape options of `ingest`. None means that an option is not set.

    Attributes:
        intrinsics: the 3 x 3 camera matrix, in row-major order.
        symmetry: the digest of the symmetry map.
    """

    labels: str | None = None
    scale: str | float | None = None
    units: str | None = None
    max_vertices: int | None = None
    intrinsics: tuple[float, ...] | None = None
    symmetry: str | None = None

    @classmethod
    def from_options(
        cls,
        labels: str | None,
        scale: str | float | None,
        units: str | None,
        max_vertices: int | None,
        intrinsics: Intrinsics | None,
    ) -> Self:
        """Validate the arguments of `ingest` and convert them to their stored form.

        Raises:
            UsageError: if an option is invalid, or two options conflict.
        """
        if labels not in (None, _NO_LABELS, *LABEL_TYPES):
            raise UsageError(f"unknown value {labels!r} for `labels`. {suggest(str(labels), LABEL_TYPES)}")
        make_placement(scale, units, max_vertices)  # Validates these three.
        scale = scale if scale is None or scale in SCALINGS else float(scale)
        camera_matrix = None if intrinsics is None else tuple(to_camera_matrix(intrinsics).ravel().tolist())
        return cls(labels, scale, units, max_vertices, camera_matrix)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_json`. Every key is optional."""
        return cls(
            labels=values.get("labels"),
            scale=values.get("scale"),
            units=values.get("units"),
            max_vertices=values.get("max_vertices"),
            intrinsics=tuple(values["intrinsics"]) if "intrinsics" in values else None,
            symmetry=values.get("symmetry"),
        )

    def to_json(self) -> dict[str, Any]:
        """Serialize the options that are set. The keys are part of the store format."""
        values = {
            "labels": self.labels,
            "scale": self.scale,
            "units": self.units,
            "max_vertices": self.max_vertices,
            "intrinsics": self.intrinsics and list(self.intrinsics),
            "symmetry": self.symmetry,
        }
        return {key: value for key, value in values.items() if value is not None}

    def fill_unset(self, previous: Collection[Self]) -> Self:
        """Return these settings, with each unset option group taken from `previous` if all of those agree."""
        merged = self
        for group in _OPTION_GROUPS:
            candidates = {tuple(getattr(settings, name) for name in group) for settings in previous}
            if len(candidates) == 1 and all(getattr(self, name) is None for name in group):
                merged = replace(merged, **dict(zip(group, candidates.pop(), strict=True)))
        return replace(merged, labels=None, symmetry=None) if merged.labels in (None, _NO_LABELS) else merged
