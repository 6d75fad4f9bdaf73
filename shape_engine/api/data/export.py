"""Exporting the shapes and operators of a dataset as ordinary files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import EngineError, NotFoundError, UsageError, suggest
from ...io.outputs import check_directory_outputs
from ...io.writers.operator_files import EXPORT_FORMATS
from ...io.writers.record_export import make_array_prefixes, make_export_paths, write_record
from ...ops.core.registry import parse_spec
from ...ops.core.spec import CleanedSurface, Spec
from ...progress import Progress, skip_progress
from ...store.dataset import Dataset, Record
from ...store.store import StoreLike, open_store
from ..arguments import Names, Ops, PathLike, list_splits, to_list


@dataclass(frozen=True)
class ExportResult:
    """The outcome of an export.

    Attributes:
        files: The file of each shape, by shape name.
        left_out: For each stored operator that could not be loaded, the reason, by spec string.
    """

    files: dict[str, Path]
    left_out: dict[str, str]


def export(
    dataset: str,
    out: PathLike,
    *,
    format: str = "npz",
    ops: Ops = (),
    split: str | None = None,
    shapes: Names = (),
    overwrite: bool = False,
    store: StoreLike = None,
    progress: Progress = skip_progress,
) -> ExportResult:
    """Write each shape of a dataset, with its ground truth and operators, as one file.

    Args:
        dataset: "NAME[@REF]".
        out: The output directory.
        format: "npz", "mat" or "vtp".
        ops: The operators to include. Defaults to all that are stored.
        split: Only the shapes of this split are exported.
        shapes: Only the shapes with these names are exported.
        overwrite: Whether earlier exports are replaced. Another program's file of `format` never is.
        store: The store that contains the dataset.
        progress: Called after each shape.

    Raises:
        UsageError: If `format` or a spec is invalid, or a file cannot be replaced. Nothing is written.
        NotFoundError: If no shape is selected, or a shape lacks one of `ops`. Nothing is written.
        EngineError: If a file exists and `overwrite` is false. Nothing is written.
    """
    if format not in EXPORT_FORMATS:
        raise UsageError(f"unknown `format` {format!r}. {suggest(format, EXPORT_FORMATS)}")
    requested = list(map(parse_spec, to_list(ops)))
    source = open_store(store).dataset(dataset)
    paths = make_export_paths(Path(out), _select_names(source, split, to_list(shapes)), format)
    check_directory_outputs("out", dict.fromkeys(paths.values(), EXPORT_FORMATS[format].output_type))
    if not overwrite and (existing := next(filter(os.path.lexists, paths.values()), None)):
        raise EngineError(f"{existing} already exists; use `overwrite=True`, or another `out`")
    # Resolved for all shapes first, so that a missing operator fails before any file is written.
    spec_strings = {name: _find_spec_strings(source[name], requested) for name in paths}
    specs, skipped = {}, {}
    for spec_string in sorted(set().union(*spec_strings.values())):
        try:
            specs[spec_string] = parse_spec(spec_string, trusted=False)
        except UsageError as error:
            skipped[spec_string] = str(error)
    prefixes = make_array_prefixes(specs)
    for index, (name, path) in enumerate(paths.items()):
        progress("Exporting", index, len(paths))
        operators = {prefixes[key]: specs[key] for key in spec_strings[name] if key in specs}
        write_record(path, source[name], operators, format)
    progress("Exporting", len(paths), len(paths))
    return ExportResult(paths, skipped)


def _select_names(dataset: Dataset, split: str | None, shapes: list[str]) -> list[str]:
    requested = {dataset[name].name for name in shapes}
    if names := [name for name in dataset.names(split) if not requested or name in requested]:
        return names
    splits = ", ".join(list_splits(dataset)) or "none"
    raise NotFoundError(f"`split` and `shapes` select no shape of {dataset.name}; its splits are: {splits}")


def _find_spec_strings(record: Record, requested: Sequence[Spec[Any]]) -> list[str]:
    """Return the stored spec strings of `requested`, with fitted parameters, or all if it is empty."""
    if not requested:
        return [spec_string for spec_string in record if spec_string != CleanedSurface.kind]
    for spec in requested:
        if spec not in record:
            # Raises the error that suggests the compute command.
            record.cleaned(spec)
    return [record.find_spec_string(spec) or str(spec) for spec in requested]
