import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.reader_cases import (
    CAMERA,
    assert_is_mesh,
    assert_read_error,
    deterministic,
    mesh_strategy,
    read_bytes,
)


def encode_npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def encode_npz(**arrays):
    np.savez_compressed(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


@deterministic
@given(
    mesh_strategy(max_corners=3),
    st.sampled_from(["<f4", ">f8"]),
    st.sampled_from("CF"),
    st.sampled_from("Bid"),
)
def test_any_layout_reads_back(mesh, float_type, order, index_type):
    vertices = mesh[0].astype(float_type, order=order)
    assert_is_mesh(read_bytes("npy", encode_npy(vertices)), mesh[0], [])
    assert_is_mesh(
        read_bytes("npz", encode_npz(V=vertices, faces=np.array(mesh[1], index_type, order=order))), *mesh
    )


def test_colours_and_normals_are_kept():
    points, normals = np.random.default_rng(0).normal(size=(5, 3)), np.full((5, 3), [0, 0, 1.0])
    np.testing.assert_array_equal(
        read_bytes("npy", encode_npy(np.hstack([points, normals]))).normals, normals
    )
    shape = read_bytes("npz", encode_npz(points=points, normals=normals, colors=np.full((5, 4), 0.2)))
    np.testing.assert_array_equal(shape.normals, normals)
    assert (shape.colours == 51).all()


def test_float_depths_need_a_camera_and_keep_their_units():
    depths = np.full((14, 20), np.nan)
    depths[0, :3], depths[2, 8] = [0, np.inf, -1], 2.0
    for shape in (
        read_bytes("npy", encode_npy(depths), intrinsics=CAMERA),
        read_bytes("npz", encode_npz(depth=depths, K=CAMERA)),
    ):
        assert (shape.vertices.tolist(), shape.pixels.tolist()) == ([[0.02, 0, 2]], [[2, 8]])
    assert_read_error("npy", encode_npy(depths), "requires `intrinsics`")


@pytest.mark.parametrize("in_perspective", [True, False])
def test_the_viewpoint_of_a_point_image_is_estimated(in_perspective):
    rows, columns = np.mgrid[-4:4, -5:5] / 10
    z = 2 + 0.3 * np.sin(5 * columns) + rows
    points = np.dstack([columns * z, rows * z, z] if in_perspective else [columns, -rows, z])
    points[0, 1] = np.nan
    shape = read_bytes("npy", encode_npy(points))
    np.testing.assert_array_equal(shape.vertices, points[tuple(shape.pixels.T)])
    assert (len(shape.vertices), shape.image_size.tolist()) == (79, [8, 10])
    assert not shape.viewpoint.any() if in_perspective else shape.viewpoint[2] > 100


def test_errors_name_their_cause():
    data = encode_npy(np.ones((4, 3)))
    assert_read_error("npy", data[:-1], "truncated")
    assert_read_error("npy", data.replace(b"(4, 3), }" + b" " * 12, b"(4000000000000, 3), }"), "truncated")
    assert_read_error("npy", encode_npy(np.array([{}])), "never loaded")
    assert_read_error("npy", encode_npy(np.ones(5)), "expected points")
    assert_read_error("npz", encode_npz(a=[1], b=[2]), "has: a, b")
    assert_read_error("npz", encode_npz(v=np.ones((3, 3)), f=[[1, 2, 3]]), "uses vertex 3")
    assert_read_error("npz", encode_npz(v=np.ones((3, 3)))[:-9], "corrupt or truncated")
