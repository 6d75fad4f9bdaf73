"""glTF 2 and GLB."""

import base64
import json
import posixpath
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array, normalize_vectors
from ...ops.core.shape import Shape
from ..limits import check_expansion
from ..parsing.attributes import make_shape
from ..parsing.concatenation import concatenate_shapes
from ..parsing.errors import convert_errors
from ..parsing.polygons import RaggedArray, to_vertex_indices, triangulate_strips, triangulate_table
from ..sources.files import SourceFile
from .reader_input import ReaderInput

_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_IDENTITY = np.eye(4)
_TRANSFORM_KEYS = {"matrix", "rotation", "scale", "translation"}
_GLB_HEADER = struct.Struct("<4sIII4s")
_UNSUPPORTED = re.compile("draco|meshopt|instancing")
# The JSON is accessed without validation, so a departure from the specification raises one of these.
_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error)


def list_buffer_paths(file: SourceFile) -> list[str]:
    """Return the relative paths of the external buffers, or none if `read_gltf` will reject the file."""
    with suppress(ShapeError, *_ERRORS):
        head = file.read(_GLB_HEADER.size)
        is_glb = head.startswith(b"glTF")
        text = file.read(len(head) + _GLB_HEADER.unpack(head)[3])[len(head) :] if is_glb else file.read()
        uris = [buffer["uri"] for buffer in json.loads(text).get("buffers", []) if "uri" in buffer]
        return [_to_relative_path(uri) for uri in uris if not uri.startswith("data:")]
    return []


def read_gltf(source: ReaderInput) -> Shape:
    """Read the scene's meshes, transformed by their nodes and concatenated in depth-first order."""
    with convert_errors("the file is truncated or not valid glTF 2", *_ERRORS), np.errstate(all="ignore"):
        document = _Document(source)
        instances = list(document.iter_instances())
        meshes = {index: document.read_mesh(index) for index in dict(instances)}
        parts = [(part, matrix) for index, matrix in instances for part in meshes[index]]
        check_expansion(document.size, sum(part.vertices.nbytes + part.faces.nbytes for part, _ in parts))
        return concatenate_shapes([_transform_shape(part, matrix) for part, matrix in parts])


def _to_relative_path(uri: str) -> str:
    path = posixpath.normpath(unquote(uri).replace("\\", "/"))
    if ":" in path or path.split("/")[0] in ("", ".."):
        raise ShapeError(f"its buffer {uri!r} is outside its directory, and is not read")
    return path


def _transform_shape(shape: Shape, matrix: Array) -> Shape:
    if matrix is _IDENTITY:
        return shape
    linear = matrix[:3, :3]
    # Normals transform by the inverse transpose, which is the cofactor matrix over the determinant.
    cofactors, sign = np.cross(linear[[1, 2, 0]], linear[[2, 0, 1]]), np.sign(np.linalg.det(linear))
    normals = None if shape.normals is None else normalize_vectors(shape.normals @ cofactors.T * sign)
    faces = shape.faces[:, ::-1] if sign < 0 else shape.faces
    return Shape(shape.vertices @ linear.T + matrix[:3, 3], faces, colours=shape.colours, normals=normals)


