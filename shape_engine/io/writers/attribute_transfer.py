"""Writing a source shape with attributes that a map transfers from its target."""

import re
from pathlib import Path

import numpy as np

from ...errors import UsageError
from ...match.prediction import SurfaceMap
from ...ops.core.arrays import Array
from ...ops.core.result import Field
from ...ops.core.shape import Shape
from ..outputs import OutputType, read_head, write_output
from .operator_files import ExportContents, has_vtp_metadata, write_vtp
from .ply import encode_ply

_PLY_PROPERTIES = ("x", "y", "z", "red", "green", "blue")
_PLY_HEADER = re.compile(
    rb"ply\nformat binary_little_endian 1.0\nelement vertex \d+\n(property double [xyz]\n){3}"
    rb"property uchar red\nproperty uchar green\nproperty uchar blue\nproperty \w+ confidence\n"
)


def _is_transferred_mesh(path: Path) -> bool:
    if has_vtp_metadata(path):
        return b'Name="confidence_values"' in path.read_bytes()
    return _PLY_HEADER.match(read_head(path)) is not None


TRANSFERRED_MESH = OutputType("a mesh with transferred colours", _is_transferred_mesh)


def check_mesh_format(path: Path) -> None:
    """Raise UsageError unless `write_transferred_attributes` supports the extension of `path`."""
    if path.suffix.lower() not in (".ply", ".vtp"):
        raise UsageError(f"`carry` is {path}; expected a file that ends in .ply or .vtp")


def write_transferred_attributes(
    path: Path, source: Shape, target: Shape, surface_map: SurfaceMap, field: Array | None
) -> None:
    """Write `source` with the map's confidence, and the colours and field values of its matches on `target`.

    Args:
        path: A .ply or .vtp file. Its directory is created if necessary.
        target: If it has no colours, red, green and blue increase along its x, y and z.
        field: (target vertex count, c) values, or None.
    """
    colours = target.colours
    if colours is None:
        extent = np.ptp(target.vertices, axis=0)
        colours = (target.vertices - target.vertices.min(axis=0)) / np.where(extent > 0, extent, 1)
    shape = Shape(source.vertices, source.faces, colours=colours[surface_map.targets])
    fields = {"confidence": surface_map.confidence}
    if field is not None:
        names = ["field"] if field.shape[1] == 1 else [f"field_{column}" for column in range(field.shape[1])]
        fields |= dict(zip(names, field[surface_map.targets].T, strict=True))
    with write_output(path, TRANSFERRED_MESH) as temporary_path:
        if path.suffix.lower() == ".vtp":
            results = {key: Field(values) for key, values in fields.items()}
            write_vtp(temporary_path, ExportContents(shape, None, results, {}))
        else:
            assert shape.colours is not None
            columns = zip(_PLY_PROPERTIES, (*shape.vertices.T, *shape.colours.T), strict=True)
            temporary_path.write_bytes(encode_ply(dict(columns) | fields, shape.faces))
