import base64
import json
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from shape_engine import read
from shape_engine.errors import ShapeError
from tests.support.reader_cases import (
    assert_is_mesh,
    assert_read_error,
    deterministic,
    mesh_strategy,
    read_bytes,
)
from tests.support.shapes import make_sphere

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0.0]])


def make_document(vertices=SQUARE, indices=(0, 1, 2), component=5125, padding=0, mode=4):
    positions = np.pad(vertices, [(0, 0), (0, padding)]).astype("<f4").tobytes()
    corners = np.array(indices, {5121: "u1", 5123: "<u2", 5125: "<u4"}[component])
    binary = positions + corners.tobytes()
    return {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1, "mode": mode}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": len(vertices), "type": "VEC3"},
            {"bufferView": 1, "componentType": component, "count": corners.size, "type": "SCALAR"},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": len(positions), "byteStride": 12 + 4 * padding},
            {"buffer": 0, "byteOffset": len(positions), "byteLength": corners.nbytes},
        ],
        "buffers": [{"uri": "data:;base64," + base64.b64encode(binary).decode()}],
    }


def pop_buffer(gltf):
    return base64.b64decode(gltf["buffers"][0].pop("uri").partition(",")[2])


@deterministic
@given(
    mesh_strategy(max_corners=3).filter(lambda mesh: mesh[1]),
    st.sampled_from([5121, 5123, 5125]),
    st.integers(0, 3),
)
def test_any_layout_reads_back(mesh, component, padding):
    gltf = make_document(*mesh, component, padding)
    assert_is_mesh(read_bytes("gltf", json.dumps(gltf)), *mesh)
    binary, text = pop_buffer(gltf), json.dumps(gltf).encode()
    chunks = (
        struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    )
    glb = struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
    assert_is_mesh(read_bytes("glb", glb), *mesh)
    assert_read_error("glb", glb[:-1], "truncated")


def test_nodes_transform_each_mesh_instance():
    gltf, rotation = make_document(), Rotation.random(rng=0)
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[2, 3] = 5
    root = {
        "rotation": rotation.as_quat().tolist(),
        "scale": [1, 2, 3],
        "translation": [7, 8, 9],
        "children": [1, 2],
    }
    gltf["nodes"] = [root, {"mesh": 0}, {"mesh": 0, "matrix": mirror.T.ravel().tolist()}]
    shape = read_bytes("gltf", json.dumps(gltf))
    local = np.vstack([SQUARE, SQUARE * [-1, 1, 1] + [0, 0, 5]])
    np.testing.assert_allclose(shape.vertices, rotation.apply(local * [1, 2, 3]) + np.array([7, 8, 9]))
    assert shape.faces.tolist() == [[0, 1, 2], [6, 5, 4]]


def test_primitives_that_share_positions_share_vertices():
    gltf = make_document()
    gltf["meshes"][0]["primitives"] *= 2
    assert_is_mesh(read_bytes("gltf", json.dumps(gltf)), SQUARE, [[0, 1, 2]] * 2)


@pytest.mark.parametrize(
    ("mode", "faces"), [(0, []), (5, [[0, 1, 2], [2, 1, 3]]), (6, [[0, 1, 2], [0, 2, 3]])]
)
def test_points_strips_and_fans(mode, faces):
    assert_is_mesh(read_bytes("gltf", json.dumps(make_document(indices=range(4), mode=mode))), SQUARE, faces)


def test_a_sparse_accessor_replaces_rows():
    gltf = make_document(indices=(2, 1, 0))
    rows = {"bufferView": 1, "componentType": 5125}
    gltf["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": rows,
        "values": {"bufferView": 0, "byteOffset": 36},
    }
    np.testing.assert_array_equal(read_bytes("gltf", json.dumps(gltf)).vertices, SQUARE[[0, 1, 3, 3]])


def test_colours_and_normals_are_kept():
    sphere = make_sphere(1)
    colours = np.random.default_rng(0).integers(0, 256, (len(sphere.vertices), 3), np.uint8)
    mesh = trimesh.Trimesh(
        sphere.vertices, sphere.faces, vertex_colors=colours, vertex_normals=sphere.vertices
    )
    shape = read_bytes("glb", mesh.export(file_type="glb", include_normals=True))
    np.testing.assert_array_equal(shape.colours, colours)
    np.testing.assert_allclose(shape.normals, sphere.vertices, atol=1e-6)


def test_buffers_outside_the_directory_are_rejected(tmp_path):
    gltf, path = make_document(), tmp_path / "model" / "shape.gltf"
    (tmp_path / "model" / "parts").mkdir(parents=True)
    binary, outside = pop_buffer(gltf), tmp_path / "outside.bin"
    for target in (outside, tmp_path / "model" / "parts" / "a b.bin"):
        target.write_bytes(binary)

    def read_with(uri):
        path.write_text(json.dumps(gltf | {"buffers": [{"uri": uri}]}))
        return read(path)

    assert_is_mesh(read_with("./parts/a%20b.bin"), SQUARE, [[0, 1, 2]])
    for uri in (
        "../outside.bin",
        "parts/%2e%2e/../outside.bin",
        "..\\outside.bin",
        str(outside),
        outside.as_uri(),
    ):
        with pytest.raises(ShapeError, match="outside its directory"):
            read_with(uri)
    with pytest.raises(ShapeError, match="is missing from its directory"):
        read_with("missing.bin")


def test_errors_name_their_cause():
    assert_read_error("gltf", json.dumps(make_document(indices=(0, 1, 4))), "uses vertex 4")
    assert_read_error(
        "gltf", json.dumps(make_document() | {"nodes": [{"children": [0]}]}), "must form a tree"
    )
    assert_read_error(
        "gltf", json.dumps(make_document() | {"extensionsRequired": ["KHR_draco_mesh_compression"]}), "draco"
    )
    gltf = make_document()
    gltf["accessors"][0]["count"] = 10**12
    assert_read_error("gltf", json.dumps(gltf), "truncated")
    del gltf["accessors"][0]["bufferView"]
    assert_read_error("gltf", json.dumps(gltf), "exceeds the limit")
