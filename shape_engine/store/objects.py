"""Objects: immutable, content-addressed Zarr v3 groups, written and read without the zarr library.

The zarr library adds about a millisecond per array, and returns zeros for a missing chunk.
"""

import errno
import hashlib
import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from typing import Any

import google_crc32c
import numpy as np

from ..errors import UsageError
from ..ops.core.arrays import Array
from ..ops.core.result import Payload
from .backends.base import Backend, Content, Stream
from .entry import ObjectRef
from .errors import CorruptionError
from .layout import encode_json, get_hashed_path

CHUNK_BYTES = 64 * 2**20
_READ_BLOCK_BYTES = 2**20
_METADATA_FILE = "zarr.json"
# The group attribute with the array layouts, which makes a hash sufficient to read an object.
_LAYOUTS_ATTRIBUTE = "_arrays"
# JSON has no NaN or infinity, so an attribute stores one as {"$float": "NaN"}.
_FLOAT_KEY = "$float"
_NON_FINITE_FLOATS = [{_FLOAT_KEY: name} for name in ("NaN", "Infinity", "-Infinity")]
_ARRAY_NAME_PATTERN = re.compile(r"(?!__)\w{1,100}")
_OBJECT_FILE_PATTERN = re.compile(r"zarr\.json|\w+/(zarr\.json|c(\.\d+)*)")
_DTYPES = {
    np.dtype(code).name: np.dtype(f"<{code}")
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
}


def get_object_prefix(digest: str) -> str:
    """Return the path of an object's directory."""
    return get_hashed_path("objects", digest)


def get_metadata_path(digest: str) -> str:
    """Return the path of an object's group metadata, which is written last and deleted first."""
    return f"{get_object_prefix(digest)}/{_METADATA_FILE}"


def is_object_file(digest: str, path: str) -> bool:
    """Return whether `path` is one that an object with the hash `digest` can have."""
    return _OBJECT_FILE_PATTERN.fullmatch(path.removeprefix(f"{get_object_prefix(digest)}/")) is not None


def compute_object_ref(payload: Payload) -> ObjectRef:
    """Return the reference that `payload` has in any store.

    Raises:
        UsageError: If an array's name or dtype, or an attribute, cannot be stored.
    """
    if _LAYOUTS_ATTRIBUTE in payload.attributes:
        raise UsageError(f"the attribute name {_LAYOUTS_ATTRIBUTE} is reserved")
    layouts = _compute_layouts(payload)
    attributes = json.loads(encode_json(dict(payload.attributes)), parse_constant=_encode_float)
    size = sum(array.nbytes for array in payload.arrays.values())
    return ObjectRef(_hash_object(layouts, attributes, payload.arrays), layouts, attributes, size)


def write_object(backend: Backend, ref: ObjectRef, payload: Payload, *, durable: bool = True) -> None:
    """Write `payload` as the object `ref`, replacing any existing files. For `durable`, see Backend."""
    files: dict[str, Content] = {}
    for name, layout in _compute_layouts(payload).items():
        files[f"{name}/{_METADATA_FILE}"] = [_encode_array_metadata(layout)]
        for chunk_name, data, padding_size in _iter_chunks(layout, _to_bytes(payload.arrays[name])):
            trailer = _encode_trailer(google_crc32c.value(data), padding_size)
            files[f"{name}/{chunk_name}"] = [data.data, trailer]
    files[_METADATA_FILE] = [_encode_group_metadata(ref)]
    backend.write_directory(get_object_prefix(ref.hash), files, durable=durable)


