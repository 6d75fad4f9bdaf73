"""Directories of map files: line i of `<b>__<a>.txt` is the vertex of a that matches vertex i of b."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..errors import EngineError, ShapeError, UsageError
from ..io.outputs import MAX_NAME_BYTES, check_directory_outputs
from ..io.parsing.tables import read_table
from ..io.sources.files import prefix_errors
from ..io.writers.record_export import hash_name
from ..io.writers.vertex_arrays import MAP, is_map_text, write_map
from ..ops.core.arrays import Array, compute_norms
from ..progress import Progress
from ..store.dataset import Dataset, Record
from ..store.splits import get_split_names, make_no_pairs_error
from .map_result import MapResult
from .map_scores import PredictedMap, score_maps
from .options import EvaluationOptions
from .pairs import select_pairs
from .true_matches import TrueMatches, find_true_matches

# If the other index base reduces a map's error to below this ratio, the file was saved with that base.
_OTHER_BASE_ERROR_RATIO = 0.7
# Two names of this length fit in one file name.
_MAX_HALF_BYTES = (MAX_NAME_BYTES - len("__.txt")) // 2
_TRUNCATED_BYTES = 100


class MapWriter:
    """The `on_map` that writes an evaluation's maps to `directory`, and never replaces another tool's.

    Earlier releases kept no record of their maps. So an unrecorded map in `write_map`'s layout is accepted,
    and left as it is, if the new map equals it. Nothing is written until all such maps have been compared.

    Raises:
        UsageError: If a map of the pairs of `options` cannot be written or replaced; for an unrecorded map,
            when its pair is reached.
    """

    def __init__(self, directory: Path, dataset: Dataset, options: EvaluationOptions) -> None:
        pairs = select_pairs(dataset, options.split, options.max_pairs)
        paths = {get_map_path(directory, source.name, target.name): MAP for target, source in pairs}
        existing = (path for path in paths if os.path.lexists(path))
        self._unrecorded = {path for path in existing if not MAP.is_replaceable(path) and is_map_text(path)}
        check_directory_outputs("maps", {path: MAP for path in paths if path not in self._unrecorded})
        self._directory, self._unverified = directory, set(self._unrecorded)
        self._pending: dict[Path, Array] = {}

    def __call__(self, source_name: str, target_name: str, vertex_map: Array) -> None:
        path = get_map_path(self._directory, source_name, target_name)
        if path not in self._unrecorded:
            self._pending[path] = vertex_map
        elif list(map(int, path.read_bytes().split())) != vertex_map.tolist():
            raise UsageError(
                f"{path} is a different map, from another tool or an earlier release; nothing was written. "
                "To score the maps there, omit `run`; to write new ones, choose another `maps` or delete them"
            )
        self._unverified.discard(path)
        while self._pending and not self._unverified:
            write_map(*self._pending.popitem())


def evaluate_map_files(
    directory: Path, dataset: Dataset, options: EvaluationOptions, base: int, only_existing: bool
) -> MapResult:
    """Score the map files in a directory.

    Args:
        directory: Contains the files, named as by `get_map_path`.
        dataset: The dataset that contains `options.split`.
        options: Only `split`, `max_pairs`, `protocol`, `curves` and `progress` apply.
        base: The index of the first vertex in the files, 0 or 1.
        only_existing: Whether to score the pairs that have a file, instead of those of `select_pairs`.

    Raises:
        ShapeError: If a file is invalid, or its two shapes share no labels.
        EngineError: If the directory or a file is missing, or there is no pair to score.
    """
    split = options.split
    if not directory.is_dir():
        raise EngineError(f"maps is {directory}; expected an existing directory")
    if not only_existing:
        pairs = select_pairs(dataset, split, options.max_pairs)
    elif not (pairs := _find_pairs(directory, [dataset[name] for name in get_split_names(dataset, split)])):
        raise EngineError(f"{directory} has no <b>__<a>.txt for the split {split!r} of {dataset.name}")
    maps = score_maps(_read_maps(directory, pairs, base, options.progress), options.protocol)
    if not maps.scores:
        raise make_no_pairs_error(dataset, split)
    protocol = f"{options.protocol}{'; only the pairs found in the folder' if only_existing else ''}"
    curves = {"princeton": maps.princeton} if options.curves else {}
    return MapResult(dataset, split, protocol, maps, curves=curves)


def get_map_path(directory: Path, source_name: str, target_name: str) -> Path:
    """Return the path in `directory` of the map from the shape `source_name` to the shape `target_name`."""
    names = _encode_name(source_name), _encode_name(target_name)
    # Names are shortened only if necessary, so that other tools can predict every other file name.
    is_short = len("{}__{}.txt".format(*names).encode()) <= MAX_NAME_BYTES
    return directory / "{}__{}.txt".format(*(names if is_short else map(_shorten_name, names)))


def read_map(path: Path, source: str, source_count: int, target: str, target_count: int, base: int) -> Array:
    """Return (source_count,): the 0-based target vertex of each source vertex.

    Args:
        path: A text file with one row or one column of integers.
        source: The name of the source shape, for errors.
        source_count: The number of source vertices.
        target: The name of the target shape, for errors.
        target_count: The number of target vertices.
        base: The index of the first vertex in the file, 0 or 1.

    Raises:
        ShapeError: If the layout or the length is wrong, or an index is out of range.
    """
    table = read_table(path.read_bytes()).to_integers()
    if min(table.shape) > 1:
        raise ShapeError(f"the map has {table.shape[1]} numbers on each line; expected 1")
    vertex_map = table.ravel() - base
    if (count := len(vertex_map)) != source_count:
        hint = f"; it seems to map {target} to {source}" if count == target_count else ""
        raise ShapeError(f"the map has {count} entries, but {source} has {source_count} vertices{hint}")
    if (is_invalid := (vertex_map < 0) | (vertex_map >= target_count)).any():
        hint = f"; {_format_base_hint(base)}" if _is_shift_in_range(vertex_map, base, target_count) else ""
        raise ShapeError(
            f"entry {is_invalid.argmax() + 1} is {vertex_map[is_invalid][0] + base}, but the vertices of "
            f"{target} run from {base} to {target_count - 1 + base}{hint}"
        )
    return vertex_map


def _find_pairs(directory: Path, records: Sequence[Record]) -> list[tuple[Record, Record]]:
    """Return (target, source) for each map file between two of `records`, ordered by target."""
    by_name = {_encode_name(record.name): record for record in records}
    by_name |= {_shorten_name(name): record for name, record in by_name.items()}
    names = sorted(path.stem.partition("__")[::-2] for path in directory.glob("*__*.txt"))
    pairs = [(by_name[a], by_name[b]) for a, b in names if a in by_name and b in by_name]
    for target, source in pairs:
        if not source.entry.truth or source.entry.space != target.entry.space:
            path = get_map_path(directory, source.name, target.name)
            spaces = source.entry.space, target.entry.space
            raise ShapeError(f"{path}: the shapes have the label spaces {spaces}; expected a shared one")
    return pairs


def _read_maps(
    directory: Path, pairs: Sequence[tuple[Record, Record]], base: int, progress: Progress
) -> Iterator[PredictedMap]:
    paths = [get_map_path(directory, source.name, target.name) for target, source in pairs]
    if missing := [path for path in paths if not path.is_file()]:
        raise EngineError(
            f"{missing[0]} is missing; expected {len(paths)} maps, but {len(paths) - len(missing)} exist. "
            "To score only the existing maps, give `found=True`"
        )
    for done, ((target, source), path) in enumerate(zip(pairs, paths, strict=True), 1):
        positions, matches = target.shape.vertices, find_true_matches(source, target)
        source_count = len(source.shape.vertices)
        with prefix_errors(str(path)):
            vertex_map = read_map(path, source.name, source_count, target.name, len(positions), base)
            _check_base(vertex_map, base, positions, matches)
        yield PredictedMap(source, target, vertex_map[matches.source_vertices], matches)
        progress("scoring", done, len(pairs))


def _check_base(vertex_map: Array, base: int, positions: Array, matches: TrueMatches) -> None:
    """A map that uses neither the first nor the last vertex is in range for both bases, so compare errors."""
    if _is_shift_in_range(vertex_map, base, len(positions)):
        predicted, expected = vertex_map[matches.source_vertices], positions[matches.target_vertices]
        shifts = 0, 2 * base - 1
        error, other_error = (
            compute_norms(positions[predicted + shift] - expected).sum() for shift in shifts
        )
        if other_error < _OTHER_BASE_ERROR_RATIO * error:
            raise ShapeError(_format_base_hint(base))


def _is_shift_in_range(vertex_map: Array, base: int, vertex_count: int) -> bool:
    """Return whether the map is in range when it is read with the other index base."""
    shifted = vertex_map + 2 * base - 1
    return bool(np.all((shifted >= 0) & (shifted < vertex_count)))


def _format_base_hint(base: int) -> str:
    return f"base is {base}, but the map seems to count vertices from {1 - base}, so give `base={1 - base}`"


def _shorten_name(encoded_name: str) -> str:
    if len(name_bytes := encoded_name.encode()) <= _MAX_HALF_BYTES:
        return encoded_name
    return f"{name_bytes[:_TRUNCATED_BYTES].decode(errors='ignore')}~{hash_name(encoded_name)}"


def _encode_name(name: str) -> str:
    """Percent-encode the characters that are unsafe in a file name or ambiguous beside the separator."""
    encoded = "".join(quote(c, safe="") if c in '%/\\:*?"<>|' or c < " " else c for c in name)
    encoded = encoded.replace("__", "_%5F")
    return f"{encoded[:-1]}%5F" if encoded.endswith("_") else encoded
