import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reader_cases import (
    assert_read_error,
    deterministic,
    format_values,
    line_ends,
    mesh_strategy,
    read_bytes,
)

TRIANGLES = np.array([[[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[1, 0, 0], [1, 1, 0], [-0.0, 1, 0]]])


def encode_binary(corners):
    facets = (bytes(12) + facet.astype("<f4").tobytes() + bytes(2) for facet in corners)
    return (
        b"solid, as some binary files begin".ljust(80) + len(corners).to_bytes(4, "little") + b"".join(facets)
    )


def encode_text(corners, line_end="\n"):
    lines = ["solid vertex"]
    for facet in corners:
        points = [f"  vertex {format_values(point)}" for point in facet]
        lines += ["facet normal 0 0 0", "outer loop", *points, "endloop", "endfacet"]
    return line_end.join([*lines, "endsolid"])


@deterministic
@given(
    mesh_strategy(max_corners=3).filter(lambda mesh: mesh[1]),
    line_ends,
    st.sampled_from([str.upper, str.lower]),
)
def test_corners_are_welded_in_order_of_first_use(mesh, line_end, case):
    corners = mesh[0][mesh[1]]
    for data in (encode_binary(corners), case(encode_text(corners, line_end))):
        shape = read_bytes("stl", data)
        np.testing.assert_array_equal(shape.vertices, list(dict.fromkeys(map(tuple, corners.reshape(-1, 3)))))
        np.testing.assert_array_equal(shape.vertices[shape.faces], corners)


def test_negative_zero_is_welded_to_zero():
    assert read_bytes("stl", encode_binary(TRIANGLES)).faces.tolist() == [[0, 1, 2], [1, 3, 2]]


def test_distinct_corners_are_not_welded():
    assert (
        len(read_bytes("stl", encode_binary(np.random.default_rng(0).normal(size=(500, 3, 3)))).vertices)
        == 1500
    )


def test_errors_name_their_cause():
    data = encode_binary(TRIANGLES)
    assert_read_error("stl", data[:-1], "truncated")
    assert_read_error("stl", data[:80] + b"\xff\xff\xff\x7f" + data[84:], "truncated")
    assert_read_error("stl", data + data[84:], "100 bytes more")
    assert_read_error("stl", encode_binary(TRIANGLES * np.nan), "NaN")
    assert_read_error("stl", encode_text(TRIANGLES)[:-9], "truncated")
    assert_read_error("stl", encode_text(TRIANGLES[:, :2]), "line 4: this facet has fewer than 3")
