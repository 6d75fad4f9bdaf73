"""Writing per-vertex results through `write_output`: maps, confidences and descriptors."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ...ops.core.arrays import Array
from ..formats.registry import FORMATS
from ..outputs import OutputType, read_head, write_output

_MAP_LINES = re.compile(rb"(?:\d++\r?\n)++")
_CONFIDENCE_LINES = re.compile(rb"(?:[01]\.\d{4}\r?\n)++")
_MATRIX_HEADER = re.compile(rb"(?s)\x93NUMPY.{4}\{'descr': '<f4', [^(]*\((\d+), (\d+)\)")
# A column of integers with more repeats than this is more likely a segmentation than a map.
_MAX_LINES_PER_INDEX = 50
# A narrower matrix may be a point cloud, and a wider one a depth image. SHOT has 352 columns.
_DESCRIPTOR_WIDTHS = range(13, 353)


def is_map_text(path: Path) -> bool:
    """Return whether a file has exactly the layout that `write_map` produces."""
    return _has_only_lines(path, _MAP_LINES)


def _has_only_lines(path: Path, pattern: re.Pattern[bytes]) -> bool:
    # The first line rejects most files without reading them whole.
    return bool(pattern.match(read_head(path)) and pattern.fullmatch(path.read_bytes()))


def _is_map(path: Path) -> bool:
    lines = path.read_bytes().split() if is_map_text(path) else []
    return 0 < len(lines) <= _MAX_LINES_PER_INDEX * len(set(lines))


def _is_label_or_pair_path(path: Path) -> bool:
    """Ground truth and other tools' `<b>__<a>.txt` have the same layout as a map."""
    if (suffix := path.suffix.lower()) != ".txt":
        return suffix in (".vts", ".seg")
    extensions = (*FORMATS, *map(str.upper, FORMATS))
    siblings = (f"{path.stem}{extension}" for extension in extensions)
    return "__" in path.stem or any(os.path.lexists(path.with_name(name)) for name in siblings)


def _is_descriptor_matrix(path: Path) -> bool:
    match = _MATRIX_HEADER.match(read_head(path))
    return match is not None and int(match[2]) in _DESCRIPTOR_WIDTHS and int(match[1]) > int(match[2])


MAP = OutputType("a map", _is_map, _is_label_or_pair_path)
CONFIDENCE = OutputType("a confidence file", lambda path: _has_only_lines(path, _CONFIDENCE_LINES))
DESCRIPTORS = OutputType("a descriptor file", _is_descriptor_matrix)


def write_map(path: Path, vertex_map: Array) -> None:
    """Write an (n,) map as text: line i is the 0-based target vertex of source vertex i."""
    _write_lines(path, MAP, map(str, vertex_map.tolist()))


def write_confidence(path: Path, confidence: Array) -> None:
    """Write (n,) confidences as text, one for each line, to four decimal places."""
    _write_lines(path, CONFIDENCE, map("{:.4f}".format, confidence.tolist()))


def write_descriptors(path: Path, descriptors: Array) -> None:
    """Write (n, d) descriptors in NumPy's .npy format, whatever the extension of `path`."""
    with write_output(path, DESCRIPTORS) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, descriptors)


def _write_lines(path: Path, output_type: OutputType, lines: Iterable[str]) -> None:
    with write_output(path, output_type) as temporary_path:
        temporary_path.write_text("\n".join(lines) + "\n")
