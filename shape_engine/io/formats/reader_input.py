"""The argument of every reader."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..intrinsics import Intrinsics
from ..sources.files import SourceFile


@dataclass(frozen=True)
class ReaderInput:
    """A file to read.

    Attributes:
        file: The shape's main file.
        dependent_files: The only other files that the reader may open, by path relative to its directory.
        intrinsics: The camera of a depth image.
    """

    file: SourceFile
    dependent_files: Mapping[str, SourceFile]
    intrinsics: Intrinsics | None

    @cached_property
    def data(self) -> bytes:
        """The content of `file`."""
        return self.file.read()