def read_object(backend: Backend, ref: ObjectRef, *, use_cache: bool = True) -> Payload:
    """Read an object into new, writable arrays, with no intermediate copy.

    Args:
        backend: The store's back end.
        ref: The object.
        use_cache: Whether a remote back end may use its local cache.

    Raises:
        CorruptionError: If a chunk is missing or unreadable, or fails its checksum.
    """
    prefix = get_object_prefix(ref.hash)
    arrays = {}
    for name, layout in ref.arrays.items():
        if not _ARRAY_NAME_PATTERN.fullmatch(name) or layout["dtype"] not in _DTYPES:
            raise CorruptionError(f"{prefix} lists the array {name!r}, whose name or dtype is invalid")
        arrays[name] = np.empty(layout["shape"], _DTYPES[layout["dtype"]])
        for chunk_name, data, padding_size in _iter_chunks(layout, arrays[name].reshape(-1).view(np.uint8)):
            path = f"{prefix}/{name}/{chunk_name}"
            try:
                backend.fetch(path, partial(_read_chunk, path, data, padding_size), use_cache=use_cache)
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                raise CorruptionError(f"{path} is unreadable: {error.strerror}") from error
    return Payload(arrays, {name: _decode_attribute(value) for name, value in ref.attributes.items()})


def matches_hash(ref: ObjectRef, payload: Payload) -> bool:
    """Return whether `payload`, a result of `read_object`, has the arrays that `ref` was computed from."""
    return _hash_object(ref.arrays, ref.attributes, payload.arrays) == ref.hash


def verify_object(backend: Backend, ref: ObjectRef) -> None:
    """Read every file of an object, bypassing the cache.

    Raises:
        CorruptionError: If any byte differs from what was written.
    """
    prefix = get_object_prefix(ref.hash)
    if backend.read(get_metadata_path(ref.hash)) != _encode_group_metadata(ref):
        raise CorruptionError(f"{get_metadata_path(ref.hash)} is missing or altered")
    if not matches_hash(ref, read_object(backend, ref, use_cache=False)):
        raise CorruptionError(f"the content of {prefix} does not match its hash")
    for name, layout in ref.arrays.items():
        if backend.read(path := f"{prefix}/{name}/{_METADATA_FILE}") != _encode_array_metadata(layout):
            raise CorruptionError(f"{path} is missing or altered")


def has_all_files(backend: Backend, ref: ObjectRef) -> bool:
    """Return whether all the files of an object exist, from one listing and without reading them."""
    prefix = get_object_prefix(ref.hash)
    expected = {get_metadata_path(ref.hash)}
    for name, layout in ref.arrays.items():
        expected |= {f"{prefix}/{name}/{file}" for file in (_METADATA_FILE, *_list_chunk_names(layout))}
    return expected <= {info.path for info in backend.walk(prefix)}


