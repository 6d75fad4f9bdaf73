"""Limits on input size. Each is well above real scans, and docs/formats.md lists them."""

from ..errors import ShapeError

MAX_FILE_BYTES = 4 * 2**30
MAX_PIXELS = 2**26
MAX_CONCAVE_CORNERS = 10_000
MAX_ARCHIVE_MEMBERS = 5_000_000
# Compressed data may expand to FREE_EXPANSION_BYTES, or by MAX_EXPANSION_RATIO if that is larger.
FREE_EXPANSION_BYTES = 256 * 2**20
MAX_EXPANSION_RATIO = 200


def check_file_size(size: int) -> None:
    """Raise ShapeError if `size`, in bytes, exceeds MAX_FILE_BYTES."""
    if size > MAX_FILE_BYTES:
        raise ShapeError(f"{size:,} bytes exceeds the limit of {MAX_FILE_BYTES // 2**30} GiB for one file")


def check_expansion(compressed_size: int, expanded_size: int) -> None:
    """Raise ShapeError if the two sizes, in bytes, indicate a decompression bomb."""
    if expanded_size > max(FREE_EXPANSION_BYTES, MAX_EXPANSION_RATIO * compressed_size):
        raise ShapeError(
            f"{compressed_size:,} bytes expand to {expanded_size:,} or more, which exceeds the limit of "
            f"{MAX_EXPANSION_RATIO} times for compressed data; if the file is valid, decompress it first"
        )


def check_pixel_count(height: int, width: int) -> None:
    """Raise ShapeError if a grid has more than MAX_PIXELS pixels."""
    if height * width > MAX_PIXELS:
        raise ShapeError(f"a grid of {height} x {width} exceeds the limit of {MAX_PIXELS:,} pixels")
