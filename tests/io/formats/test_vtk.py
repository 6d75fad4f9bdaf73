import numpy as np
import pytest
import pyvista
from hypothesis import given
from hypothesis import strategies as st
from vtkmodules.vtkIOLegacy import vtkPolyDataWriter
from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

from shape_engine import read
from tests.support.reader_cases import (
    assert_is_mesh,
    assert_read_error,
    deterministic,
    mesh_strategy,
    read_bytes,
)

VERTICES = np.array([[0, 0, 0], [1, 0, 0], [9, 9, 9], [1, 1, 0], [0, 1, 0], [0, 0, 0]]) + 5e6
POLYGONS = [[0, 1, 3, 4], [5, 3, 1]]
LEGACY = "# vtk DataFile Version 3.0\nold\nASCII\nDATASET POLYDATA\nPOINTS 4 float\n0 0 0 1 0 0 0 1 0 1 1 0\n"
XML = """<VTKFile type="PolyData"><PolyData><Piece NumberOfPoints="3" NumberOfPolys="1">
<Points><DataArray type="Float32" format="ascii">0 0 0 1 0 0 0 1 0</DataArray></Points><Polys>
<DataArray type="Int32" Name="connectivity" format="binary">DAAAAA==AAAAAAEAAAACAAAA</DataArray>
<DataArray type="Int32" Name="offsets" format="ascii">3</DataArray></Polys></Piece></PolyData></VTKFile>"""


@pytest.fixture
def encode_mesh(tmp_path):
    def save(mesh, extension, binary):
        mesh.save(tmp_path / f"mesh.{extension}", binary=binary)
        return (tmp_path / f"mesh.{extension}").read_bytes()

    return save


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(("extension", "as_grid"), [("vtk", False), ("vtk", True), ("vtp", False)])
def test_points_faces_colours_and_normals_are_kept(encode_mesh, extension, as_grid, binary):
    mesh = pyvista.PolyData.from_irregular_faces(VERTICES, POLYGONS)
    mesh.point_data["RGB"] = np.full((6, 3), [1, 20, 255], np.uint8)
    mesh.point_data["Normals"] = np.full((6, 3), [0, 0, 1.0])
    data = encode_mesh(mesh.cast_to_unstructured_grid() if as_grid else mesh, extension, binary)
    shape = read_bytes(extension, data)
    assert_is_mesh(shape, VERTICES, POLYGONS)
    assert (shape.colours == [1, 20, 255]).all()
    assert (shape.normals == [0, 0, 1]).all()
    assert_read_error(
        extension, data[: data.index(b"CONNECTIVITY" if extension == "vtk" else b"<Polys") + 30], "truncated"
    )


@pytest.mark.parametrize("compressor", ["None", "ZLib", "LZ4", "LZMA"])
@pytest.mark.parametrize(
    "settings",
    [
        {"data_mode": 1, "byte_order": 0},
        {"data_mode": 2, "encode_appended_data": False, "header_type": 64},
        {"data_mode": 2, "encode_appended_data": True, "block_size": 16},
    ],
)
def test_every_encoding_of_vtp(tmp_path, settings, compressor):
    writer = vtkXMLPolyDataWriter(file_name=str(tmp_path / "mesh.vtp"), **settings)
    getattr(writer, f"SetCompressorTypeTo{compressor}")()
    writer.SetInputData(pyvista.PolyData(VERTICES, [4, *POLYGONS[0]], strips=[3, *POLYGONS[1]]))
    writer.Write()
    assert_is_mesh(read(tmp_path / "mesh.vtp"), VERTICES, POLYGONS)


@deterministic
@given(mesh_strategy(), st.booleans(), st.sampled_from([42, 51]))
def test_files_written_by_vtk_read_back(tmp_path, mesh, binary, version):
    vertices, polygons = mesh
    polydata = pyvista.PolyData(
        vertices, [number for face in polygons for number in (len(face), *face)] or None
    )
    polydata.field_data["note"] = ["POINTS of view"]
    polydata.cell_data["RGB"] = np.ones((polydata.n_cells, 3), np.uint8)
    writer = vtkPolyDataWriter(
        file_name=str(tmp_path / "mesh.vtk"), file_version=version, file_type=1 + binary
    )
    writer.SetInputData(polydata)
    writer.Write()
    polydata.save(tmp_path / "mesh.vtp", binary=binary)
    for shape in (read(tmp_path / "mesh.vtk"), read(tmp_path / "mesh.vtp")):
        # VTK rounds coordinates in text files.
        np.testing.assert_allclose(shape.vertices, vertices, rtol=1e-10)
        assert_is_mesh(shape, shape.vertices, polygons)
        assert shape.colours is None


def test_strips_in_the_old_layout():
    assert read_bytes("vtk", LEGACY + "TRIANGLE_STRIPS 1 5\n4 0 1 2 3\n").faces.tolist() == [
        [0, 1, 2],
        [2, 1, 3],
    ]


def test_errors_name_their_cause(encode_mesh):
    assert_read_error("vtk", LEGACY + "POLYGONS 1 4\n3 0 1 4\n", "uses vertex 4")
    assert_read_error("vtk", LEGACY + "POLYGONS 2 8\n3 0 1 2\n3 0", "truncated")
    assert_read_error("vtk", LEGACY + "POLYGONS 1 4\n900000000 0 1 2\n", "length of a list")
    assert_read_error("vtk", LEGACY[:-6], "truncated")
    assert_read_error("vtk", LEGACY.replace("POINTS 4", "POINTS 4000000000"), "truncated")
    vtp = encode_mesh(pyvista.PolyData(VERTICES), "vtp", True)
    assert_read_error(
        "vtp", vtp.replace(b'NumberOfPoints="6"', b'NumberOfPoints="6000000000"'), "expected 18,000,000,000"
    )
    assert_read_error("vtp", vtp.replace(b'NumberOfPoints="6"', b'NumberOfPoints="7"'), "corrupt")
    tetrahedron = pyvista.UnstructuredGrid({pyvista.CellType.TETRA: np.array([[0, 1, 2, 3]])}, VERTICES)
    assert_read_error("vtk", encode_mesh(tetrahedron, "vtk", True), "extract its surface")
