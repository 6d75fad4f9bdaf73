"""The characteristic length that the partial shapes of a dataset share.

A complete shape is measured by its own area, whatever its units. The area of a partial shape says nothing
about the size of its features, so it takes the length of the dataset's complete shapes. That requires common
coordinates, which `units` or a factor declares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from statistics import median

from ..errors import ShapeError
from ..io.loading import load_shape
from ..ops.cleaning.extent import Extent, SharedLength, measure_extent
from ..ops.core.normalization import MAX_SIZE_RATIO, METRES, MIN_SIZE_RATIO
from ..ops.core.spec import CleanedSurface
from ..store.dataset import Dataset
from .file_jobs import FileJob
from .settings import IngestSettings

# A new dataset's length is measured on its largest files, which are the most likely to be complete.
_MAX_MEASURED_FILES, _MAX_CLOSED_SHAPES = 8, 3


def assign_shared_length(dataset: Dataset | None, jobs: Mapping[str, FileJob]) -> dict[str, FileJob]:
    """Return `jobs`, with `shared_length` set in those that have either units or a factor.

    Args:
        dataset: The dataset that is added to, or None if it is new. Its stored length takes precedence.
        jobs: One job for each source, by shape name.
    """
    selected = [job for job in jobs.values() if _requires_shared_length(job.settings)]
    if not selected:
        return dict(jobs)
    length = (dataset and _find_stored_length(dataset, jobs)) or _measure_length(selected)
    return {**jobs, **{job.name: replace(job, shared_length=length) for job in selected}}


def _requires_shared_length(settings: IngestSettings) -> bool:
    """Units and a factor together set the length explicitly."""
    return isinstance(settings.scale, float) if settings.units is None else settings.scale in (None, "none")


def _find_stored_length(dataset: Dataset, jobs: Mapping[str, FileJob]) -> SharedLength | None:
    """The length of the stored shapes that have common coordinates, and whose options do not change."""
    shared_lengths, complete_lengths, has_default_length = [], [], False
    for name, entry in dataset.iter_entries():
        placement, settings = entry.placement, IngestSettings.from_json(entry.origin.get("settings", {}))
        updated = jobs[name].settings if name in jobs else settings
        if "parent" in entry.origin or (updated.scale, updated.units) != (settings.scale, settings.units):
            continue
        if placement.unit is not None:
            shared_lengths.append(placement.unit)
        elif not isinstance(placement.scale, str):
            has_default_length = True
        elif placement.scale in METRES and (surface := entry.operators.get(CleanedSurface.kind)):
            complete_lengths.append(surface.object.attributes["unit"])
    if lengths := shared_lengths or complete_lengths:
        return SharedLength(median(lengths))
    return SharedLength(None) if has_default_length else None


def _measure_length(jobs: Sequence[FileJob]) -> SharedLength:
    """The median size of a few closed shapes, or else the size of the largest open one."""
    measured = filter(None, map(_measure_source, sorted(jobs, key=lambda job: -job.source.file.size)))
    extents: list[Extent] = []
    closed_sizes: list[float] = []
    for extent in islice(measured, _MAX_MEASURED_FILES):
        extents.append(extent)
        closed_sizes += [] if extent.is_open else [extent.size]
        if len(closed_sizes) == _MAX_CLOSED_SHAPES:
            break
    length = median(closed_sizes) if closed_sizes else max((extent.size for extent in extents), default=1.0)
    # A factor that brings the shapes near 1 was chosen for that, and scans without `units` have 1 m too.
    prefers_one = all(job.settings.units is None for job in jobs) or all(item.is_scan for item in extents)
    return SharedLength(None if prefers_one and MIN_SIZE_RATIO <= length <= MAX_SIZE_RATIO else length)


def _measure_source(job: FileJob) -> Extent | None:
    """The extent after scaling, or None for an invalid file, whose own job reports the error."""
    settings = job.settings
    try:
        loaded = load_shape(
            job.source, scale=settings.scale, units=settings.units, intrinsics=settings.intrinsics
        )
    except ShapeError:
        return None
    extent = measure_extent(loaded.shape, settings.max_vertices)
    return extent and extent._replace(size=extent.size * loaded.operators.placement.get_factor())
