"""Numeric variables and struct fields of MATLAB files.

SciPy's reader is not used, because a corrupt file can crash the process.
"""

import io
import math
import struct
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ..limits import check_expansion
from .errors import convert_errors

_HEADER_BYTES = 128
_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_COMPRESSED = 15
_STRUCT_CLASS, _NUMERIC_CLASSES, _COMPLEX_FLAG = 2, range(6, 16), 0x800
_PARSE_ERRORS = (ValueError, LookupError, OSError, RuntimeError, TypeError, struct.error, zlib.error)

type Structs = dict[str, dict[str, Array]]


def read_structs(data: bytes, names: Collection[str]) -> Structs:
    """Read the requested fields of every struct in a MATLAB file of version 5 to 7.3.

    Returns:
        The arrays by struct name and field name. Top-level variables are the fields of the struct "".

    Raises:
        ShapeError: If the file is corrupt, or a requested field is not a dense real array.
    """
    with convert_errors("the file is corrupt or truncated", *_PARSE_ERRORS):
        return (_read_hdf5 if data.startswith(b"MATLAB 7.3") else _read_version_5)(data, names)


def _read_version_5(data: bytes, names: Collection[str]) -> Structs:
    if not (byte_order := {b"IM": "<", b"MI": ">"}.get(data[_HEADER_BYTES - 2 : _HEADER_BYTES])):
        raise ShapeError("this is not a MATLAB file of version 5 or later")
    structs: Structs = {"": {}}
    for variable in _iter_variables(data, byte_order):
        name, value = _parse_matrix(variable, byte_order)
        if isinstance(value, dict):
            fields = {key: _parse_matrix(value[key], byte_order)[1] for key in names if key in value}
            structs[name] = {key: _require_array(key, field) for key, field in fields.items()}
        elif name in names:
            structs[""][name] = _require_array(name, value)
    return structs


def _require_array(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise ShapeError(f"{name} must be a dense array of real numbers")
    return value


def _iter_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield each element's type and content. Content of up to 4 bytes is stored inside the 8-byte tag."""
    offset = 0
    while offset < len(data):
        type_code, size = struct.unpack_from(f"{byte_order}II", data, offset)
        if type_code >> 16:
            yield type_code & 0xFFFF, data[offset + 4 : offset + 4 + (type_code >> 16)]
            size = 0
        elif offset + 8 + size > len(data):
            raise ShapeError(f"the file is truncated: it ends inside an element of {size:,} bytes")
        else:
            yield type_code, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + (0 if type_code == _COMPRESSED else -size % 8)


def _iter_variables(data: bytes, byte_order: str) -> Iterator[memoryview]:
    expanded_size = 0
    for type_code, content in _iter_elements(memoryview(data)[_HEADER_BYTES:], byte_order):
        if type_code == _COMPRESSED:
            stream = zlib.decompressobj()
            _, size = struct.unpack(f"{byte_order}II", stream.decompress(content, 8))
            expanded_size += size
            check_expansion(len(data), expanded_size)
            # Request more than `size` bytes, so that zlib reaches and verifies the checksum.
            content = memoryview(stream.decompress(stream.unconsumed_tail, size + 8))
            if not stream.eof:
                raise ShapeError("a compressed variable is corrupt")
        yield content


def _parse_matrix(content: memoryview, byte_order: str) -> tuple[str, Array | dict[str, memoryview] | None]:
    """Return the name and value: an array, the unparsed fields of a scalar struct, or None otherwise."""
    elements = list(_iter_elements(content, byte_order))
    if not elements:
        return "", np.empty((0, 0))

    def get_array(index: int) -> Array:
        return np.frombuffer(elements[index][1], byte_order + _TYPES[elements[index][0]])

    flags, name = int(get_array(0)[0]), bytes(elements[2][1]).decode(errors="replace")
    if flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX_FLAG:
        return name, get_array(3).reshape(get_array(1), order="F")
    if flags & 0xFF == _STRUCT_CLASS and math.prod(get_array(1).tolist()) == 1:
        fields = zip(np.frombuffer(elements[4][1], f"S{int(get_array(3)[0])}"), elements[5:], strict=True)
        return name, {key.decode(errors="replace"): field for key, (_, field) in fields}
    return name, None


def _read_hdf5(data: bytes, names: Collection[str]) -> Structs:
    import h5py

    # HDF5 can refer to other files, through links and through a dataset's storage. Neither is followed.
    def get_children(group: Any, node_type: type) -> dict[str, Any]:
        links = (name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink))
        return {name: group[name] for name in links if isinstance(group[name], node_type)}

    def load_array(dataset: Any) -> Array:
        if dataset.external or dataset.is_virtual:
            raise ShapeError(f"{dataset.name} is stored in another file")
        if dataset.dtype.kind not in "fiu":
            raise ShapeError(f"{dataset.name} has type {dataset.dtype}; expected real numbers")
        check_expansion(len(data), dataset.nbytes)
        return np.asarray(dataset).T

    def load_fields(group: Any) -> dict[str, Array]:
        return {key: load_array(group[key]) for key in get_children(group, h5py.Dataset) if key in names}

    with h5py.File(io.BytesIO(data)) as file:
        groups = {**get_children(file, h5py.Group), "": file}
        return {name: load_fields(group) for name, group in groups.items()}
