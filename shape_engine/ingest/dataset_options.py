"""The options that a dataset's shapes were ingested with, which bind the shapes that are added to it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ..errors import UsageError
from ..store.entry import Entry
from .settings import IngestSettings


def inherit_settings(
    overrides: IngestSettings, entries: Iterable[Entry], reference: str | None = None
) -> IngestSettings:
    """Return the settings of a new shape: `overrides`, with each unset option taken from stored shapes.

    Args:
        overrides: the options of this call.
        entries: the stored shapes. Those that were not read from files are ignored.
        reference: if some of `entries` have labels on this reference, only their options count.

    Raises:
        UsageError: if `entries` differ in labels or in scale, and `overrides` does not set that option.
    """
    all_shapes: Counter[IngestSettings] = Counter()
    family: Counter[IngestSettings] = Counter()
    for entry in entries:
        if "settings" in entry.origin:
            all_shapes[stored := IngestSettings.from_json(entry.origin["settings"])] += 1
            if reference and entry.reference == reference:
                family[stored] += 1
    previous = family or all_shapes
    for names in ("labels",), ("scale", "units"):
        values = {tuple(getattr(stored, name) for name in names) for stored in previous}
        if len(values) > 1 and all(getattr(overrides, name) is None for name in names):
            choices = sorted(" ".join(str(item) for item in value if item) or "unset" for value in values)
            raise UsageError(
                f"the dataset's shapes differ in {' or '.join(f'`{name}`' for name in names)} "
                f"({', '.join(choices)}), so set it for the new shapes"
            )
    settings = overrides.fill_unset(previous)
    # No value of `max_vertices` means "no limit", so the most common one applies instead of an error.
    limits = Counter(stored.max_vertices for stored in previous.elements())
    if limits and overrides.max_vertices is None:
        settings = replace(settings, max_vertices=max(limits, key=lambda limit: (limits[limit], limit or 0)))
    # A symmetry map belongs to one label space.
    is_new_space = (reference and not family) or any(stored.labels != settings.labels for stored in previous)
    return replace(settings, symmetry=overrides.symmetry) if is_new_space and settings.labels else settings
