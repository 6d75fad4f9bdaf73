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

POINTS = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"


@deterministic
@given(mesh_strategy(), st.sampled_from(["{}", "{}/2", "{}//1", "{}/1/-1", "{}//"]), st.booleans(), line_ends)
def test_any_layout_reads_back(mesh, corner, use_negative_indices, line_end):
    vertices, polygons = mesh
    lines = ["\ufeffmtllib C:\\models\\", *(f"  v\t{format_values(vertex)}" for vertex in vertices)]
    lines += ["vt 0 0", "vt 1 1", "vn 0 0 1", "vp 0.5", "l 1 2"]
    for face in polygons:
        indices = np.array(face) + (-len(vertices) if use_negative_indices else 1)
        lines += ["g v 1 2", "usemtl f", f"f {' '.join(map(corner.format, indices))} # face"]
    assert_is_mesh(read_bytes("obj", line_end.join(lines)), vertices, polygons)


def test_negative_indices_count_back_from_their_own_line():
    assert read_bytes("obj", (POINTS + "f -3 -2 -1\n") * 2).faces.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_backslash_continues_a_line():
    assert read_bytes("obj", POINTS + "f 1 \\\r\n 2 \\\n 3\n").faces.tolist() == [[0, 1, 2]]


def test_colours_and_normals_are_assigned_to_vertices():
    points = "v 0 0 0 1 0 0\nv 1 0 0 0 1 0\nv 0 1 0 0 0 0.2\n"
    shape = read_bytes("obj", points + "vn 1 0 0\nvn 0 1 0\nvn 0 0 1\nf 1//3 2//1 3//2\n")
    assert shape.colours.tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 51]]
    assert shape.normals.tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("f 1 2 4", "line 4: a face must use vertices from 1 to 3"),
        ("f 0 1 2", "line 4: a face must use"),
        ("f -4 1 2", "line 4: a face must use"),
        ("f 1 2 x", "line 4: a face must use"),
        ("f 1 2", "line 4: the file is truncated"),
        ("v 1 2", "line 4: there are too few values"),
        ("v 1 2 NaN", "line 4: .*NaN"),
    ],
)
def test_errors_name_their_cause(last_line, message):
    assert_read_error("obj", POINTS + last_line, message)
