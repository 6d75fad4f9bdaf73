import csv
import subprocess
import sys

import numpy as np
import pytest
import trimesh

from shape_engine import read
from shape_engine.errors import ShapeError, UsageError
from shape_engine.io.formats.registry import FORMATS
from shape_engine.io.limits import MAX_FILE_BYTES
from tests.io.formats import test_depth_images, test_numpy_files, test_pcd, test_tosca, test_vtk
from tests.support.reader_cases import CAMERA, assert_read_error, read_bytes
from tests.support.shapes import SHARED_DATA, make_tetrahedron, needs_shared_data, write_off


def iter_samples():
    shape = make_tetrahedron()
    mesh = trimesh.Trimesh(shape.vertices, shape.faces)
    for extension in ("ply", "off", "obj", "stl", "glb"):
        yield extension, mesh.export(file_type=extension)
    yield "ply", mesh.export(file_type="ply", encoding="ascii")
    yield "stl", mesh.export(file_type="stl_ascii")
    yield from (("pcd", test_pcd.encode_pcd(encoding, shape.vertices, 2)) for encoding in test_pcd.ENCODINGS)
    yield "csv", "x,y,z,note\n1.5,2,3,a\n4,5,6e1,b\n"
    yield "pts", "2\n1.5 2 3 -9 1 2 3\n4 5 6 -9 1 2 3\n"
    yield "npy", test_numpy_files.encode_npy(shape.vertices)
    yield "npz", test_numpy_files.encode_npz(v=shape.vertices, f=shape.faces)
    yield "png", test_depth_images.encode_png(test_depth_images.DEPTHS)
    yield "mat", test_tosca.encode_mat({"surface": test_tosca.SURFACE})
    yield "vtp", test_vtk.XML
    yield "vtk", test_vtk.LEGACY + "POLYGONS 2 8\n3 0 1 2\n3 2 1 3\n"


def corrupt_bytes(data, rng):
    data = bytearray(data.encode() if isinstance(data, str) else data)
    for _ in range(rng.integers(1, 4)):
        offset = rng.integers(len(data) + 1)
        pieces = [b"", b"\n", b" ", b"-", b"9", b"0", b",", b'"', b"#", b"e99", b"99999999999", rng.bytes(1)]
        piece = pieces[rng.integers(len(pieces))]
        data[offset : offset + rng.choice([0, len(piece), len(piece), 5, len(data)])] = piece
    return bytes(data)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("extension", "data"), list(iter_samples()), ids=lambda value: value if len(value) < 5 else ""
)
def test_corrupt_files_give_a_shape_or_a_shape_error(extension, data):
    rng, error_count = np.random.default_rng(0), 0
    assert len(read_bytes(extension, data, intrinsics=CAMERA).vertices)
    for _ in range(200):
        try:
            read_bytes(extension, corrupt_bytes(data, rng), intrinsics=CAMERA)
        except ShapeError as error:
            error_count += 1
            assert str(error).startswith(f"shape.{extension}: ")
    assert error_count > 20


@pytest.mark.parametrize("extension", FORMATS)
def test_empty_files_and_lfs_pointers_are_reported(extension):
    assert_read_error(extension[1:], "", "the file is empty")
    assert_read_error(
        extension[1:], "version https://git-lfs.github.com/spec/v1\nsize 5\n", "Git LFS pointer"
    )


def test_paths(tmp_path):
    assert len(read(write_off(tmp_path / "a [1].OFF", make_tetrahedron())).faces) == 4
    with pytest.raises(ShapeError, match=r"b\.off: No such file"):
        read(tmp_path / "b.off")
    with pytest.raises(ShapeError, match="not a file"):
        read(tmp_path)
    with pytest.raises(ShapeError, match=r"\.fbx files are not supported"):
        read(write_off(tmp_path / "a.fbx", make_tetrahedron()))
    with pytest.raises(UsageError, match="only s3:// URLs"):
        read("https://127.0.0.1/a.off")


@pytest.mark.parametrize("extension", ["ply", "off"])
def test_an_oversized_file_is_rejected_before_reading(tmp_path, extension):
    with (tmp_path / f"huge.{extension}").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ShapeError, match="exceeds the limit of 4 GiB"):
        read(file.name)


def test_reading_does_not_import_heavy_libraries(tmp_path):
    script = "import sys, shape_engine; shape_engine.read(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, write_off(tmp_path / "a.off", make_tetrahedron())]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert not imported & {"vtkmodules", "trimesh", "torch", "boto3", "PIL", "h5py", "zarr", "dask"}


@needs_shared_data
def test_public_files_keep_their_vertices_in_order():
    with (SHARED_DATA / "expected.tsv").open() as table:
        expected = list(csv.DictReader(table, delimiter="\t"))
    for row in expected:
        path = SHARED_DATA / row["file"]
        shape = read(path)
        assert (len(shape.vertices), len(shape.faces)) == (int(row["vertices"]), int(row["triangles"])), path
        if (reference := read_reference_vertices(path, len(shape.vertices))) is not None:
            np.testing.assert_array_equal(shape.vertices, reference, err_msg=str(path))


def read_reference_vertices(path, count):
    """Parse a text file's vertices naively, or binary PLY with trimesh, or else return None."""
    data = path.read_bytes()
    if path.suffix == ".ply" and b"format binary" in data[:99]:
        data = data.replace(b"texcoord", b"anything").replace(b"TextureFile", b"a")
        return trimesh.load(trimesh.util.wrap_as_stream(data), "ply", process=False).vertices
    if b"\0" in data:
        return None
    lines = [line.partition(b"#")[0].split() for line in data.splitlines()]
    if marked := [line[1:4] for line in lines if line[:1] in ([b"v"], [b"p"], [b"vertex"])]:
        points = np.array(marked, float)
        return list(dict.fromkeys(map(tuple, points))) if path.suffix == ".stl" else points
    numeric = [line[:3] for line in lines if len(line) >= 3 and line[0][:1] in b"-.0123456789"]
    has_counts_line = path.suffix == ".off" and not data[3:4].isdigit()
    return np.array(numeric[has_counts_line:][:count], float)
