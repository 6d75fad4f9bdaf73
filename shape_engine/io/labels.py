"""Ground truth from a shape's label sidecar files."""

import numpy as np

from ..errors import ShapeError, UsageError, suggest
from ..ops.core.arrays import Array
from ..ops.core.ground_truth import GroundTruth
from ..ops.core.label_spaces import LabelSpace
from .parsing.tables import read_table
from .sources.discovery import Source
from .sources.files import SourceFile, prefix_errors

LABEL_TYPES = ("identity", "vts", "txt")
ONE_BASED_HINT = "; these seem to count from 1, so subtract 1"


def read_ground_truth(label_type: str, source: Source, vertex_count: int) -> GroundTruth:
    """Read the ground truth of a shape with `vertex_count` vertices.

    Args:
        label_type: One of:
            "identity": vertex i has label i.
            "vts": line i of NAME.vts is the 1-based vertex that has label i.
            "txt": line i of NAME.txt is the 0-based label of vertex i, or -1 for none.

    Raises:
        ShapeError: If the label file is missing, malformed, or does not match the shape.
        UsageError: If `label_type` is unknown.
    """
    if label_type not in LABEL_TYPES:
        raise UsageError(f"Unknown `labels` value {label_type!r}. {suggest(label_type, LABEL_TYPES)}")
    if label_type == "identity":
        return _make_ground_truth(np.arange(vertex_count), np.arange(vertex_count))
    if label_type not in source.label_files:
        file_name = f"{source.name.split('/')[-1]}.{label_type}"
        location = "beside it or in a corres directory" if label_type == "vts" else "beside it"
        raise ShapeError(f"{source.file.display_path}: there is no {file_name} {location}")
    return (_read_vts if label_type == "vts" else _read_txt)(source.label_files[label_type], vertex_count)


def read_symmetric_ground_truth(source: Source, vertex_count: int) -> GroundTruth | None:
    """Read the symmetric ground truth, with left and right exchanged, if the shape has a NAME.sym.vts."""
    return _read_vts(file, vertex_count) if (file := source.label_files.get("sym.vts")) else None


def check_labels(ground_truth: GroundTruth, display_path: str, label_space: LabelSpace) -> None:
    """Raise a ShapeError about `display_path` if the labels do not match the label space's reference."""
    labels, count, reference = ground_truth.labels, label_space.count, label_space.reference
    if label_space.kind == "txt":
        if (max_label := int(labels.max())) >= count:
            hint = ONE_BASED_HINT if max_label == count and labels.min() > 0 else ""
            raise ShapeError(f"{display_path}: it has label {max_label}; expected 0 to {count - 1}{hint}")
    elif len(labels) != count and label_space.kind == "vts":
        raise ShapeError(
            f"{display_path}: its .vts file has {len(labels)} lines, but that of the reference {reference} "
            f"has {count}"
        )
    elif len(labels) != count:
        raise ShapeError(
            f"{display_path}: it has {len(labels)} vertices and the reference {reference} has "
            f"{count}, so they cannot correspond by vertex index"
        )


def read_integers(data: bytes) -> Array:
    """Read one column or one row of integers as (n,) int64. Raises ShapeError for any other table."""
    table = read_table(data)
    if len(table.values) > 1 and (width := table.values.shape[1]) > 1:
        raise ShapeError(f"line {table.rows.get_line_number(0)} has {width} numbers; expected 1")
    return table.to_integers().ravel()


def _read_vts(file: SourceFile, vertex_count: int) -> GroundTruth:
    with prefix_errors(file.display_path):
        vertices = read_integers(file.read())
        if vertices.min() == 0:
            raise ShapeError(f"entry {vertices.argmin() + 1} is 0, but .vts vertices count from 1; add 1")
        if (is_invalid := (vertices < 0) | (vertices > vertex_count)).any():
            index = is_invalid.argmax()
            raise ShapeError(f"entry {index + 1} is {vertices[index]}; expected 1 to {vertex_count}")
    return _make_ground_truth(vertices - 1, np.arange(len(vertices)))


def _read_txt(file: SourceFile, vertex_count: int) -> GroundTruth:
    with prefix_errors(file.display_path):
        labels = read_integers(file.read())
        if len(labels) != vertex_count:
            raise ShapeError(f"it has {len(labels)} labels, but the shape has {vertex_count} vertices")
        if labels.min() < -1:
            raise ShapeError(f"entry {labels.argmin() + 1} is {labels.min()}; expected -1 (none) or more")
        if labels.max() < 0:
            raise ShapeError("every label is -1; expected at least one labelled vertex")
    vertices = np.flatnonzero(labels >= 0)
    return _make_ground_truth(vertices, labels[vertices])


def _make_ground_truth(vertices: Array, labels: Array) -> GroundTruth:
    return GroundTruth(vertices.astype(np.int32), labels.astype(np.int32))
