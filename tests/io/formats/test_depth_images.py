import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shape_engine.errors import ShapeError
from shape_engine.io.intrinsics import to_camera_matrix
from tests.support.reader_cases import CAMERA, assert_read_error, read_bytes

DEPTHS = np.array([[0, 1500, 65535], [65534, 0, 1]], np.uint16)


def encode_png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def test_points_project_back_to_their_pixels():
    camera = CAMERA + np.array([[0, 7, 0], [0, 0, 0], [0, 0, 0]])
    shape = read_bytes("png", encode_png(DEPTHS), intrinsics=camera)
    assert shape.vertices[:, 2].tolist() == [1.5, 65.534, 0.001]
    assert shape.pixels.tolist() == [[0, 1], [1, 0], [1, 2]]
    projected = shape.vertices @ camera.T
    np.testing.assert_allclose(projected[:, 1::-1] / projected[:, 2:], shape.pixels, atol=1e-12)
    assert (shape.image_size.tolist(), shape.viewpoint.tolist()) == ([2, 3], [0, 0, 0])


def test_errors_name_their_cause():
    def resize_header(side):
        header = b"IHDR" + struct.pack(">II", side, side) + encode_png(DEPTHS)[24:29]
        return (
            encode_png(DEPTHS)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encode_png(DEPTHS)[33:]
        )

    assert_read_error("png", encode_png(DEPTHS), "requires `intrinsics`")
    assert_read_error("png", encode_png(DEPTHS.astype(np.uint8)), "16-bit", intrinsics=CAMERA)
    assert_read_error("png", encode_png(DEPTHS * 0), "no pixel", intrinsics=CAMERA)
    assert_read_error("png", encode_png(DEPTHS)[:-20], "truncated", intrinsics=CAMERA)
    assert_read_error("png", resize_header(5000), "too short", intrinsics=CAMERA)
    assert_read_error("png", resize_header(100_000), "exceeds the limit", intrinsics=CAMERA)


@pytest.mark.parametrize(
    "text",
    [
        "500 0 3\n0 400 2\n0 0 1\n",
        "\ufeff# camera\r\n5.0e+02,0,3\r\n\r\n0,400,2\r\n0,0,1",
        "500,0;0;3,0\n0;400;2\n0;0;1\n",
        "[[500.   0.   3.]\n [  0. 400.   2.]\n [  0.   0.   1.]]",
        "[[500, 0, 3], [0, 400, 2], [0, 0, 1]]",
        "500 0 3 0\n0 400 2 0\n0 0 1 0\n0 0 0 1\n",
        "500 0 0\n0 400 0\n3 2 1\n",
    ],
)
def test_intrinsics_text_variants(tmp_path, text):
    (tmp_path / "K.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(to_camera_matrix(tmp_path / "K.txt"), CAMERA)


@pytest.mark.parametrize("text", ["500 400 3 2", "0 0 3\n0 400 2\n0 0 1", "1 2 3\n4 5 6\n7 8 9"])
def test_other_matrices_are_rejected(tmp_path, text):
    (tmp_path / "K.txt").write_text(text)
    with pytest.raises(ShapeError, match=r"K\.txt: `intrinsics` must be the 3 x 3 matrix"):
        to_camera_matrix(tmp_path / "K.txt")
