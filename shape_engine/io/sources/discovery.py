"""Expansion of files, directories, globs, archives and URLs into the source files of shapes."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby, takewhile
from pathlib import Path
from typing import Self

from ...errors import ShapeError
from ..formats.registry import FORMATS, import_function
from ..split_ranges import find_split_name
from .archives import is_archive, open_archive
from .file_systems import FileSystem, is_ignored, is_ignored_directory
from .files import SourceFile, UnreadableFile, get_extension
from .locations import Location, locate_file, parse_location
from .recognition import describe_missing_shapes, is_auxiliary_file, select_shapes
from .s3 import S3FileSystem

# The directories that are searched for each type of label file, in order, relative to the shape's.
_LABEL_DIRECTORIES = {"txt": ("",), **dict.fromkeys(("vts", "sym.vts"), ("", "corres", "../corres"))}
# The ? of Windows' extended-length prefix, //?/, is not a wildcard.
_WILDCARD = re.compile(r"[*[]|(?<!^//)\?")


@dataclass(frozen=True)
class Source:
    """The files of one shape.

    Attributes:
        name: Its path relative to the location that it was found in, without the extension.
        file: Its main file.
        dependent_files: The files that contain part of the shape, by path relative to its directory.
        label_files: Its label sidecar files, under "txt", "vts" and "sym.vts".
        location_index: The order of its location among those of one `find_sources` call. The files that a
            shell expanded from one pattern share an index.
        directory_split: The split that the nearest directory above it names, if any.
    """

    name: str
    file: SourceFile
    dependent_files: Mapping[str, SourceFile] = field(default_factory=dict, hash=False)
    label_files: Mapping[str, SourceFile] = field(default_factory=dict, hash=False)
    location_index: int = 0
    directory_split: str | None = None

    @property
    def units(self) -> str | None:
        """The unit of length that the shape is read in, if its format defines one."""
        return FORMATS[self.file.extension].units if self.file.extension in FORMATS else None

    def to_inline(self) -> Self:
        """Return a copy that contains the bytes of all its files."""
        return replace(
            self,
            file=self.file.to_inline(),
            dependent_files={path: file.to_inline() for path, file in self.dependent_files.items()},
            label_files={label_type: file.to_inline() for label_type, file in self.label_files.items()},
        )


def find_sources(locations: Sequence[Location]) -> list[Source]:
    """Return the shapes in files, directories, globs, archives and s3:// URLs, in natural name order.

    Raises:
        ShapeError: If a location is unreadable or contains no shape, or two files would have the same name.
        UsageError: If a location is empty, or a URL with another scheme.
    """
    from natsort import natsort_keygen

    file_systems: dict[str, FileSystem] = {}
    parsed = [(str(location), *parse_location(location, file_systems)) for location in locations]
    expansions = [list(_expand_location(*arguments)) for arguments in parsed]
    candidates: dict[FileSystem, set[str]] = defaultdict(set)
    for expansion in expansions:
        for file_system, _, path in expansion:
            candidates[file_system].add(path)
    shapes = {file_system: select_shapes(file_system, paths) for file_system, paths in candidates.items()}

    # The paths in an archive have no directories in common with those outside it.
    roots = {root for item in expansions for system, root, _ in item if system in file_systems.values()}
    levels = zip(*(root.split("/") for root in roots), strict=False)
    shared_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    indices = _number_locations([path for *_, path in parsed], expansions)
    sources: dict[str, Source] = {}
    for (location, _, location_path), expansion, index in zip(parsed, expansions, indices, strict=True):
        matches = [(system, root, path) for system, root, path in expansion if path in shapes[system]]
        if not matches:
            # A shell expands `data/*` to auxiliary files and ignored directories too; these are not errors.
            paths, name = [path for *_, path in expansion], posixpath.basename(location_path)
            is_auxiliary = all(map(is_auxiliary_file, paths)) if paths else is_ignored_directory(name)
            if not (is_auxiliary and any(shapes.values())):
                raise ShapeError(f"{location}: no shapes here; {describe_missing_shapes(paths)}")
        for file_system, root, path in matches:
            source = replace(
                _make_source(file_system, root, path),
                label_files=_find_label_files(file_system, path),
                location_index=index,
                directory_split=_find_directory_split(root, path, shared_depth),
            )
            _add_source(sources, source)
    natural_key = natsort_keygen()
    return [sources[name] for name in sorted(sources, key=lambda name: (natural_key(name), name))]


def open_source(location: Location) -> Source:
    """Return the source of one file on disk or on S3, without its label files. Raises as `find_sources`."""
    file_system, path = locate_file(location)
    return _make_source(file_system, file_system.get_parent(path), path)


def _number_locations(
    paths: Sequence[str], expansions: Sequence[Sequence[tuple[FileSystem, str, str]]]
) -> list[int]:
    """Number the locations in order. Consecutive files of one directory, if sorted as text, count as one."""

    def get_group(index: int) -> str | int:
        is_file = [path for *_, path in expansions[index]] == [paths[index]]
        return posixpath.dirname(paths[index]) if is_file else index

    indices: list[int] = []
    for _, group in groupby(range(len(paths)), get_group):
        members = list(group)
        names = [paths[index] for index in members]
        # A shell sorts by code point, or by a locale's collation, which ignores case and punctuation.
        collated = [re.sub(r"[\W_]", "", name).casefold() for name in names]
        is_sorted = names == sorted(names) or collated == sorted(collated)
        indices += [members[0]] * len(members) if is_sorted else members
    return indices


def _find_directory_split(root: str, path: str, shared_depth: int) -> str | None:
    """The directories above `root` count only below the `shared_depth` that all locations have in common."""
    start = min(shared_depth, root.count("/"))
    return find_split_name(reversed(path.split("/")[start:-1]))


def _is_file_location(file_system: FileSystem, path: str) -> bool:
    if isinstance(file_system, S3FileSystem):
        return file_system.has_object(path)
    # A shell expands a pattern to dangling links and FIFOs too.
    is_special = get_extension(path) in FORMATS and os.path.lexists(path) and not Path(path).is_dir()
    return is_special or Path(path).is_file()


def _expand_location(
    location: str, file_system: FileSystem, path: str
) -> Iterator[tuple[FileSystem, str, str]]:
    """Yield each file's file system, the directory that its name is relative to, and its path."""
    if _is_file_location(file_system, path):
        root, files = file_system.get_parent(path), [path]
    elif _WILDCARD.search(path) and (isinstance(file_system, S3FileSystem) or not Path(path).is_dir()):
        root = file_system.get_parent(_WILDCARD.split(path)[0])
        if not (files := _expand_glob(file_system, root, _to_relative(root, path))):
            raise ShapeError(f"{location}: nothing matches this pattern")
    else:
        # Archives in a directory are not opened: most are the download that the rest was extracted from.
        if not is_ignored_directory(posixpath.basename(path)):
            yield from ((file_system, path, file) for file in file_system.walk(path))
        return
    for file in files:
        if is_archive(file):
            archive = open_archive(file_system.get_file(file))
            yield from ((archive, "", member) for member in archive.walk(""))
        else:
            yield file_system, root, file


