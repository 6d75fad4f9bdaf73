"""Discovery under Windows path rules, on a listing in memory."""

import ntpath

import pytest

from shape_engine.io.sources import discovery
from shape_engine.io.sources.file_systems import FileSystem
from shape_engine.io.sources.files import InlineFile


class WindowsFileSystem(FileSystem):
    path_module = ntpath

    def __init__(self, paths):
        super().__init__()
        self.paths = paths

    def get_file(self, path):
        return InlineFile.from_bytes(path, b"")

    def list_names(self, directory):
        # As on Windows, "C:" is the drive's working directory, and not its root "C:/".
        return [ntpath.basename(path) for path in self.paths if ntpath.dirname(path) == directory]

    def walk(self, directory):
        return (path for path in self.paths if path.startswith(directory))


@pytest.mark.parametrize("root", ["C:/", "//server/share/", "//?/C:/"])
def test_dependent_and_label_files_are_found_in_a_root(monkeypatch, root):
    file_system = WindowsFileSystem([root + name for name in ("cat.vert", "cat.tri", "corres/cat.vts")])
    monkeypatch.setattr(discovery, "parse_location", lambda location, _: (file_system, location))
    (source,) = discovery.find_sources([root])
    assert source.name == "cat"
    assert source.dependent_files["cat.tri"].display_path == f"{root}cat.tri"
    assert source.label_files["vts"].display_path == f"{root}corres/cat.vts"


@pytest.mark.parametrize("root", ["C:/", "//server/share/"])
def test_a_relative_directory_stays_on_its_drive(root):
    file_system = WindowsFileSystem([])
    for directory in (root, f"{root}off"):
        assert file_system.resolve_directory(directory, "../corres") == f"{root}corres"
