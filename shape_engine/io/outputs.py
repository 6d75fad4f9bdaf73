"""The one way to write an output file: checked before the work starts, and replaced atomically.

An existing file is replaced only if it is empty or an earlier output of the same type. Most types can be
recognized by their content. An output that cannot is recorded by its digest in its directory's RECORD_FILE.
"""

import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import EngineError, UsageError
from ..store import layout
from .sources.discovery import open_source
from .sources.files import DiskFile

RECORD_FILE = ".shape-engine-outputs"
MAX_NAME_BYTES = 255
_RUN_SETTINGS_FILE = "settings.json"
_RUN_FILES = (_RUN_SETTINGS_FILE, "metrics.json", "log.jsonl", ".lock")
_MAX_SUFFIX_LENGTH = 8

type _FileId = tuple[int, int]


@dataclass(frozen=True)
class OutputType:
    """A type of file that a command writes.

    Attributes:
        name: What messages call it, with its article. It is also hashed into RECORD_FILE.
        has_content: Whether a regular, non-empty file's content identifies it as an output of this type.
        is_ambiguous_path: Whether a file at this path may have the same content and another origin.
    """

    name: str
    has_content: Callable[[Path], bool]
    is_ambiguous_path: Callable[[Path], bool] = lambda _: False

    def is_replaceable(self, path: Path) -> bool:
        """Return whether `path` is missing, an empty file, or an earlier output of this type."""
        if not path.is_file() or not path.stat().st_size:
            return True
        target = path.resolve()
        return self.is_recognizable(target, target) or _is_recorded(target, _hash_file(target, self))

    def is_recognizable(self, path: Path, content_path: Path) -> bool:
        """Return whether the content of `content_path` would need no record as an output at `path`."""
        return not self.is_ambiguous_path(path) and self.has_content(content_path)


def check_outputs(
    outputs: Mapping[str, tuple[str | os.PathLike[str] | None, OutputType]], inputs: Iterable[object] = ()
) -> None:
    """Check that each output can be written without a loss. Nothing is created.

    Args:
        outputs: The path and type of each output, by parameter name. A path of None is ignored.
        inputs: The command's input arguments. Those that are not local files are ignored.

    Raises:
        UsageError: If an output cannot be written; is an input, a file that an input depends on, a link to
            either, or another output; belongs to a store or a run; or exists with another type.
    """
    input_ids = {_get_file_id(path) for argument in inputs for path in _list_input_files(argument)}
    parameters: dict[Path, str] = {}
    for parameter, (argument, output_type) in outputs.items():
        if argument is None or _is_stream(path := Path(argument)):
            continue
        if (other := parameters.setdefault(path.resolve(), parameter)) != parameter:
            problem: str | None = f"is also `{other}`; expected a separate file"
        elif os.path.exists(path) and _get_file_id(path) in input_ids:  # noqa: PTH110
            problem = "is an input; expected a separate file"
        else:
            problem = _find_problem(path, output_type)
        if problem:
            raise UsageError(f"`{parameter}` is {argument}, which {problem}")


def check_directory_outputs(parameter: str, outputs: Mapping[Path, OutputType]) -> None:
    """Like `check_outputs`, for files whose paths a command derives from its argument `parameter`."""
    for path, output_type in outputs.items():
        if problem := _find_problem(path, output_type):
            raise UsageError(f"`{parameter}` would write {path}, which {problem}")


