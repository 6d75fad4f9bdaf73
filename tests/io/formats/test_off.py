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

TRIANGLE = "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"


@deterministic
@given(
    mesh_strategy(),
    st.sampled_from(["OFF", "COFF", "NOFF", "CNOFF", "STCNOFF"]),
    st.sampled_from(["", " ", "\n", " # a comment\n\n"]),
    st.sampled_from(["", " 255 0 0", " 0.5 0.5 0.5 1 # grey"]),
    st.sampled_from([" ", "\n"]),
    line_ends,
)
def test_any_text_layout_reads_back(mesh, keyword, gap, face_colour, between_corners, line_end):
    vertices, polygons = mesh
    extras = " 0 1 0" * ("N" in keyword) + " 9 8 7 255" * ("C" in keyword) + " 0.5 0.5" * ("ST" in keyword)
    lines = [f"\ufeff# made by a test\n{keyword}{gap}{len(vertices)} {len(polygons)} 0"]
    lines += [format_values(vertex) + extras for vertex in vertices]
    lines += [between_corners.join(map(str, [len(face), *face])) + face_colour for face in polygons]
    shape = read_bytes("off", line_end.join(lines))
    assert_is_mesh(shape, vertices, polygons)
    assert (shape.colours == [9, 8, 7]).all() if "C" in keyword else shape.colours is None
    assert (shape.normals == [0, 1, 0]).all() if "N" in keyword else shape.normals is None


@deterministic
@given(mesh_strategy(), st.sampled_from("<>"), st.booleans())
def test_binary_reads_back(mesh, order, with_colour_counts):
    vertices, polygons = mesh
    faces = [number for face in polygons for number in [len(face), *face] + [0] * with_colour_counts]
    runs = [([len(vertices), len(polygons), 0], "i4"), (vertices, "f4"), (faces, "i4")]
    data = b"OFF BINARY\n" + b"".join(np.array(values, order + dtype).tobytes() for values, dtype in runs)
    assert_is_mesh(read_bytes("off", data), vertices, polygons)
    assert_read_error("off", data[:-2], "truncated")


@pytest.mark.parametrize(
    "text", [TRIANGLE.replace("\n", " "), TRIANGLE[4:], TRIANGLE.replace("3 1 0", "3 1"), TRIANGLE.lower()]
)
def test_nonstandard_layouts(text):
    assert_is_mesh(read_bytes("off", text), [[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]])


def test_large_coordinates_and_degenerate_faces_are_preserved():
    shape = read_bytes("off", "OFF\n3 1 0\n5000000.001 0 0\n5000000.002 0 0\n5000000.003 0 0\n3 0 0 1\n")
    assert shape.vertices[:, 0].tolist() == [5000000.001, 5000000.002, 5000000.003]
    assert shape.faces.tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3 0 1 2", "3 0 1 3", "face 0 uses vertex 3"),
        ("3 0 1 2", "3 0 1 1.5", "uses vertex 1.5"),
        ("3 0 1 2\n", "3 0 1", "line 6: there are too few values"),
        ("3 0 1 2\n", "", "truncated"),
        ("3 0 1 2\n", "3 0 1 2\n3 2 1 0\n", "line 7: the file has more"),
        ("1 0 0\n", "1 nan 0\n", "line 4: .*NaN"),
        ("1 0 0\n", "1,5 0 0\n", "line 4: .*not a plain number"),
        ("1 0 0\n", "1 0\n", "line 4: there are too few values"),
        ("1 0 0\n", "", "truncated"),
        ("3 1 0", "3000000000000 1 0", "truncated"),
        ("3 1 0", "3 1000000000000 0", "truncated"),
        ("3 1 0", "three 1 0", "numbers of vertices and faces"),
        ("OFF", "4OFF", "three-dimensional"),
    ],
)
def test_errors_name_their_cause(old, new, message):
    assert_read_error("off", TRIANGLE.replace(old, new), message)