def _expand_glob(file_system: FileSystem, root: str, pattern: str) -> list[str]:
    """Return the files below `root` that match `pattern`, or are in a directory that does."""
    if isinstance(file_system, S3FileSystem):
        keys = file_system.walk(root)
        return [key for key in keys if _match_prefix(_to_relative(root, key).split("/"), pattern.split("/"))]
    files: dict[str, None] = {}
    for match in map(Path, glob.iglob(pattern, root_dir=root or None, recursive=True)):  # noqa: PTH207
        path = posixpath.join(root, match.as_posix())
        if not any(map(is_ignored, match.parts)):
            files.update(dict.fromkeys(file_system.walk(path) if Path(path).is_dir() else [path]))
    return list(files)


def _match_prefix(parts: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_match_prefix(parts[start:], pattern[1:]) for start in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _match_prefix(parts[1:], pattern[1:])


def _to_relative(root: str, path: str) -> str:
    return path[len(root) :].lstrip("/")


def _make_source(file_system: FileSystem, root: str, path: str) -> Source:
    file, dependent_files = file_system.get_file(path), {}
    file_format = None if isinstance(file, UnreadableFile) else FORMATS.get(file.extension)
    if file_format and file_format.dependent_files:
        for relative_path in import_function(file_format.dependent_files)(file):
            full_path = posixpath.join(file_system.get_parent(path), relative_path)
            if dependent := file_system.find_file(*file_system.path_module.split(full_path)):
                dependent_files[relative_path] = dependent
    return Source(posixpath.splitext(_to_relative(root, path))[0], file, dependent_files)


def _find_label_files(file_system: FileSystem, path: str) -> dict[str, SourceFile]:
    parent, stem = file_system.get_parent(path), posixpath.splitext(posixpath.basename(path))[0]
    files = {}
    for label_type, paths in _LABEL_DIRECTORIES.items():
        for directory in (file_system.resolve_directory(parent, relative) for relative in paths):
            if file := file_system.find_file(directory, f"{stem}.{label_type}"):
                files[label_type] = file
                break
    return files


def _add_source(sources: dict[str, Source], source: Source) -> None:
    if re.search("[\ud800-\udfff]", source.name):
        raise ShapeError(f"{source.file.display_path!a}: the file's name is not UTF-8; rename it")
    if (existing := sources.setdefault(source.name, source)).file != source.file:
        raise ShapeError(
            f"{existing.file.display_path} and {source.file.display_path} would both be named "
            f"{source.name!r}; "
            "select one with a glob, pass a directory above both, or rename one"
        )
