"""TOSCA's two formats: .vert with .tri, and MATLAB's .mat. Both have 1-based triangles."""

import posixpath

import numpy as np

from ...errors import ShapeError
from ...ops.core.shape import Shape
from ..parsing.matlab import read_structs
from ..parsing.polygons import triangulate_table
from ..parsing.tables import read_table
from ..sources.files import SourceFile, prefix_errors
from .reader_input import ReaderInput


def list_tri_path(file: SourceFile) -> list[str]:
    """Return the name of the .tri file that belongs to a .vert file."""
    return [posixpath.splitext(posixpath.basename(file.display_path))[0] + ".tri"]


def read_vert(source: ReaderInput) -> Shape:
    """Read the vertices of a .vert file and the triangles of its .tri file."""
    vertices = Shape(read_table(source.data).values).vertices
    if not source.dependent_files:
        raise ShapeError("there is no .tri file of the same name beside it; for a point cloud, name it .xyz")
    (file,) = source.dependent_files.values()
    with prefix_errors(file.display_path):
        return Shape(vertices, triangulate_table(vertices, read_table(file.read()).to_integers(), base=1))


def read_mat(source: ReaderInput) -> Shape:
    """Read X, Y, Z (or VERT) and TRIV from the struct `surface`, or else from the only one that has them."""
    structs = read_structs(source.data, ("X", "Y", "Z", "VERT", "TRIV"))
    shapes = {name: item for name, item in structs.items() if "VERT" in item or {*"XYZ"} <= item.keys()}
    if "surface" not in shapes and len(shapes) != 1:
        problem = f"there are several: {', '.join(shapes)}" if shapes else "there is none"
        raise ShapeError(f"expected one struct with the fields X, Y, Z and TRIV, but {problem}")
    fields = shapes.get("surface") or next(iter(shapes.values()))
    if "VERT" in fields:
        vertices = Shape(fields["VERT"]).vertices
    elif len(set(sizes := [fields[axis].size for axis in "XYZ"])) == 1:
        vertices = Shape(np.column_stack([fields[axis].ravel() for axis in "XYZ"])).vertices
    else:
        raise ShapeError(f"X, Y and Z have the lengths {sizes}; expected equal lengths")
    return Shape(vertices, triangulate_table(vertices, fields.get("TRIV", np.empty(0)), base=1))
