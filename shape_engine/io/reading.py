"""Reading a shape with the reader that is registered for its extension."""

import os

from ..errors import ShapeError
from ..ops.core.shape import Shape
from .formats.reader_input import ReaderInput
from .formats.registry import FORMATS, describe_unsupported_extension, import_function
from .intrinsics import Intrinsics
from .sources.discovery import Source, open_source
from .sources.files import prefix_errors

# Increment this whenever any file would be read differently, so that ingest reads its sources again.
READER_VERSION = 1


def read(path: str | os.PathLike[str], *, intrinsics: Intrinsics | None = None) -> Shape:
    """Read a shape, with the file's vertices in the file's order.

    Args:
        path: A local file or an s3:// URL. Its extension selects the format.
        intrinsics: The 3 x 3 camera matrix of a depth image, or the path of a file that contains it.

    Raises:
        ShapeError: If the file cannot be read. The message names the file, the cause and, for text, the line.
        UsageError: If `path` is empty, or a URL with another scheme.
    """
    return read_source(open_source(path), intrinsics=intrinsics)


def read_source(source: Source, *, intrinsics: Intrinsics | None = None) -> Shape:
    """Like `read`, for a source that `find_sources` or `open_source` returned."""
    file = source.file
    with prefix_errors(file.display_path):
        if file.extension not in FORMATS:
            raise ShapeError(describe_unsupported_extension(file.extension))
        reader = import_function(FORMATS[file.extension].reader)
        try:
            shape: Shape = reader(ReaderInput(file, source.dependent_files, intrinsics))
        except ShapeError:
            # These two causes are more informative than any reader's error.
            head = file.read(256)
            if not head.strip() and len(head) == file.size:
                raise ShapeError("the file is empty") from None
            if head.startswith(b"version https://git-lfs"):
                raise ShapeError("this is a Git LFS pointer; fetch the file with `git lfs pull`") from None
            raise
        return shape
