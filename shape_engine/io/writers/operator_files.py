"""Export of one shape with its operators as a NumPy, MATLAB or ParaView file."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import EngineError
from ...ops.core.ground_truth import GroundTruth
from ...ops.core.result import Result
from ...ops.core.shape import Shape
from ..outputs import OutputType, read_head

_MAX_MAT_VARIABLE_BYTES = 2**31 - 1


@dataclass(frozen=True)
class ExportContents:
    """The contents of an exported file.

    Attributes:
        truth: The shape's ground truth, if it has any.
        results: The operators' results, by the prefix of their arrays' names.
        about: Metadata, such as the shape's name and scale.
    """

    shape: Shape
    truth: GroundTruth | None
    results: Mapping[str, Result]
    about: Mapping[str, Any]

    def flatten(self, get_fields: Callable[[Result], Mapping[str, Any]]) -> dict[str, Any]:
        """Return all values by name, with each result's `get_fields` as PREFIX_FIELD.

        Raises:
            EngineError: If two values would have the same name.
        """
        values = {**self.about, **self.shape.pack().arrays}
        for prefix, result in {**({"truth": self.truth} if self.truth else {}), **self.results}.items():
            for name, value in get_fields(result).items():
                if (key := f"{prefix}_{name}") in values:
                    raise EngineError(f"two values would be exported as {key}; select operators with `ops`")
                values[key] = _to_exportable(value)
        return values


def _to_exportable(value: Any) -> Any:
    """Encode as JSON the containers that would otherwise be pickled: all but lists of numbers."""
    is_numeric = isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value)
    return json.dumps(value) if isinstance(value, list | tuple | dict) and not is_numeric else value


def _get_packed_fields(result: Result) -> dict[str, Any]:
    payload = result.pack()
    return {**payload.arrays, **payload.attributes}


def write_npz(path: Path, contents: ExportContents) -> None:
    """Write an .npz file, with each result as the arrays of its stored form."""
    np.savez(path, **contents.flatten(_get_packed_fields))


def write_mat(path: Path, contents: ExportContents) -> None:
    """Write a MATLAB file, with the mesh also as VERT and 1-based TRIV.

    Raises:
        EngineError: If a variable exceeds the format's limit of 2 GB.
    """
    from scipy.io import savemat
    from scipy.sparse import issparse

    values = contents.flatten(lambda result: {k: v for k, v in vars(result).items() if v is not None})
    values |= {"VERT": contents.shape.vertices, "TRIV": contents.shape.faces + 1.0}
    for name, value in values.items():
        # MATLAB has no single-precision sparse matrices.
        values[name] = value.astype(np.float64) if issparse(value) else value
        if (12 * value.size if issparse(value) else np.asarray(value).nbytes) > _MAX_MAT_VARIABLE_BYTES:
            raise EngineError(f"{name} of {contents.about['name']} is over 2 GB, the limit of .mat; use npz")
    savemat(path, values, oned_as="column")


def write_vtp(path: Path, contents: ExportContents) -> None:
    """Write a ParaView file, with every per-vertex array as point data."""
    import pyvista

    shape, vertex_count = contents.shape, len(contents.shape.vertices)
    mesh = pyvista.PolyData(shape.vertices)
    if len(shape.faces):
        mesh = pyvista.PolyData.from_regular_faces(shape.vertices, shape.faces)
    for name in ("colours", "normals", "pixels"):
        if (values := getattr(shape, name)) is not None:
            mesh.point_data[name] = values
    if contents.truth:
        labels = np.full(vertex_count, -1, np.int32)
        vertices, first_indices = np.unique(contents.truth.vertices, return_index=True)
        labels[vertices] = contents.truth.labels[first_indices]
        mesh.point_data["label"] = labels
    for prefix, result in contents.results.items():
        for field in fields(result):
            values = getattr(result, field.name)
            if field.metadata.get("role") in ("values", "weights") and values is not None and values.size:
                rows = np.moveaxis(values, field.metadata.get("axis", 0), 0).reshape(vertex_count, -1)
                mesh.point_data[f"{prefix}_{field.name}"] = rows.view("u1") if rows.dtype == bool else rows
    mesh.field_data["about"] = [json.dumps(contents.about)]
    mesh.save(path)


def has_vtp_metadata(path: Path) -> bool:
    """Return whether a file starts as those of `write_vtp` do."""
    head = read_head(path)
    return b"<VTKFile" in head and b'Name="about"' in head


def _is_foreign_npz(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist())
    except zipfile.BadZipFile:
        return False
    return not ({"name.npy", "vertices.npy"} <= names and {"unit.npy", "split.npy"} & names)


def _is_foreign_mat(path: Path) -> bool:
    from scipy.io import whosmat
    from scipy.io.matlab import MatReadError

    if not read_head(path).startswith(b"MATLAB"):
        return False
    try:
        return not {"name", "vertices", "VERT", "TRIV"} <= {name for name, *_ in whosmat(path)}
    except (MatReadError, NotImplementedError, OSError, TypeError, ValueError):
        return True


def _is_foreign_vtp(path: Path) -> bool:
    return b"<VTKFile" in read_head(path) and not has_vtp_metadata(path)


class ExportFormat(NamedTuple):
    """A format's writer, and whether a file is valid in that format but was not exported."""

    write: Callable[[Path, ExportContents], None]
    is_foreign: Callable[[Path], bool]

    @property
    def output_type(self) -> OutputType:
        """Export replaces files only on request, and then also those that are not in its format at all."""
        return OutputType("an export", lambda path: not self.is_foreign(path))


EXPORT_FORMATS = {
    "npz": ExportFormat(write_npz, _is_foreign_npz),
    "mat": ExportFormat(write_mat, _is_foreign_mat),
    "vtp": ExportFormat(write_vtp, _is_foreign_vtp),
}
