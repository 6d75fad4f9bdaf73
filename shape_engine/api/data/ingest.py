"""Reading files into a dataset."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ...errors import UsageError
from ...ingest.coordinator import ComputeReport, Coordinator
from ...ingest.derive.propagation import update_copies
from ...ingest.file_planner import ReferenceRaceError, plan_file_jobs
from ...ingest.settings import IngestSettings
from ...ingest.split_assignment import DuplicateGuard, assign_splits
from ...io.intrinsics import Intrinsics
from ...io.metadata import read_metadata
from ...io.sources.discovery import Source, find_sources
from ...io.split_ranges import parse_split
from ...io.symmetry import Symmetry
from ...progress import Progress, skip_progress
from ...store.store import StoreLike
from ..arguments import Names, Ops, PathLike, to_list
from .compute import collect_specs


def ingest(
    sources: PathLike | Iterable[PathLike],
    dataset: str,
    *,
    store: StoreLike = None,
    labels: str | None = None,
    reference: str | None = None,
    symmetry: PathLike | None = None,
    split: str | None = None,
    reassign_splits: bool = False,
    metadata: PathLike | None = None,
    scale: str | float | None = None,
    units: str | None = None,
    intrinsics: Intrinsics | None = None,
    max_vertices: int | None = None,
    ops: Ops = (),
    models: Names = (),
    workers: int | None = None,
    scheduler: str | None = None,
    branch: str | None = None,
    progress: Progress = skip_progress,
) -> ComputeReport:
    """Add shape files to a dataset, and compute their operators.

    A rerun does only what is missing or changed. An omitted option keeps its earlier value, and a new shape
    takes it from the dataset.

    Args:
        sources: Files, directories, globs, archives or s3:// URLs.
        dataset: The dataset, which is created if it does not exist.
        store: The store, which is created if it does not exist.
        labels: The ground-truth format: "identity", "vts" or "txt". "none" removes earlier labels.
        reference: The shape that the labels are defined on. Defaults to the first readable one.
        symmetry: A file whose line i is the 0-based label that is symmetric to label i.
        split: Index ranges such as "train=0:80,test=80:", in the order of `sources` and then in natural name
            order; or one split for all sources. Defaults to directories named train, val and test.
        reassign_splits: Whether shapes may move to another split.
        metadata: A CSV table with the column `name`, and any of `split`, `class` and custom columns.
        scale: "area" or "diameter" to normalize that to 1, "none", or a factor.
        units: The length unit of the files, such as "mm". Shapes are converted to metres.
        intrinsics: The (3, 3) camera matrix of depth images, or a file that contains it.
        max_vertices: Operators are computed on at most this many vertices, and cover all of them.
        ops: Operator specs or spec strings. The cleaned surface is always computed.
        models: The names of models whose operators are computed too.
        workers: The number of local worker processes. Defaults to one for each core.
        scheduler: The address of a running Dask cluster to use instead.
        branch: The branch to commit to. A new one starts from main.
        progress: Called after each shape.

    Returns:
        The report, whose `failures` lists the shapes that failed.

    Raises:
        UsageError: If an argument is invalid.
        ShapeError: If the reference shape, `metadata` or `symmetry` cannot be read.
        EngineError: If a shape would move without `reassign_splits`, or a new one would be in no split.
    """
    settings = IngestSettings.from_options(labels, scale, units, max_vertices, intrinsics)
    symmetry_map = None if symmetry is None else Symmetry.read(symmetry)
    files = find_sources(to_list(sources))
    if not files:
        raise UsageError("`sources` is empty; expected at least one shape file")
    fields, requested_splits = _read_assignments(files, split, metadata)
    message = f"Ingest {files[0].name if len(files) == 1 else f'{len(files)} shapes'}"
    cluster_options: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "progress": progress}
    ops, models = to_list(ops), to_list(models)

    def run_ingest() -> ComputeReport:
        with Coordinator(store, dataset, message=message, branch=branch, **cluster_options) as coordinator:
            before = coordinator.dataset
            splits = assign_splits(files, requested_splits, before, reassign_splits=reassign_splits)
            if before is None:
                coordinator.start_workers(len(files))
            specs, guard = collect_specs(ops, models), DuplicateGuard(before, splits)
            coordinator.set_validator(guard.find_rejection)
            all_fields = [
                fields[file.name] | ({"split": splits[file.name]} if file.name in splits else {})
                for file in files
            ]
            jobs = plan_file_jobs(coordinator, files, all_fields, settings, reference, symmetry_map)
            guard.check_jobs(jobs)
            report = coordinator.run(jobs, specs)
            if before is not None and coordinator.dataset is not None:
                update_copies(before, coordinator.dataset)
            return report

    with suppress(ReferenceRaceError):
        return run_ingest()
    # The dataset has a reference now, and the operators that were computed are in the result cache.
    return run_ingest()


def _read_assignments(
    files: Sequence[Source], split: str | None, metadata: PathLike | None
) -> tuple[dict[str, dict[str, Any]], dict[str, str | None]]:
    """Return, by name, the other entry fields to set and the requested splits. An absent column sets none."""
    names = [file.name for file in sorted(files, key=lambda file: file.location_index)]
    all_fields: dict[str, dict[str, Any]] = {name: {} for name in names}
    splits: dict[str, str | None] = {}
    if metadata is not None:
        table = read_metadata(metadata, names)
        columns = {column for row in table.values() for column in row}
        if split is not None and "split" in columns:
            raise UsageError(f"both `split` and the split column of {metadata} assign splits; omit one")
        for name, fields in all_fields.items():
            row = dict(table[name])
            if "split" in columns:
                splits[name] = row.pop("split", None)
            if "class" in columns:
                fields["category"] = row.pop("class", None)
            if columns - {"split", "class"}:
                fields["metadata"] = row
    if split is not None:
        splits = {names[index]: split_name for index, split_name in parse_split(split, len(names)).items()}
    return all_fields, splits