def find_intact_object(backend: Backend, digest: str) -> ObjectRef | None:
    """Return the object with the hash `digest` if it exists and passes `verify_object`, else None."""
    if (metadata := backend.read(get_metadata_path(digest))) is None:
        return None
    try:
        attributes = json.loads(metadata)["attributes"]
        layouts = attributes.pop(_LAYOUTS_ATTRIBUTE)
        size = sum(math.prod(item["shape"]) * _DTYPES[item["dtype"]].itemsize for item in layouts.values())
        verify_object(backend, ref := ObjectRef(digest, layouts, attributes, size))
    except (CorruptionError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return ref


def map_objects[T](
    backend: Backend, function: Callable[[ObjectRef], T], refs: Collection[ObjectRef]
) -> Iterator[tuple[ObjectRef, T]]:
    """Yield `(ref, function(ref))` through `backend.map`. Large objects run one by one, to bound memory."""
    small_refs = [ref for ref in refs if ref.size <= CHUNK_BYTES]
    yield from zip(small_refs, backend.map(function, small_refs), strict=True)
    yield from ((ref, function(ref)) for ref in refs if ref.size > CHUNK_BYTES)


def _encode_float(name: str) -> dict[str, str]:
    return {_FLOAT_KEY: name}


def _decode_attribute(value: Any) -> Any:
    """Return a deep copy of a stored attribute, with its non-finite floats restored."""
    if isinstance(value, dict):
        if value in _NON_FINITE_FLOATS:
            return float(value[_FLOAT_KEY])
        return {key: _decode_attribute(item) for key, item in value.items()}
    return list(map(_decode_attribute, value)) if isinstance(value, list) else value


def _compute_layouts(payload: Payload) -> dict[str, Any]:
    """Chunks split the first axis, into parts that are as equal as possible."""
    layouts = {}
    for name, array in sorted(payload.arrays.items()):
        if not _ARRAY_NAME_PATTERN.fullmatch(name):
            raise UsageError(f"{name!r} cannot name an array; expected up to 100 letters, digits and '_'")
        if (dtype_name := _get_dtype_name(array.dtype)) not in _DTYPES:
            raise UsageError(f"the array {name} has dtype {array.dtype}; expected numbers or booleans")
        chunk_count = math.ceil(array.nbytes / CHUNK_BYTES)
        row_count = math.ceil(len(array) / chunk_count) if array.ndim and array.size else 1
        layouts[name] = {"dtype": dtype_name, "rows": row_count, "shape": list(array.shape)}
    return layouts


@cache
def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    """Memoized because NumPy recomputes `dtype.name` in Python on each access."""
    return dtype.name


def _to_bytes(array: Array) -> Array:
    """Return the little-endian, C-order bytes of `array` as a flat uint8 array."""
    return np.ascontiguousarray(array, _DTYPES[_get_dtype_name(array.dtype)]).reshape(-1).view(np.uint8)


def _hash_object(layouts: Mapping[str, Any], attributes: object, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(encode_json({"arrays": layouts, "attributes": attributes}))
    for name in sorted(layouts):
        digest.update(_to_bytes(arrays[name]).data)
    return digest.hexdigest()


def _list_chunk_names(layout: Mapping[str, Any]) -> list[str]:
    if not (shape := layout["shape"]):
        return ["c"]
    chunk_count = math.ceil(shape[0] / layout["rows"]) if all(shape) else 0
    return [f"c.{index}{'.0' * (len(shape) - 1)}" for index in range(chunk_count)]


def _iter_chunks(layout: Mapping[str, Any], array_bytes: Array) -> Iterator[tuple[str, Array, int]]:
    """Yield each chunk's file name, its slice of `array_bytes`, and the size of its zero padding."""
    chunk_size = layout["rows"] * math.prod(layout["shape"][1:]) * _DTYPES[layout["dtype"]].itemsize
    for index, name in enumerate(_list_chunk_names(layout)):
        data = array_bytes[index * chunk_size : (index + 1) * chunk_size]
        yield name, data, chunk_size - data.size


def _encode_trailer(data_checksum: int, padding_size: int) -> bytes:
    """Return the bytes after a chunk's data: the zero padding, then the CRC32C of data and padding."""
    padding = bytes(padding_size)
    return padding + int(google_crc32c.extend(data_checksum, padding)).to_bytes(4, "little")


def _read_chunk(path: str, data: Array, padding_size: int, file: Stream) -> None:
    checksum = offset = 0
    # Checksum each block while it is still in the CPU cache.
    while offset < data.size and (count := file.readinto(data[offset : offset + _READ_BLOCK_BYTES].data)):
        checksum = google_crc32c.extend(checksum, data[offset : offset + count])
        offset += count
    # One more byte than expected is requested, to detect a file that is too long.
    trailer = file.read(padding_size + 5)
    if offset < data.size or len(trailer) != padding_size + 4:
        raise CorruptionError(f"{path} has the wrong length; expected {data.size + padding_size + 4} bytes")
    if trailer != _encode_trailer(checksum, padding_size):
        raise CorruptionError(f"{path} fails its checksum")


def _encode_group_metadata(ref: ObjectRef) -> bytes:
    attributes = {**ref.attributes, _LAYOUTS_ATTRIBUTE: ref.arrays}
    return encode_json({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _encode_array_metadata(layout: Mapping[str, Any]) -> bytes:
    shape = layout["shape"]
    chunk_shape = [layout["rows"], *(max(size, 1) for size in shape[1:])] if shape else []
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": layout["dtype"],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"b": False, "c": [0, 0]}.get(_DTYPES[layout["dtype"]].kind, 0),
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    }
    return encode_json(metadata)
