"""VTK's XML polydata.

VTK's own reader is not used, because a corrupt file can hang or abort the process.
"""

import base64
import lzma
import re
import zlib
from bisect import bisect_right
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from ..limits import check_expansion
from ..parsing.concatenation import concatenate_shapes
from ..parsing.errors import convert_errors, make_truncation_error
from ..parsing.polygons import NO_POLYGONS, RaggedArray
from ..parsing.text import TextRows
from .reader_input import ReaderInput
from .vtk import assemble_shape, from_offsets

_APPENDED = re.compile(rb"<AppendedData([^>]{0,200})>\s*_")
_PARSE_ERRORS = (ParseError, LookupError, ValueError, TypeError, RuntimeError, zlib.error, lzma.LZMAError)


def read_vtp(source: ReaderInput) -> Shape:
    """Read and concatenate all pieces. Arrays may be text, Base64 or raw bytes, compressed or not."""
    with convert_errors("this is not a VTP file, or it is corrupt or truncated", *_PARSE_ERRORS):
        document = _Document(source.data)
        pieces = [piece for piece in document.pieces if int(piece.attrib["NumberOfPoints"])]
        return concatenate_shapes([document.read_piece(piece) for piece in pieces])


class _Document:
    def __init__(self, data: bytes) -> None:
        self._size, self._bytes_read = len(data), 0
        # Appended data is not XML, so it is removed before parsing.
        match = _APPENDED.search(data)
        root = fromstring(data[: match.start()] + b"</VTKFile>" if match else data)
        self._appended = memoryview(data)[match.end() : data.rindex(b"</AppendedData")] if match else b""
        self._is_raw = bool(match and b"raw" in match[1])
        self._offsets = sorted(int(element.attrib["offset"]) for element in root.iterfind(".//*[@offset]"))
        self._is_big_endian = root.get("byte_order") == "BigEndian"
        self._header_type = self._to_dtype(root.get("header_type", "UInt32"))
        self._compressor = root.get("compressor")
        self.pieces = root.findall("PolyData/Piece")
        if root.get("type") != "PolyData":
            raise ShapeError(f"its type is {root.get('type')}; expected PolyData")

    def read_piece(self, piece: Element) -> Shape:
        count = int(piece.attrib["NumberOfPoints"])
        points = self._read_array(piece.findall("Points/DataArray")[0], 3 * count).reshape(count, 3)
        colours = normals = None
        for point_data in piece.iterfind("PointData"):
            for element in point_data.iterfind("DataArray"):
                name, width = element.get("Name", ""), int(element.get("NumberOfComponents") or 1)
                are_normals = name == point_data.get("Normals") or name.lower() in ("normal", "normals")
                are_colours = element.get("type") == "UInt8" or name.lower().startswith(("rgb", "colo"))
                if width in (3, 4) and (are_normals or are_colours):
                    values = self._read_array(element, width * count).reshape(count, width)[:, :3]
                    colours, normals = (colours, values) if are_normals else (values, normals)
        polygons, strips = self._read_cells(piece, "Polys"), self._read_cells(piece, "Strips")
        return assemble_shape(points, polygons, strips, colours, normals)

    def _read_cells(self, piece: Element, tag: str) -> RaggedArray:
        if not (count := int(piece.get(f"NumberOf{tag}", 0))):
            return NO_POLYGONS
        arrays = {element.get("Name"): element for element in piece.iterfind(f"{tag}/DataArray")}
        ends = self._read_array(arrays["offsets"], count)
        return from_offsets(np.append(0, ends), self._read_array(arrays["connectivity"], ends[-1]))

    def _read_array(self, element: Element, count: float) -> Array:
        text = "".join([element.text or "", *(child.tail or "" for child in element)]).encode()
        if element.get("format") == "ascii":
            values = TextRows.from_bytes(text).values
        else:
            data = self._get_appended(element) if element.get("format") == "appended" else _from_base64(text)
            values = np.frombuffer(self._unpack(memoryview(data)), self._to_dtype(element.attrib["type"]))
        if len(values) != count:
            name = element.get("Name", "an array")
            raise ShapeError(f"the file is corrupt: {name} has {len(values):,} values; expected {count:,}")
        return values

    def _to_dtype(self, name: str) -> np.dtype[np.generic]:
        if not re.fullmatch(r"(U?Int|Float)\d\d?", name):
            raise ShapeError(f"an array has type {name!r}; expected an Int, UInt or Float type")
        return np.dtype(name.lower()).newbyteorder(">" if self._is_big_endian else "<")

    def _get_appended(self, element: Element) -> bytes | memoryview:
        start = int(element.attrib["offset"])
        next_index = bisect_right(self._offsets, start)
        data = self._appended[start : self._offsets[next_index] if next_index < len(self._offsets) else None]
        return data if self._is_raw else _from_base64(bytes(data))

    def _unpack(self, data: memoryview) -> bytes | memoryview:
        """Uncompressed bytes follow their count. Compressed blocks follow their count and sizes."""
        word_size = self._header_type.itemsize
        count = int(np.frombuffer(data, self._header_type, 1)[0])
        if not 0 <= count <= len(data):
            raise make_truncation_error(count, "bytes or blocks")
        if not self._compressor:
            self._count_bytes(count)
            return data[word_size : word_size + count]
        header = np.frombuffer(data, self._header_type, 2 + count, word_size)
        block_size, last_size, *compressed_sizes = header.tolist()
        sizes = [block_size] * (count - 1) + [last_size or block_size] * (count > 0)
        self._count_bytes(sum(map(abs, sizes)))
        blocks, offset = [], (3 + count) * word_size
        for compressed_size, size in zip(compressed_sizes, sizes, strict=True):
            blocks.append(_decompress_block(self._compressor, data[offset : offset + compressed_size], size))
            offset += compressed_size
        return b"".join(blocks)

    def _count_bytes(self, size: int) -> None:
        self._bytes_read += size
        check_expansion(self._size, self._bytes_read)


def _from_base64(text: bytes) -> bytes:
    """A header may be encoded separately from its data, which leaves padding in the middle."""
    return b"".join(base64.b64decode(part + b"==") for part in text.split(b"="))


def _decompress_block(compressor: str, block: memoryview, size: int) -> bytes:
    if compressor == "vtkLZ4DataCompressor":
        from numcodecs import lz4

        return bytes(lz4.decompress(size.to_bytes(4, "little") + block))
    stream = lzma.LZMADecompressor() if compressor == "vtkLZMADataCompressor" else zlib.decompressobj()
    # Request more than `size` bytes, so that the decompressor reaches and verifies the checksum.
    data = stream.decompress(block, abs(size) + 1)
    if not stream.eof:
        raise ShapeError("a compressed block is corrupt")
    return data
