"""The registry of file formats. Adding a format takes one module in this package and one entry in FORMATS."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Format:
    """A file format. Its functions are given as "module.function", and imported on first use.

    Attributes:
        reader: Maps a ReaderInput to a Shape with the file's vertices in the file's order.
        units: The unit of length that `reader` returns, if the format defines one.
        dependent_files: Maps a SourceFile to the paths, relative to its directory, of the other files that
            `reader` may open.
        content_test: Maps a SourceFile to whether it is a shape, if the extension also has other uses.
        requirement: What `content_test` requires, for error messages.
        auxiliary_extensions: Extensions of the files that accompany this format and are not shapes.
        texture_of: A file is a texture, not a shape, if its directory or the parent of that contains a
            file with one of these extensions.
        bytes_per_vertex: A low estimate of the file size per vertex, so that memory is overestimated.
    """

    reader: str
    units: str | None = None
    dependent_files: str | None = None
    content_test: str | None = None
    requirement: str = ""
    auxiliary_extensions: tuple[str, ...] = ()
    texture_of: tuple[str, ...] = ()
    bytes_per_vertex: int = 12


_GLTF = Format("gltf.read_gltf", dependent_files="gltf.list_buffer_paths", auxiliary_extensions=(".bin",))
_POINT_LIST = "point_lists.read_points"

# By lower-case extension.
FORMATS = {
    ".ply": Format("ply.read_ply"),
    ".off": Format("off.read_off", bytes_per_vertex=30),
    ".obj": Format("obj.read_obj", auxiliary_extensions=(".mtl",), bytes_per_vertex=30),
    ".stl": Format("stl.read_stl", bytes_per_vertex=100),
    ".gltf": _GLTF,
    ".glb": _GLTF,
    ".vtk": Format("vtk.read_vtk"),
    ".vtp": Format("vtp.read_vtp"),
    ".xyz": Format(_POINT_LIST),
    ".pts": Format(_POINT_LIST),
    ".csv": Format(_POINT_LIST, content_test="point_lists.is_point_list", requirement="have x, y, z columns"),
    ".pcd": Format("pcd.read_pcd"),
    ".npy": Format("numpy_files.read_npy", bytes_per_vertex=4),
    ".npz": Format("numpy_files.read_npz", bytes_per_vertex=2),
    ".vert": Format("tosca.read_vert", dependent_files="tosca.list_tri_path", auxiliary_extensions=(".tri",)),
    ".mat": Format("tosca.read_mat"),
    ".png": Format(
        "depth_images.read_png",
        units="m",
        content_test="depth_images.is_depth_image",
        requirement="be 16-bit grey",
        texture_of=(".obj", ".mtl", ".gltf", ".glb"),
        bytes_per_vertex=1,
    ),
}


def import_function(name: str) -> Any:
    """Import the function "module.function" from this package."""
    module_name, function_name = name.split(".")
    return getattr(import_module(f".{module_name}", __package__), function_name)


def describe_unsupported_extension(extension: str) -> str:
    """Return the error message for an extension, possibly empty, that is not in FORMATS."""
    problem = f"{extension} files are not supported" if extension else "the file has no extension"
    return f"{problem}; expected one of {' '.join(FORMATS)}"
