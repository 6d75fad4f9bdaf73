"""Exporting stored shapes: portable file names and array names."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...errors import EngineError
from ...ops.core.parameters import format_value
from ...ops.core.spec import CleanedSurface, Spec
from ...store.dataset import Record
from ..outputs import write_output
from .operator_files import EXPORT_FORMATS, ExportContents

# Characters that some file system rejects or treats as a separator, a trailing dot or space, and the
# two characters that escapes and digests use.
_UNSAFE_CHARACTER = re.compile(r'[%~\\:*?"<>|\x00-\x1f\x7f\ud800-\udfff]|[. ]\Z')
_MAX_NAME_BYTES = 200
# A MATLAB identifier has at most 63 characters, and a field name follows the prefix.
_MAX_PREFIX_LENGTH = 40


def make_export_paths(directory: Path, names: Sequence[str], extension: str) -> dict[str, Path]:
    """Return a path below `directory` for each shape name.

    The paths are distinct even on a file system that ignores case and Unicode normalization.

    Raises:
        EngineError: If a symbolic link would put a file outside `directory`.
    """
    stems = {name: "/".join(_sanitize_name(part, extension) for part in name.split("/")) for name in names}
    folded = {name: unicodedata.normalize("NFC", stem).casefold() for name, stem in stems.items()}
    counts = Counter(folded.values())
    stems |= {name: f"{stems[name]}~{hash_name(name)}" for name in names if counts[folded[name]] > 1}
    paths = {name: directory / f"{stem}.{extension}" for name, stem in stems.items()}
    for path in sorted({path if path.is_symlink() else path.parent for path in paths.values()}):
        if not path.resolve().is_relative_to(directory.resolve()):
            raise EngineError(f"{path} is a symbolic link to a path outside {directory}")
    return paths


def make_array_prefixes(specs: Mapping[str, Spec[Any]]) -> dict[str, str]:
    """Return a distinct identifier for each operator, by spec string.

    It consists of the operator's kind and the parameters that differ among the specs of that kind.
    """
    prefixes: dict[str, str] = {}
    for spec_string, spec in specs.items():
        siblings = [other for other in specs.values() if other.kind == spec.kind]
        differing = [
            f"{name}_{format_value(value)}"
            for name, value in vars(spec).items()
            if value is not None and any(getattr(other, name) != value for other in siblings)
        ]
        words = "_".join([spec.kind.rpartition(".")[2], *differing])
        prefix = re.sub(r"\W", "_", words, flags=re.ASCII).lower().lstrip("_")
        if prefix in (*prefixes.values(), "truth", "image") or len(prefix) > _MAX_PREFIX_LENGTH:
            prefix = f"{prefix[: _MAX_PREFIX_LENGTH - 13]}_{hash_name(spec_string)}"
        prefixes[spec_string] = prefix
    return prefixes


def write_record(path: Path, record: Record, operators: Mapping[str, Spec[Any]], format: str) -> None:
    """Atomically write a stored shape with its ground truth and operators.

    Args:
        path: The output file. Its directory is created if it does not exist.
        record: The stored shape.
        operators: The specs to include, by the prefix of their array names.
        format: "npz", "mat" or "vtp".
    """
    metadata = {"name": record.name, "split": record.split, "category": record.entry.category}
    if surface := record.entry.operators.get(CleanedSurface.kind):
        metadata |= {name: surface.object.attributes[name] for name in ("scale", "unit")}
    metadata |= {f"{prefix}_spec": str(spec) for prefix, spec in operators.items()}
    metadata = {key: value for key, value in metadata.items() if value}
    results = {prefix: record[spec] for prefix, spec in operators.items()}
    export_format = EXPORT_FORMATS[format]
    with write_output(path, export_format.output_type) as temporary_path:
        export_format.write(temporary_path, ExportContents(record.shape, record.truth, results, metadata))


def _sanitize_name(component: str, extension: str) -> str:
    name = _UNSAFE_CHARACTER.sub(lambda match: _escape_character(match[0]), component) or "%"
    # A directory name must not collide with another shape's file name.
    name = re.sub(rf"\.(?={extension}\Z)", "%2E", name, flags=re.IGNORECASE)
    is_short = len(name.encode()) <= _MAX_NAME_BYTES
    return name if is_short else f"{name[: _MAX_NAME_BYTES // 5]}~{hash_name(component)}"


def _escape_character(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character, errors="surrogatepass")


def hash_name(name: str) -> str:
    """Return the short digest that distinguishes a name after it has been truncated or case-folded."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
