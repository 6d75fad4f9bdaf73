"""A cache of compiled kernels that concurrent processes, on different kinds of CPU, can share.

numba numbers a kernel's cache files in an index that it updates without a lock. Two processes that compile
at once take the same number, and from then on one signature or CPU loads the other's machine code. Here
each key has a file of its own, and there is no index.

`numba.core` is outside numba's stable API, so pyproject.toml caps numba to one minor version.
"""

import hashlib
import pickle
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def enable_caching(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Cache the compiled code of `dispatcher`, the `numba.njit` of `function`, in numba's cache directory.

    Raises:
        RuntimeError: If no cache directory is writable.
    """
    dispatcher._cache = _KernelCache(function)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Treats any failure to load as a miss, and any failure to save as a reason to compile next time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        version = numba.__version__, self._impl.locator.get_source_stamp()
        self._cache_file = _EntryFiles(Path(self.cache_path), self._impl.filename_base, repr(version))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(signature, target_context)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compile_result)


class _EntryFiles:
    """One file per key, which is numba's tuple of the signature, the CPU and a hash of the bytecode.

    A file's checksum covers `version` too, so that a stale file is a miss and is then overwritten.
    """

    def __init__(self, directory: Path, name_prefix: str, version: str) -> None:
        self._directory = directory
        self._name_prefix = name_prefix
        self._version = version.encode()

    def load(self, key: object) -> Any:
        content = self._get_path(key).read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._compute_checksum(payload):
            return None
        stored_key, compiled_code = pickle.loads(payload)
        # Different types may have the same repr.
        return compiled_code if stored_key == key else None

    def save(self, key: object, compiled_code: object) -> None:
        payload, temporary_path = dumps((key, compiled_code)), self._directory / f"{secrets.token_hex(8)}.tmp"
        try:
            temporary_path.write_bytes(self._compute_checksum(payload) + payload)
            temporary_path.replace(self._get_path(key))
        finally:
            temporary_path.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self._directory.glob(f"{self._name_prefix}.*.nbc"):
            path.unlink(missing_ok=True)

    def _get_path(self, key: object) -> Path:
        key_hash = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._directory / f"{self._name_prefix}.{key_hash}.nbc"

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._version + payload).digest()
