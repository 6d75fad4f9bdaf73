import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

from shape_engine import read
from shape_engine.errors import ShapeError
from shape_engine.io.formats.registry import FORMATS, Format, import_function
from shape_engine.io.loading import load_shape
from shape_engine.io.metadata import read_metadata
from shape_engine.io.size_estimate import estimate_vertex_count
from shape_engine.io.sources.discovery import find_sources
from shape_engine.ops.core.shape import Shape
from tests.io.test_sources import COLLECTION, write_files
from tests.support.shapes import make_tetrahedron

TETRAHEDRON = make_tetrahedron()


@pytest.fixture
def scan_directory(tmp_path, monkeypatch):
    """Register a new format, and return a directory with one shape in it and one other .scan file."""
    module = ModuleType("shape_engine.io.formats.scan")
    module.is_scan = lambda file: file.read(4) == b"SCAN"
    module.list_face_paths = lambda file: ["faces.idx"]
    module.read_scan = lambda source: Shape(
        np.frombuffer(source.data, offset=4).reshape(-1, 3),
        np.frombuffer(source.dependent_files["faces.idx"].read(), np.int32).reshape(-1, 3),
    )
    monkeypatch.setitem(sys.modules, module.__name__, module)
    scan_format = Format(
        "scan.read_scan",
        units="mm",
        dependent_files="scan.list_face_paths",
        content_test="scan.is_scan",
        requirement="start with SCAN",
        auxiliary_extensions=(".idx",),
        bytes_per_vertex=37,
    )
    monkeypatch.setitem(FORMATS, ".scan", scan_format)
    files = {
        "cat.SCAN": b"SCAN" + TETRAHEDRON.vertices.tobytes(),
        "faces.idx": TETRAHEDRON.faces.tobytes(),
        "log.scan": b"started",
    }
    return write_files(tmp_path / "data", files)


def test_a_registered_format_is_read(scan_directory):
    shape = read(scan_directory / "cat.SCAN")
    np.testing.assert_array_equal(shape.vertices, TETRAHEDRON.vertices)
    np.testing.assert_array_equal(shape.faces, TETRAHEDRON.faces)


def test_a_registered_format_is_discovered(scan_directory):
    for locations in ([scan_directory], list(scan_directory.iterdir())):
        (source,) = find_sources(locations)
        assert (source.name, source.units, list(source.dependent_files)) == ("cat", "mm", ["faces.idx"])
        assert estimate_vertex_count(source) == 4
    with pytest.raises(ShapeError, match=r"a \.scan file must start with SCAN"):
        find_sources([scan_directory / "log.scan"])


def test_the_units_of_a_registered_format_override_the_option(scan_directory):
    vertices = load_shape(scan_directory / "cat.SCAN", units="cm").surface.vertices
    np.testing.assert_allclose(np.ptp(vertices, axis=0), np.ptp(TETRAHEDRON.vertices, axis=0) / 1000, 1e-6)


def test_metadata_accepts_the_extension_of_a_registered_format(scan_directory):
    (path := scan_directory / "table.csv").write_text("name,class\ncat.scan,pet\n")
    assert read_metadata(path, ["cat"]) == {"cat": {"class": "pet"}}


@pytest.mark.parametrize("extension", FORMATS)
def test_every_registered_function_exists(extension):
    file_format = FORMATS[extension]
    for name in filter(None, (file_format.reader, file_format.dependent_files, file_format.content_test)):
        assert callable(import_function(name))
    assert bool(file_format.content_test) == bool(file_format.requirement)


def test_discovery_imports_only_the_readers_that_it_needs(tmp_path):
    script = (
        "import sys; from shape_engine.io.sources.discovery import find_sources; "
        "find_sources(sys.argv[1:]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, write_files(tmp_path, COLLECTION)]
    modules = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    readers = {file_format.reader.split(".")[0] for file_format in FORMATS.values()}
    imported_readers = {name for name in readers if f"shape_engine.io.formats.{name}" in modules}
    assert imported_readers == {"depth_images", "point_lists", "tosca"}
    assert not modules & {"PIL", "numba", "h5py"}
