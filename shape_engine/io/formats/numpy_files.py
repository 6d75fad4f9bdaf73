"""NumPy's .npy and .npz. Nothing is unpickled."""

import io
import zipfile
from collections.abc import Callable

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..intrinsics import Intrinsics
from ..limits import check_expansion, check_file_size
from ..parsing.attributes import infer_attributes, make_shape
from ..parsing.errors import NO_VERTICES
from ..parsing.grids import from_depth_image, from_point_image
from ..parsing.npy import parse_npy
from ..parsing.polygons import triangulate_table
from ..sources.archives import convert_archive_errors, read_zip_member
from .reader_input import ReaderInput

# A 2D array with more columns than this is an image, not a list of points.
_MAX_POINT_COLUMNS = 12
_VERTEX_KEYS = ("vertices", "verts", "vert", "v", "points", "xyz", "pos", "pc")
_FACE_KEYS = ("faces", "face", "f", "triangles", "tris", "tri")
_NORMAL_KEYS = ("normals", "vertex_normals", "normal")
_COLOUR_KEYS = ("colours", "colors", "vertex_colors", "rgb", "color", "colour")


def read_npy(source: ReaderInput) -> Shape:
    """Read points (n, 3 to 12) or (3, n), an image of points (h, w, 3), or depths (h, w)."""
    return _from_array(parse_npy(source.data), source.intrinsics)


def read_npz(source: ReaderInput) -> Shape:
    """Read named vertices with optional faces and attributes, named depths, or one array as in `read_npy`."""
    with convert_archive_errors(), zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        members = {member.filename.removesuffix(".npy").lower(): member for member in archive.infolist()}

        def load_first(*keys: str) -> Array | None:
            member = next((members[key] for key in keys if key in members), None)
            if member is None:
                return None
            check_expansion(len(source.data), member.file_size)
            check_file_size(member.file_size)
            return parse_npy(read_zip_member(archive, member, member.file_size))

        if (vertices := load_first(*_VERTEX_KEYS)) is not None:
            return _from_named_arrays(vertices, load_first)
        if (array := load_first(*(members if len(members) == 1 else ["depth"]))) is not None:
            stored_intrinsics = load_first("intrinsics", "k")
            return _from_array(array, source.intrinsics if stored_intrinsics is None else stored_intrinsics)
    raise ShapeError(f"expected an array named vertices, points or depth; it has: {', '.join(members)[:200]}")


def _from_array(array: Array, intrinsics: Intrinsics | None) -> Shape:
    if array.size == 0:
        raise ShapeError(NO_VERTICES)
    if array.ndim == 3 and 1 in (array.shape[0], array.shape[2]):
        array = array[0] if array.shape[0] == 1 else array[:, :, 0]
    match array.shape:
        case (_, _, 3):
            return from_point_image(array)
        case (3, width) if width > _MAX_POINT_COLUMNS:
            return Shape(array.T)
        # With intrinsics, a narrow array is a depth image unless its aspect ratio exceeds 4.
        case (height, width) if 3 <= width <= _MAX_POINT_COLUMNS and (
            intrinsics is None or width == 3 or height > 4 * width
        ):
            return make_shape(array[:, :3], None, *infer_attributes(array[:, 3:]))
        case (_, width) if width > 3:
            return from_depth_image(array, intrinsics)
    raise ShapeError(f"the array is {array.shape}; expected points (n, 3), a grid (h, w, 3) or depths (h, w)")


def _from_named_arrays(vertices: Array, load_first: Callable[..., Array | None]) -> Shape:
    def load_attribute(keys: tuple[str, ...]) -> Array | None:
        values = load_first(*keys)
        if values is None or values.shape not in ((*vertices.shape[:-1], 3), (*vertices.shape[:-1], 4)):
            return None
        return values.reshape(-1, values.shape[-1])[:, :3]

    colours, normals = load_attribute(_COLOUR_KEYS), load_attribute(_NORMAL_KEYS)
    faces = load_first(*_FACE_KEYS)
    if faces is None and vertices.ndim == 3 and vertices.shape[2] == 3:
        return from_point_image(vertices, colours, normals)
    if faces is None and colours is None and normals is None:
        return _from_array(vertices, None)
    points = Shape(vertices).vertices
    return make_shape(points, None if faces is None else triangulate_table(points, faces), colours, normals)
