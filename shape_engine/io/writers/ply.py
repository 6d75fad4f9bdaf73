"""Encoding of a triangle mesh as binary PLY."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...ops.core.arrays import Array

_TYPES = {"float64": "double", "float32": "float", "uint8": "uchar"}


def encode_ply(columns: Mapping[str, Array], triangles: Array, comments: Sequence[str] = ()) -> bytes:
    """Return the content of a little-endian PLY file.

    Args:
        columns: The (n,) float64, float32 or uint8 vertex properties by name, starting with x, y and z.
        triangles: (m, 3) 0-based vertex indices.
        comments: Lines for the header.
    """
    dtype = [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()]
    vertices = np.rec.fromarrays(list(columns.values()), dtype)
    faces = np.empty(len(triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, triangles
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {comment}" for comment in comments),
        f"element vertex {len(vertices)}",
        *(f"property {_TYPES[column.dtype.name]} {name}" for name, column in columns.items()),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()
