"""Split names, and splits by index range."""

import re
from collections.abc import Iterable

from ..errors import UsageError, suggest

_SPLITS = ("train", "val", "test")
_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_NO_SPLIT = "none"


def normalize_split_name(text: str, error_type: type[Exception]) -> str:
    """Return "train", "val" or "test" for that name or a synonym, in any case, or raise `error_type`."""
    if (name := find_split_name([text])) is None:
        raise error_type(f"Unknown split {text!r}. {suggest(text.lower(), _SPLITS)}")
    return name


def find_split_name(words: Iterable[str]) -> str | None:
    """Return the split that the first of `words` to name one names, or None."""
    names = (_SYNONYMS.get(word, word) for word in map(str.lower, words))
    return next((name for name in names if name in _SPLITS), None)


def parse_split(text: str, shape_count: int) -> dict[int, str | None]:
    """Return the split of each shape that a range contains, by index. The split "none" is returned as None.

    Args:
        text: Half-open index ranges, such as "train=0:70,val=70:80,test=80:". A name alone covers all shapes.
        shape_count: The number of shapes.

    Raises:
        UsageError: If a range is malformed, out of bounds, or overlaps another.
    """
    splits: dict[int, str | None] = {}
    for part in map(str.strip, re.split("[,;]", text.strip().rstrip(",;"))):
        if not (match := re.fullmatch(r"(\w+)(?:\s*=\s*(\d{0,18})\s*:\s*(\d{0,18}))?", part)):
            raise UsageError(f"Cannot read {part!r} in `split`; expected ranges such as train=0:70,test=70:")
        name = None if match[1].lower() == _NO_SPLIT else normalize_split_name(match[1], UsageError)
        start, stop = int(match[2] or 0), int(match[3] or shape_count)
        if max(start, stop) > shape_count:
            raise UsageError(f"The `split` range {part} is past the end of the {shape_count} shapes")
        if start > stop:
            raise UsageError(f"The `split` range {part} ends before it starts")
        if overlap := splits.keys() & range(start, stop):
            other_name = splits[min(overlap)] or _NO_SPLIT
            raise UsageError(f"The `split` range {part} overlaps {other_name}; a:b includes a but not b")
        splits |= dict.fromkeys(range(start, stop), name)
    return splits