@contextmanager
def write_output(path: Path, output_type: OutputType) -> Iterator[Path]:
    """Yield a temporary path for the block to write, which then replaces `path` atomically.

    Missing directories are created, and a symbolic link is followed. A device or a pipe receives a copy.

    Raises:
        UsageError: If `path` does not pass the checks of `check_outputs`, other than those of inputs. It may
            have changed while the command ran.
    """
    if _is_stream(path):
        with TemporaryDirectory() as directory:
            yield (temporary_path := Path(directory, path.name))
            path.write_bytes(temporary_path.read_bytes())
        return
    _require_writable(path, output_type)
    with replace_atomically(path) as temporary_path:
        yield temporary_path
        _require_writable(path, output_type)
        # Recorded first, so that an interruption cannot leave an output that a rerun rejects.
        if not output_type.is_recognizable(target := path.resolve(), temporary_path):
            _add_record(target, _hash_file(temporary_path, output_type))


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Like `write_output`, with no checks. If the block raises, `path` is unchanged."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # Some libraries select the format by the extension.
    temporary_path = target.with_name(f".{secrets.token_hex(8)}{path.suffix.lower()[:_MAX_SUFFIX_LENGTH]}")
    try:
        yield temporary_path
        with suppress(OSError):
            shutil.copymode(target, temporary_path)
            # Reached only if a file is replaced, which a power failure must not leave empty.
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_head(path: Path, byte_count: int = 4096) -> bytes:
    """Return at most the first `byte_count` bytes of a file."""
    with path.open("rb") as file:
        return file.read(byte_count)


def _require_writable(path: Path, output_type: OutputType) -> None:
    if problem := _find_problem(path, output_type):
        raise UsageError(f"{path} {problem}")


def _find_problem(path: Path, output_type: OutputType) -> str | None:
    """Return why `path` must not be written, as a sentence without its subject, or None."""
    target = path.resolve()
    # Unlike Path.exists before Python 3.14, this does not raise for a name that is too long.
    existing = next(item for item in (target, *target.parents) if os.path.lexists(item) or not item.name)
    if any(len(os.fsencode(name)) > MAX_NAME_BYTES for name in target.relative_to(existing).parts):
        return f"has a name of over {MAX_NAME_BYTES} bytes; choose a shorter one"
    if owner := _find_owner(target):
        return f"belongs to {owner}; choose another path"
    if existing == target:
        if not target.is_file():
            return f"is {'a directory' if target.is_dir() else 'not a regular file'}; expected a file"
        if not output_type.is_replaceable(target):
            return f"exists and is not {output_type.name} from shape-engine; choose another path or delete it"
    elif not existing.is_dir():
        return f"is below {existing}, and that is not a directory; choose another path"
    for item in (target, target.parent) if existing == target else (existing,):
        if not os.access(item, os.W_OK):
            return f"cannot be written, because {item} is read-only; choose another path"
    return None


def _find_owner(path: Path) -> str | None:
    """Describe the run or store that has, or may later have, a file at the resolved `path`."""
    is_run_file = path.name in _RUN_FILES or path.suffix == ".safetensors"
    if is_run_file and path.with_name(_RUN_SETTINGS_FILE).is_file():
        return f"the run {path.parent}"
    for item in path, *path.parents:
        if item.name in (layout.ROOT_FILE, *layout.DIRECTORIES):
            root_file = item.with_name(layout.ROOT_FILE)
            if root_file.is_file() and b'"identity"' in read_head(root_file):
                return f"the store {item.parent}"
    return None


def _list_input_files(argument: object) -> list[Path]:
    """Return a local file and its dependent files. A missing or invalid one is reported by its reader."""
    if not isinstance(argument, str | os.PathLike):
        return []
    path = os.path.expanduser(argument)  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        return []
    try:
        dependent_files = open_source(path).dependent_files.values()
    except EngineError:
        return [Path(path)]
    return [Path(path), *(file.path for file in dependent_files if isinstance(file, DiskFile))]


def _get_file_id(path: Path) -> _FileId:
    """Equal for all hard links and spellings of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)


def _hash_file(path: Path, output_type: OutputType) -> bytes:
    with path.open("rb") as file:
        return (
            hashlib.file_digest(file, lambda: hashlib.sha256(output_type.name.encode())).hexdigest().encode()
        )


def _is_recorded(path: Path, digest: bytes) -> bool:
    record_path = path.with_name(RECORD_FILE)
    return record_path.is_file() and digest in record_path.read_bytes()


def _add_record(path: Path, digest: bytes) -> None:
    if not _is_recorded(path, digest):
        # Appending lets several processes write to one directory.
        with path.with_name(RECORD_FILE).open("ab") as file:
            file.write(digest + b"\n")
