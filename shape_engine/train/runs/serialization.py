"""A run on disk: JSON and safetensors, each file replaced atomically, and nothing pickled."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from torch import Tensor

from ...errors import EngineError
from ...ops.core.registry import parse_spec
from ...ops.core.spec import resolve_dependencies
from ..config.settings import SETTINGS_FILE, Settings
from .config import RunConfig, SourceVersion
from .coverage import TrainingCoverage
from .normalization import NormalizationStats
from .run import Run

FORMAT = 2
METRICS_FILE = "metrics.json"
WEIGHTS_FILE, CHECKPOINT_FILE = "weights.safetensors", "checkpoint.safetensors"
_LOCK_FILE = ".lock"
# A safetensors file has, in its metadata, the SHA-256 digest of all its bytes but the digest's own.
_CHECKSUM_KEY = "sha256"
_CHECKSUM_PATTERN = re.compile(rb'"__metadata__":\{"%b":"([^"]*)"' % _CHECKSUM_KEY.encode())


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create the directory, and keep other trainers out until this process leaves the context or dies."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise EngineError(f"another process is training in {directory}") from None
    with lock:
        yield


def write_config(config: RunConfig, directory: Path) -> None:
    """Write the run's settings.json."""
    first, *others = (
        {"dataset": dataset, "commit": commit, "weight": weight, "augmented": augmented}
        for dataset, commit, weight, augmented in config.sources
    )
    document = {
        "format": FORMAT,
        "store": config.store and _encode_store_url(config.store, directory),
        **first,
        "mixed_with": others,
        "settings": config.settings.to_values(),
        "channels": config.in_channels,
        "space": config.label_space,
        "operator_versions": _get_operator_versions(config, trusted=True),
        "scaling": config.normalization.to_json(),
        "coverage": config.coverage and config.coverage.to_json(),
        "libraries": {name: version(name) for name in ("shape-engine", "torch")},
    }
    write_json(directory / SETTINGS_FILE, document)


def read_config(directory: Path, *, trusted: bool = False) -> RunConfig:
    """Read a run's settings.json, in any format up to `FORMAT`.

    Args:
        trusted: whether custom operators' modules may be imported.

    Raises:
        EngineError: if the file is missing or invalid, or an operator's version is not the installed one.
    """
    try:
        document = json.loads((directory / SETTINGS_FILE).read_bytes())
        if document["format"] > FORMAT:
            raise EngineError(f"{directory} is a run of format {document['format']}; upgrade shape-engine")
        if document["format"] == 1:
            _migrate_format_1(document)
        elif document["store"] and "://" not in document["store"]:
            document["store"] = os.path.normpath(directory.resolve() / document["store"])
        config = RunConfig(
            Settings.from_values(document["settings"]),
            document["channels"],
            document["space"],
            NormalizationStats.from_json(document["scaling"]),
            document["store"],
            tuple(
                SourceVersion(source["dataset"], source["commit"], source["weight"], source["augmented"])
                for source in (document, *document["mixed_with"])
            ),
            TrainingCoverage.from_json(document["coverage"]) if document.get("coverage") else None,
        )
        installed_versions = _get_operator_versions(config, trusted)
        saved_versions = {
            str(parse_spec(spec_string, trusted=False)): number
            for spec_string, number in document["operator_versions"].items()
        }
    except (FileNotFoundError, NotADirectoryError):
        raise EngineError(f"{directory} is not a run: it has no {SETTINGS_FILE}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise EngineError(f"{directory / SETTINGS_FILE} cannot be used: {error}") from None
    for spec_string, installed in installed_versions.items():
        if (saved := saved_versions.get(spec_string)) != installed:
            raise EngineError(
                f"{directory} was trained on version {saved} of {spec_string}, and version {installed} is "
                "installed. Train it again, or go back to the version that it was trained on"
            )
    return config


def read_run(directory: Path, *, trusted: bool = False) -> Run:
    """Read a finished run onto the CPU, or raise EngineError. `trusted` is as in `read_config`."""
    config = read_config(directory, trusted=trusted)
    if not (directory / METRICS_FILE).exists():
        raise EngineError(f"{directory} has not finished training; continue with `engine train --resume`")
    task = config.make_task(trusted=trusted)
    try:
        task.load_state_dict(read_tensors(directory / WEIGHTS_FILE))
        return Run(config, task, json.loads((directory / METRICS_FILE).read_bytes()), directory)
    except (RuntimeError, ValueError) as error:
        raise EngineError(
            f"the files of {directory} are damaged or do not belong together: {error}"
        ) from None


def write_json(path: Path, value: Any) -> None:
    """Replace the file atomically."""
    _replace_file(path, f"{json.dumps(value, indent=2)}\n".encode())


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Replace the safetensors file atomically. Its metadata has a checksum."""
    # safetensors rejects tensors that share memory, as tied weights do.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    content = safetensors.torch.save(copies, {_CHECKSUM_KEY: "0" * 64})
    placeholder = _find_checksum(content)
    assert placeholder is not None
    before, after = _split_around(content, placeholder)
    _replace_file(path, before, _compute_checksum(before, after), after)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file onto the CPU. One without a checksum, as in format 1, is read unchecked.

    Raises:
        EngineError: if the file is invalid or fails its checksum.
    """
    content, hint = path.read_bytes(), "Restore it from a copy, or train again"
    if (stored := _find_checksum(content)) and stored[1] != _compute_checksum(
        *_split_around(content, stored)
    ):
        raise EngineError(f"{path} is damaged: it fails its checksum. {hint}")
    try:
        return safetensors.torch.load(content)
    except SafetensorError as error:
        raise EngineError(f"{path} is damaged: {error}. {hint}") from None


def _find_checksum(content: bytes) -> re.Match[bytes] | None:
    # The file starts with the length of its JSON header.
    header_end = min(8 + int.from_bytes(content[:8], "little"), len(content))
    return _CHECKSUM_PATTERN.search(content, 8, header_end)


def _split_around(content: bytes, checksum: re.Match[bytes]) -> tuple[memoryview, memoryview]:
    return memoryview(content)[: checksum.start(1)], memoryview(content)[checksum.end(1) :]


def _compute_checksum(before: memoryview, after: memoryview) -> bytes:
    digest = hashlib.sha256(before)
    digest.update(after)
    return digest.hexdigest().encode()


def _encode_store_url(url: str, directory: Path) -> str:
    """Return a local store's path relative to the run, which reveals no directory above both.

    If they share only the root, a relative path would reveal as much, and would break when the run moves.
    """
    if "://" in url:
        return url
    store_path, run_path = Path(url).resolve(), directory.resolve()
    if store_path.parts[:2] != run_path.parts[:2]:
        return str(store_path)
    return store_path.relative_to(run_path, walk_up=True).as_posix()


def _migrate_format_1(document: dict[str, Any]) -> None:
    """Format 1 stores no weights: with `augment`, the second half of the sources are the copies."""
    sources, copy_count = [document, *document["mixed_with"]], document["settings"].get("augment", 0)
    for index, source in enumerate(sources):
        source["augmented"] = bool(copy_count) and index >= len(sources) // 2
        source["weight"] = 1 if source["augmented"] else max(1, copy_count // 2)


def _get_operator_versions(config: RunConfig, trusted: bool) -> dict[str, int]:
    specs = config.settings.architecture.get_specs(trusted=trusted)
    return {str(spec): spec.version for spec in resolve_dependencies(specs.values())}


def _replace_file(path: Path, *parts: bytes | memoryview) -> None:
    temporary_path = path.with_name(f".{path.name}.part")
    with temporary_path.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
