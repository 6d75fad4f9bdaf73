"""The paths in a store and the JSON encoding of its records. docs/store-format.md is the specification."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from ..errors import UsageError
from .errors import CorruptionError, StoreError

FORMAT_VERSION = 1
ROOT_FILE = "store.json"
DATA_DIRECTORIES = ("commits", "done", "expired", "manifests", "objects", "refs")
DIRECTORIES = (*DATA_DIRECTORIES, "claims", "leases", "staging", "sweeps")

_HASH_PATTERN = re.compile(r"[0-9a-f]{64}")
# A random token. In the name of a lease or a sweep, a volume ID may precede it.
_TEMPORARY_NAME_PATTERN = re.compile(r"([0-9a-f]{12}-)?[0-9a-f]{24}")
# File systems limit a name to 255 bytes.
_MAX_SEGMENT_LENGTH = 240


def is_hash(text: str) -> bool:
    """Return whether `text` is a SHA-256 digest in lower-case hexadecimal."""
    return _HASH_PATTERN.fullmatch(text) is not None


def compute_hash(content: bytes) -> str:
    """Return the SHA-256 digest of `content` in lower-case hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def get_hashed_path(directory: str, digest: str) -> str:
    """Return `directory/ab/digest`, where `ab` is the first two digits of `digest`.

    Raises:
        CorruptionError: If `digest` is not a SHA-256 digest.
    """
    if not is_hash(digest):
        raise CorruptionError(f"{digest!r} is not a SHA-256 hash; expected 64 hexadecimal digits")
    return f"{directory}/{digest[:2]}/{digest}"


def parse_hashed_path(path: str) -> str | None:
    """Return the digest in a path at or below a result of `get_hashed_path`; None for any other path."""
    parts = path.split("/")
    return parts[2] if len(parts) > 2 and is_hash(parts[2]) and parts[1] == parts[2][:2] else None


def get_expiry_path(commit: str) -> str:
    """Return the path of a commit's expiry marker: empty and unsharded, so that it fits on a full disk."""
    return f"expired/{commit}"


def make_temporary_name(volume_id: str | None = None) -> str:
    """Return a new, random name for a staged write, a lease, a claim or a sweep."""
    return "-".join(filter(None, [volume_id, secrets.token_hex(12)]))


def is_temporary_name(name: str) -> bool:
    """Return whether `name` has the form of `make_temporary_name`. Any other name is not the store's."""
    return _TEMPORARY_NAME_PATTERN.fullmatch(name) is not None


def make_staging_path() -> str:
    """Return a new, random path for a temporary file or directory."""
    return f"staging/{make_temporary_name()}"


def encode_path_segment(name: str, name_type: str) -> str:
    """Validate a user's name and percent-encode it as one path segment.

    Args:
        name: The name to encode.
        name_type: What it names, such as "dataset" or "branch", for error messages.

    Raises:
        UsageError: If `name` is invalid or too long.
    """
    if not name or name != name.strip() or name[0] in ".-" or "@" in name or not name.isprintable():
        raise UsageError(
            f"{name!r} cannot name a {name_type}; expected printable text with no '@', no leading '.' or "
            "'-', and no leading or trailing space"
        )
    if len(encoded := quote(name, safe="")) > _MAX_SEGMENT_LENGTH:
        raise UsageError(
            f"the {name_type} name {name[:40]!r}... is too long: {len(encoded)} characters when "
            f"percent-encoded; expected at most {_MAX_SEGMENT_LENGTH}"
        )
    return encoded


def encode_json(value: Any) -> bytes:
    """Return canonical JSON: one ASCII line with sorted keys, identical for equal values.

    Raises:
        UsageError: If `value` contains anything but JSON types and NumPy values.
    """
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=_to_json_type).encode()


@contextmanager
def decode_record(content: bytes, record_type: str) -> Iterator[Callable[[str], Any]]:
    """Parse a JSON object, and yield a function that returns the value of each key once.

    Args:
        content: The encoded record.
        record_type: Its type, such as "entry", for error messages.

    Raises:
        StoreError: If the block requests an absent key, at any depth, or leaves a top-level key unread.
            Rewriting the record would drop such a key.
    """
    record = json.loads(content)
    try:
        yield record.pop
    except KeyError as error:
        raise StoreError(f"a stored {record_type} lacks the required key {error}") from None
    if record:
        raise StoreError(f"a stored {record_type} has the unknown key {min(record)!r}; upgrade shape-engine")


def _to_json_type(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise UsageError(f"a {type(value).__name__} cannot be stored; expected an array or a JSON value")
