"""Errors that all readers raise."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import ShapeError

NO_VERTICES = "the shape has no vertices"


def make_truncation_error(count: int, item_name: str) -> ShapeError:
    """Return the error for a file that ends before `count` items, such as "faces"."""
    return ShapeError(
        f"the file is truncated: it ends before the {count:,} {item_name} declared in its header"
    )


@contextmanager
def convert_errors(message: str, *error_types: type[Exception]) -> Iterator[None]:
    """Raise a ShapeError with `message` in place of any of `error_types`. A ShapeError is left unchanged."""
    try:
        yield
    except ShapeError:
        raise
    except error_types as error:
        # The text of a KeyError is only the key.
        raise ShapeError(f"{message} ({repr(error) if isinstance(error, LookupError) else error})") from error
