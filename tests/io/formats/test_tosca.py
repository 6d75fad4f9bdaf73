import io
import struct
import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from tests.support.reader_cases import (
    assert_is_mesh,
    assert_read_error,
    deterministic,
    format_values,
    line_ends,
    mesh_strategy,
    read_bytes,
)

CORNERS = np.eye(3) * [1, 2, 3]
SURFACE = {"X": CORNERS[:, :1], "Y": CORNERS[:, 1:2], "Z": CORNERS[:, 2:], "TRIV": np.array([[1.0, 3, 2]])}


def encode_mat(variables, **options):
    savemat(stream := io.BytesIO(), variables, **options)
    return stream.getvalue()


@deterministic
@given(mesh_strategy(max_corners=3).filter(lambda mesh: mesh[1]), line_ends, st.booleans())
def test_both_forms_read_back(mesh, line_end, compressed):
    vertices, faces = mesh[0], np.array(mesh[1]) + 1
    tri = line_end.join(map(format_values, faces * 1.0)).encode()
    assert_is_mesh(read_bytes("vert", line_end.join(map(format_values, vertices)), {"shape.tri": tri}), *mesh)
    surface = dict(zip("XYZ", vertices.T, strict=True), TRIV=faces)
    assert_is_mesh(read_bytes("mat", encode_mat({"surface": surface}, do_compression=compressed)), *mesh)


@pytest.mark.parametrize(
    "variables", [SURFACE, {"N": {"VERT": CORNERS, "TRIV": SURFACE["TRIV"], "name": "cat"}}]
)
def test_other_layouts(variables):
    assert_is_mesh(read_bytes("mat", encode_mat(variables)), CORNERS, [[0, 2, 1]])


def test_version_7_3_is_read_but_not_from_other_files(tmp_path):
    def encode_hdf5(**options):
        with h5py.File(tmp_path / "shape.mat", "w", userblock_size=512) as file:
            for name, values in SURFACE.items():
                file.create_dataset(f"surface/{name}", data=values.T, **options)
        return b"MATLAB 7.3" + (tmp_path / "shape.mat").read_bytes()[10:]

    assert_is_mesh(read_bytes("mat", encode_hdf5()), CORNERS, [[0, 2, 1]])
    assert_read_error("mat", encode_hdf5(external=str(tmp_path / "other")), "stored in another file")


def test_errors_name_their_cause():
    vert = "0 0 0\n1 0 0\n0 1 0\n"
    assert_read_error("vert", vert, "no .tri file")
    assert_read_error(
        "vert", vert, "shape.tri: face 1 uses vertex 0; .* from 1 to 3", dependents={"shape.tri": b"0 1 2"}
    )
    assert_read_error("mat", encode_mat({"surface": SURFACE | {"TRIV": [[0, 1, 2]]}}), "uses vertex 0")
    assert_read_error("mat", encode_mat({"distances": np.eye(3)}), "there is none")
    assert_read_error("mat", encode_mat({"M": SURFACE, "N": SURFACE}), "there are several: M, N")
    assert_read_error("mat", encode_mat({"surface": SURFACE})[:-8], "truncated")
    bomb = zlib.compress(struct.pack("<II", 14, 2**31))
    assert_read_error("mat", encode_mat({}) + struct.pack("<II", 15, len(bomb)) + bomb, "exceeds the limit")