class _Document:
    def __init__(self, source: ReaderInput) -> None:
        self._files = source.dependent_files
        self.size = source.file.size + sum(file.size for file in self._files.values())
        text, self._binary_chunk = _split_chunks(source.file.read_array().data)
        self._json = json.loads(text)
        self._buffers: dict[int, bytes | memoryview] = {}
        self._bytes_read = 0
        if unsupported := [*filter(_UNSUPPORTED.search, self._json.get("extensionsRequired", []))]:
            raise ShapeError(f"it requires the unsupported extension {unsupported[0]}; export without it")

    def iter_instances(self) -> Iterator[tuple[int, Array]]:
        """Yield the mesh index and 4 x 4 world matrix of each mesh instance, depth first."""
        scenes, nodes = self._json.get("scenes"), self._json.get("nodes", [])
        if not scenes:
            yield from ((index, _IDENTITY) for index in range(len(self._json.get("meshes", []))))
            return
        stack = [(index, _IDENTITY) for index in scenes[self._json.get("scene", 0)].get("nodes", [])[::-1]]
        visited = set()
        while stack:
            index, parent_matrix = stack.pop()
            if index in visited:
                raise ShapeError(f"node {index} is reached twice, but the nodes must form a tree")
            visited.add(index)
            node = nodes[index]
            matrix = parent_matrix @ _to_matrix(node) if node.keys() & _TRANSFORM_KEYS else parent_matrix
            if "mesh" in node:
                # Only its joints transform a skinned mesh, so it is read in its rest pose.
                yield node["mesh"], _IDENTITY if "skin" in node else matrix
            stack += [(child, matrix) for child in reversed(node.get("children", []))]

    def read_mesh(self, index: int) -> list[Shape]:
        """Return one shape per position accessor, which primitives of different materials often share."""
        groups: dict[int, list[Any]] = {}
        for primitive in self._json["meshes"][index]["primitives"]:
            if "POSITION" in primitive["attributes"]:
                groups.setdefault(primitive["attributes"]["POSITION"], []).append(primitive)
        shapes = []
        for primitives in groups.values():
            attributes = primitives[0]["attributes"]
            vertices = self._read_accessor(attributes["POSITION"])
            colours, normals = (
                self._read_accessor(attributes[name])[:, :3] if name in attributes else None
                for name in ("COLOR_0", "NORMAL")
            )
            faces = [self._read_faces(primitive, vertices) for primitive in primitives]
            triangles = faces[0] if len(faces) == 1 else np.concatenate(faces)
            shapes.append(make_shape(vertices, triangles, colours, normals))
        return shapes

    def _read_faces(self, primitive: Any, vertices: Array) -> Array:
        mode = primitive.get("mode", _TRIANGLES)
        if mode not in (_TRIANGLES, _STRIP, _FAN):
            return np.empty((0, 3), np.int32)
        if "indices" in primitive:
            indices = self._read_accessor(primitive["indices"]).ravel()
        else:
            indices = np.arange(len(vertices))
            self._count_bytes(indices.nbytes)
        if mode == _TRIANGLES:
            return triangulate_table(vertices, indices.reshape(-1, 3))
        sequence = RaggedArray(np.array([len(indices)]), indices)
        if mode == _STRIP:
            return triangulate_strips(sequence, len(vertices))
        corners = to_vertex_indices(sequence, len(vertices))
        return np.column_stack([np.full_like(corners[2:], corners[0]), corners[1:-1], corners[2:]])

    def _read_accessor(self, index: int) -> Array:
        accessor = self._json["accessors"][index]
        dtype = np.dtype(_COMPONENT_TYPES[accessor["componentType"]])
        shape = (int(accessor["count"]), _WIDTHS[accessor["type"]])
        values = self._read_view(accessor, dtype, shape) if "bufferView" in accessor else None
        self._count_bytes(shape[0] * shape[1] * dtype.itemsize)
        if values is None:
            values = np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            index_type = np.dtype(_COMPONENT_TYPES[sparse["indices"]["componentType"]])
            rows = self._read_view(sparse["indices"], index_type, (sparse["count"], 1)).ravel()
            values = values.copy()
            values[rows] = self._read_view(sparse["values"], dtype, (sparse["count"], shape[1]))
        return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values

    def _count_bytes(self, size: int) -> None:
        """Accessors may overlap or have no data, so a small file can expand without bound."""
        self._bytes_read += max(size, 0)
        check_expansion(self.size, self._bytes_read)

    def _read_view(self, accessor: Any, dtype: np.dtype[Any], shape: tuple[int, int]) -> Array:
        view = self._json["bufferViews"][accessor["bufferView"]]
        start, offset = view.get("byteOffset", 0), accessor.get("byteOffset", 0)
        data = memoryview(self._load_buffer(view["buffer"]))[start : start + view["byteLength"]]
        size = shape[1] * dtype.itemsize
        stride = view.get("byteStride") or size
        if min(start, offset, stride - size) < 0 or offset + (shape[0] - 1) * stride + size > len(data):
            raise ShapeError(f"a buffer is truncated: it ends before the {shape[0]:,} values declared")
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))

    def _load_buffer(self, index: int) -> bytes | memoryview:
        if index not in self._buffers:
            uri = self._json["buffers"][index].get("uri")
            if uri is None:
                self._buffers[index] = self._binary_chunk
            elif uri.startswith("data:"):
                self._buffers[index] = base64.b64decode(uri.partition(",")[2])
            elif (path := _to_relative_path(uri)) in self._files:
                self._buffers[index] = self._files[path].read_array().data
            else:
                raise ShapeError(f"its buffer {path!r} is missing from its directory")
        return self._buffers[index]


def _split_chunks(data: memoryview) -> tuple[bytes, memoryview]:
    """Return the JSON text and the binary chunk, which is empty unless the file is a GLB."""
    if bytes(data[:4]) != b"glTF":
        return bytes(data), data[:0]
    _, version, length, text_length, _ = _GLB_HEADER.unpack_from(data)
    if version != 2:
        raise ShapeError(f"the glTF version is {version}; expected 2")
    if length > len(data):
        raise ShapeError(f"the file is truncated: it has {len(data):,} of the {length:,} bytes declared")
    end = _GLB_HEADER.size + text_length
    return bytes(data[_GLB_HEADER.size : end]), data[end + 8 :]


def _to_matrix(node: Any) -> Array:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    *axis, w = normalize_vectors(np.array(node.get("rotation", [0, 0, 0, 1]), float))
    cross = np.cross(np.eye(3), axis)
    matrix = np.eye(4)
    matrix[:3, :3] = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix
