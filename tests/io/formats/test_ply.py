import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reader_cases import (
    assert_is_mesh,
    assert_read_error,
    deterministic,
    format_values,
    line_ends,
    mesh_strategy,
    read_bytes,
)

CODES = {
    "uchar": "u1",
    "int16": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint32": "u4",
    "float": "f4",
    "double": "f8",
}
ENCODINGS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
XYZ = ["float x", "float y", "float z"]
INDICES = ["list uchar int vertex_indices"]
SQUARE = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]


def encode_ply(encoding, elements, extra_lines=(), line_end="\n"):
    """`elements` maps a name to its properties and its records."""
    header, body = ["ply", f"format {encoding} 1.0", "comment end_header is below", *extra_lines], b""
    for name, (properties, records) in elements.items():
        header += [f"element {name} {len(records)}", *(f"property {text}" for text in properties)]
        for record in records:
            runs = []
            for (*types, _), value in zip(map(str.split, properties), record, strict=True):
                runs += [(types[1], [len(value)]), (types[2], value)] if types[1:] else [(types[0], [value])]
            if encoding == "ascii":
                body += (" ".join(format_values(values) for _, values in runs) + line_end).encode()
            else:
                body += b"".join(
                    np.array(v, ENCODINGS[encoding] + CODES[type_name]).tobytes() for type_name, v in runs
                )
    return "\n".join([*header, "end_header", ""]).encode() + body


@deterministic
@given(
    mesh_strategy(),
    st.sampled_from(list(ENCODINGS)),
    st.sampled_from(["float", "double"]),
    st.sampled_from(["uchar", "ushort", "uint32"]),
    st.sampled_from(list(CODES)),
    st.booleans(),
    line_ends,
)
def test_any_layout_reads_back(mesh, encoding, float_type, length_type, index_type, faces_first, line_end):
    vertices, polygons = mesh
    elements = {
        "vertex": (
            [
                f"{float_type} z",
                "int16 flag",
                f"{float_type} x",
                f"{float_type} y",
                "uchar red",
                "uchar green",
                "uchar blue",
            ],
            [[z, -7, x, y, 1, 0, 1] for x, y, z in vertices],
        ),
        "face": (
            ["uchar flag", f"list {length_type} {index_type} vertex_indices", "list uchar float texcoord"],
            [[9, polygon, [0.5] * (i % 3)] for i, polygon in enumerate(polygons)],
        ),
        "edge": (["int a", "int b"], [[0, 1]]),
    }
    shape = read_bytes(
        "ply",
        encode_ply(encoding, dict(reversed(elements.items())) if faces_first else elements, (), line_end),
    )
    assert_is_mesh(shape, vertices, polygons)
    assert (shape.colours == [1, 0, 1]).all()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_strips_keep_one_winding(encoding):
    strips = [[[0, 1, 2, 3, -1, 3, 2, 1]], [[0, 1, 1, 2]]]
    shape = read_bytes("ply", encode_ply(encoding, {"vertex": (XYZ, SQUARE), "tristrips": (INDICES, strips)}))
    assert shape.faces.tolist() == [[0, 1, 2], [2, 1, 3], [3, 2, 1]]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_range_grid_gives_each_vertex_its_pixel(encoding):
    cells = [[[]], [[1]], [[0]], [[2]], [[]], [[3]]]
    extra_lines = ["obj_info num_cols 3", "obj_info num_rows 2"]
    shape = read_bytes(
        "ply", encode_ply(encoding, {"vertex": (XYZ, SQUARE), "range_grid": (INDICES, cells)}, extra_lines)
    )
    assert shape.pixels.tolist() == [[0, 2], [0, 1], [1, 0], [1, 2]]
    assert shape.image_size.tolist() == [2, 3]
    assert shape.viewpoint[2] > 100
    assert len(shape.faces) == 0


def test_normals_and_fractional_colours_are_kept():
    properties = XYZ + [f"float {name}" for name in ("nx", "ny", "nz", "red", "green", "blue")]
    shape = read_bytes(
        "ply", encode_ply("binary_big_endian", {"vertex": (properties, [[1, 2, 3, 0, 1, 0, 1, 0.2, 0]])})
    )
    assert shape.normals.tolist() == [[0, 1, 0]]
    assert shape.colours.tolist() == [[255, 51, 0]]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_errors_name_their_cause(encoding):
    def encode_square(face=(0, 1, 2), vertices=SQUARE):
        return encode_ply(encoding, {"vertex": (XYZ, vertices), "face": (INDICES, [[[1, 3, 2]], [face]])})

    assert_read_error("ply", encode_square([0, 1, 4]), "face 1 uses vertex 4.* 0 to 3")
    assert_read_error("ply", encode_square([0, -1, 2]), "face 1 uses vertex -1")
    assert_read_error("ply", encode_square(vertices=[[np.nan, 0, 0], *SQUARE]), "NaN")
    assert_read_error("ply", encode_square()[:-3], "truncated")
    assert_read_error("ply", encode_square()[:60], "truncated")
    assert_read_error("ply", encode_square().replace(b"vertex 4", b"vertex 4000000000000"), "truncated")
    assert_read_error("ply", encode_square().replace(b"face 2", b"face 1"), "more than its header declares")
    assert_read_error(
        "ply", encode_square().replace(b"float y", b"quaternion y"), "line 6: invalid header line"
    )


def test_a_value_on_the_wrong_line_is_not_shifted():
    data = encode_ply("ascii", {"vertex": (XYZ, SQUARE)}).replace(b"1 0 0\n0 1 0", b"1 0\n0 0 1 0")
    assert_read_error("ply", data, "line 10: the number of values")
