"""Which source files must be read, with which settings and into which label space."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from ..errors import EngineError, ShapeError, UsageError, suggest
from ..io.sources.discovery import Source
from ..io.symmetry import SYMMETRY_EXTRA, Symmetry
from ..ops.core.label_spaces import LabelSpace
from ..store.dataset import Dataset
from ..store.entry import ObjectRef
from .coordinator import Coordinator
from .dataset_options import inherit_settings
from .file_jobs import FileJob
from .jobs import Failure, Job, StoredShape, get_cleaned_sizes
from .planner import iter_named_entries
from .settings import IngestSettings
from .shared_length import assign_shared_length

_READER_THREAD_COUNT = 8


class ReferenceRaceError(EngineError):
    """A concurrent ingest committed a reference first. Nothing was committed, and a new plan will use it."""


class _Reference(NamedTuple):
    """A label space, and the stored shape that it is defined on."""

    space: LabelSpace
    shape: ObjectRef


@dataclass(frozen=True, slots=True)
class _EntrySummary:
    """What planning reads of a stored entry. The full entries of a large dataset would not fit in memory."""

    origin: Mapping[str, Any]
    settings: IngestSettings
    space: LabelSpace | None
    vertex_count: int


def plan_file_jobs(
    coordinator: Coordinator,
    sources: Sequence[Source],
    fields: Sequence[Mapping[str, Any]],
    overrides: IngestSettings,
    reference: str | None,
    symmetry: Symmetry | None,
) -> list[Job]:
    """Create one job per source. An unchanged source gets a `StoredShape`, and is not parsed again.

    Args:
        coordinator: the run. It reads the reference shape, if its label space is not stored yet.
        sources: the files to ingest.
        fields: for each source, the `Entry` fields to set.
        overrides: the settings of this call. An unset one comes from the shape's last ingest or, for a
            new shape, from the other sources that are stored, or else from the whole dataset.
        reference: the name of the shape that the labels are defined on.
        symmetry: the symmetry map of the labels.

    Raises:
        UsageError: if `reference` or `symmetry` is set without labels, the reference is unknown or
            ambiguous, or the stored shapes disagree about an option that a new shape needs.
        ShapeError: if the reference cannot be read.
    """
    dataset, parse_space = coordinator.dataset, cache(LabelSpace.from_name)
    stored = {
        name: _EntrySummary(
            entry.origin,
            IngestSettings.from_json(entry.origin.get("settings", {})),
            parse_space(entry.space),
            get_cleaned_sizes(entry)[0],
        )
        for name, entry in iter_named_entries(dataset, {source.name for source in sources})
    }
    overrides = replace(overrides, symmetry=symmetry.digest if symmetry else None)
    merged = {old: overrides.fill_unset([old]) for old in {summary.settings for summary in stored.values()}}
    new_shape_settings = overrides
    if not stored:
        entries = (entry for _, entry in (dataset.iter_entries() if dataset else ()))
        new_shape_settings = inherit_settings(overrides, entries, reference)
    elif len(stored) < len(sources):
        entries = (entry for _, entry in iter_named_entries(dataset, stored))
        new_shape_settings = inherit_settings(overrides, entries)
    digests = {settings.symmetry for settings in (new_shape_settings, *merged.values())}
    symmetries = {overrides.symmetry: symmetry} if symmetry else _load_symmetries(dataset, digests)
    jobs = {}
    for source, entry_fields in zip(sources, fields, strict=True):
        settings = merged[stored[source.name].settings] if source.name in stored else new_shape_settings
        jobs[source.name] = FileJob.from_source(
            source, settings, entry_fields, symmetries.get(settings.symmetry)
        )
    if symmetry and not any(job.settings.labels for job in jobs.values()):
        raise UsageError("`symmetry` maps each label to its mirror label, so it needs `labels`")
    unchanged = _find_unchanged(jobs, stored)
    if len(unchanged) < len(jobs):
        coordinator.start_workers(len(jobs) - len(unchanged))
    jobs = assign_shared_length(coordinator.dataset, jobs)
    references = _LabelSpaceResolver(coordinator, jobs, stored, unchanged).resolve_references(reference)
    planned: list[Job] = []
    for name, job in jobs.items():
        space, reference_shape = references.get(name, (None, None))
        if name in unchanged and stored[name].space == space:
            planned.append(StoredShape(name, stored[name].vertex_count, job.fields))
        else:
            planned.append(replace(job, space=space, reference_shape=reference_shape))
    return planned


def _load_symmetries(dataset: Dataset | None, digests: set[str | None]) -> dict[str | None, Symmetry]:
    """The stored symmetry maps with these digests."""
    symmetries: dict[str | None, Symmetry] = {}
    if dataset is not None and (missing := digests - {None}):
        for _, entry in dataset.iter_entries():
            if (digest := entry.origin.get("settings", {}).get("symmetry")) in missing:
                symmetries[digest] = Symmetry.unpack(dataset.store.read(entry.extras[SYMMETRY_EXTRA]))
                missing.remove(digest)
                if not missing:
                    break
    return symmetries


def _list_spaces(dataset: Dataset, kind: str) -> set[LabelSpace]:
    spaces = map(LabelSpace.from_name, {entry.space for _, entry in dataset.iter_entries()})
    return {space for space in spaces if space and space.kind == kind}


def _require_only_space(space: LabelSpace, head: Dataset) -> None:
    if (spaces := _list_spaces(head, space.kind)) and space not in spaces:
        raise ReferenceRaceError(
            f"another ingest gave {head.name} its reference first; run the command again"
        )


def _find_unchanged(jobs: Mapping[str, FileJob], stored: Mapping[str, _EntrySummary]) -> set[str]:
    """Compares content, not timestamps: a copied directory is unchanged, and a restored old file is not."""

    def is_unchanged(name: str) -> bool:
        try:
            return jobs[name].compute_origin() == stored[name].origin
        except ShapeError:
            return False

    if not (names := [name for name in jobs if name in stored]):
        return set()
    with ThreadPool(_READER_THREAD_COUNT) as pool:
        return set(compress(names, pool.map(is_unchanged, names)))


@dataclass(frozen=True)
class _LabelSpaceResolver:
    coordinator: Coordinator
    jobs: Mapping[str, FileJob]
    stored: Mapping[str, _EntrySummary]
    unchanged: set[str]

    def resolve_references(self, reference: str | None) -> dict[str, _Reference]:
        """Return each labelled source's reference: `reference` if set, else its current one."""
        groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        for name, job in self.jobs.items():
            if kind := job.settings.labels:
                space = self.stored[name].space if name in self.stored else None
                current_reference = space.reference if space and space.kind == kind else None
                groups[kind, reference or current_reference].append(name)
        if reference and not groups:
            raise UsageError("`reference` names the shape that labels are defined on, so it needs `labels`")
        references: dict[str, _Reference] = {}
        for (kind, reference_name), names in groups.items():
            if reference_name := reference_name or self._find_current_reference(kind):
                references |= dict.fromkeys(names, self._resolve_reference(reference_name, kind))
            elif isinstance(first := self._read_reference([self.jobs[name] for name in names]), _Reference):
                references |= dict.fromkeys(names, first)
                self.coordinator.add_precondition(partial(_require_only_space, first.space))
        return references

    def _find_current_reference(self, kind: str) -> str | None:
        """The reference of the other sources, or else of the rest of the dataset."""
        dataset, spaces = self.coordinator.dataset, {summary.space for summary in self.stored.values()}
        if dataset and not any(space and space.kind == kind for space in spaces):
            spaces = {*_list_spaces(dataset, kind)}
        references = sorted({space.reference for space in spaces if space and space.kind == kind})
        if len(references) > 1:
            raise UsageError(
                f"the dataset has {kind} labels on several references ({', '.join(references[:5])}); "
                "set `reference` to the one that the new shapes' labels are defined on"
            )
        return references[0] if references else None

    def _read_reference(self, jobs: Sequence[FileJob]) -> _Reference | Failure:
        """The first readable source among `jobs`, as a reference."""
        if isinstance(outcome := self.coordinator.run_until_success(jobs), Failure):
            return outcome
        space = LabelSpace.from_name(outcome.fields["space"])
        assert space is not None
        return _Reference(space, outcome.fields["shape"])

    def _has_retained_shapes(self, space: LabelSpace) -> bool:
        """Whether the dataset has a shape of `space`, besides its reference, that is not read again."""
        assert self.coordinator.dataset is not None
        return any(
            entry.space == space.name and name != space.reference
            for name, entry in self.coordinator.dataset.iter_entries()
            if name in self.unchanged or name not in self.jobs
        )

    def _resolve_reference(self, name: str, kind: str) -> _Reference:
        dataset, job = self.coordinator.dataset, self.jobs.get(name)
        entry = dataset.find_entry(name) if dataset else None
        space = LabelSpace.from_name(entry.space) if entry else None
        current = None
        if entry and space and (space.kind, space.reference) == (kind, name):
            current = _Reference(space, entry.shape)
        if job and job.settings.labels == kind and not (current and name in self.unchanged):
            # The labels of the shapes that stay depend on the vertex order of the previous reference.
            if current and self._has_retained_shapes(current.space):
                job = replace(job, reference_shape=current.shape)
            outcome = self._read_reference([job])
            if not isinstance(outcome, Failure):
                current = outcome
            elif current is None:
                raise ShapeError(f"the reference cannot be used: {outcome.file}: {outcome.reason}")
        if current:
            return current
        if entry or job:
            raise UsageError(f"`reference` {name!r} defines no {kind} labels; add its file to the sources")
        raise UsageError(f"there is no shape {name!r} to be the reference. {suggest(name, self.jobs)}")
