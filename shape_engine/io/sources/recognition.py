"""Classification of files as shapes, by the rules in the format registry."""

import posixpath
from collections import defaultdict
from collections.abc import Collection

from ..formats.registry import FORMATS, describe_unsupported_extension, import_function
from .archives import is_archive
from .file_systems import FileSystem
from .files import UnreadableFile, get_extension

# Labels, tables, documentation and textures, which may accompany any format.
_AUXILIARY_EXTENSIONS = (".vts", ".txt", ".md", ".json", ".tsv", ".jpg", ".jpeg")


def select_shapes(file_system: FileSystem, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that are shapes. They are classified together, to recognize textures."""
    extensions: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        extensions[posixpath.dirname(path)].add(get_extension(path))

    def is_shape(path: str) -> bool:
        if (file_format := FORMATS.get(get_extension(path))) is None or _is_resource_fork(path):
            return False
        directory = posixpath.dirname(path)
        if (extensions[directory] | extensions[posixpath.dirname(directory)]) & set(file_format.texture_of):
            return False
        if (test := file_format.content_test) is None:
            return True
        file = file_system.get_file(path)
        return isinstance(file, UnreadableFile) or bool(import_function(test)(file))

    return set(filter(is_shape, paths))


def is_auxiliary_file(path: str) -> bool:
    """Return whether a file that is not a shape is of a type that normally accompanies shapes."""
    extension = get_extension(path)
    return (
        posixpath.basename(path).upper().startswith(("README", "LICENSE", "LICENCE"))
        or _is_resource_fork(path)
        or extension in (*_AUXILIARY_EXTENSIONS, *FORMATS)
        or any(extension in file_format.auxiliary_extensions for file_format in FORMATS.values())
    )


def describe_missing_shapes(paths: list[str]) -> str:
    """Return the most likely reason why none of `paths` is a shape."""
    if archive := next(filter(is_archive, paths), None):
        return f"to read an archive such as {archive}, pass its own path"
    if unsupported := [path for path in paths if not is_auxiliary_file(path)]:
        return describe_unsupported_extension(get_extension(unsupported[0]))
    extensions = sorted(FORMATS.keys() & set(map(get_extension, paths)))
    rules = [f"a {name} file must {rule}" for name in extensions if (rule := FORMATS[name].requirement)]
    return ", and ".join(rules) or f"the supported formats are {' '.join(FORMATS)}"


def _is_resource_fork(path: str) -> bool:
    """macOS writes ._NAME beside NAME on other file systems, and `Path.glob` lists those too."""
    return posixpath.basename(path).startswith("._")
