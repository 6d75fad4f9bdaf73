"""Label spaces. Labels are comparable only between shapes of the same label space."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class LabelSpace:
    """A set of labels that is defined on a reference shape.

    Attributes:
        kind: The label format, such as "vts" or "identity".
        reference: The name of the reference shape.
        count: The number of labels.
    """

    kind: str
    reference: str
    count: int

    @classmethod
    def from_reference(cls, reference: str, kind: str, vertex_count: int, pair_count: int) -> Self:
        """Create a space with one label per line of the reference's .vts file, or else per vertex."""
        return cls(kind, reference, pair_count if kind == "vts" else vertex_count)

    @classmethod
    def from_name(cls, name: str | None) -> Self | None:
        """Parse `kind:reference:count`. Return None for a space that was not read from label files."""
        kind, _, remainder = (name or "").partition(":")
        reference, _, count = remainder.rpartition(":")
        return cls(kind, reference, int(count)) if count.isdecimal() else None

    @property
    def name(self) -> str:
        """The stored form, `kind:reference:count`."""
        return f"{self.kind}:{self.reference}:{self.count}"


def count_labels(name: str | None) -> int:
    """Return the number of labels in the label space `name`, or 0 if `name` does not describe one."""
    return space.count if (space := LabelSpace.from_name(name)) else 0


def qualify_name(name: str, reference_digest: str) -> str:
    """Return `name` with the start of `reference_digest` appended to its reference's name."""
    space = LabelSpace.from_name(name)
    suffix = f"@{reference_digest[:12]}"
    return replace(space, reference=space.reference + suffix).name if space else name + suffix


class LabelSpaceNames:
    """Assigns one name to each label space, which is identified by the content of its reference shape.

    A stored name is unique only within the dataset that the reference was ingested into.
    """

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._used_names: set[str] = set()

    def assign_name(self, stored_name: str, reference_digest: str) -> str:
        """Return the first stored name seen for this space, qualified if another space has that name."""
        if (key := (stored_name.partition(":")[0], reference_digest)) not in self._names:
            is_used = stored_name in self._used_names
            self._names[key] = qualify_name(stored_name, reference_digest) if is_used else stored_name
            self._used_names.add(stored_name)
        return self._names[key]
