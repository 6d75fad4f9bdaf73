"""The lock-free protocol between writers and the garbage collector.

A writer records a claim on the hashes that it is about to use, then looks for a sweep that lists them. The
collector records a sweep of the hashes that it is about to delete, then looks for claims. At least one sees
the other: the collector skips what is claimed, and a writer waits for the sweep to end before it checks
what still exists.
"""

import threading
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Self

from .backends.base import Backend
from .backends.request_hook import use_request_hook
from .errors import StoreError
from .layout import is_hash, is_temporary_name, make_staging_path, make_temporary_name

# The lifetimes after the last renewal. A killed collector blocks writers for up to SWEEP_SECONDS.
LEASE_SECONDS = 600.0
SWEEP_SECONDS = 30.0


class _Heartbeat:
    """A file that a thread rewrites during the `with` block, to show that its owner is alive."""

    def __init__(self, backend: Backend, directory: str, lifetime: float, content: bytes = b"") -> None:
        self.id = make_temporary_name(backend.get_volume_id())
        self._backend = backend
        self._path = f"{directory}/{self.id}"
        self._lifetime = lifetime
        self._content = content
        self._renewal_time = time.time()
        self._has_expired = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._renew_periodically, name=self._path, daemon=True)

    def __enter__(self) -> Self:
        self._renew()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        # A file that cannot be deleted expires by itself.
        with suppress(StoreError):
            self._release()

    @property
    def is_valid(self) -> bool:
        """Whether every renewal came within half the lifetime. Suspending the process can invalidate it."""
        return not self._has_expired and time.time() - self._renewal_time < self._lifetime / 2

    def _renew(self) -> None:
        start_time = time.time()
        self._backend.write({self._path: [self._content]}, durable=False)
        self._has_expired, self._renewal_time = not self.is_valid, start_time

    def _renew_periodically(self) -> None:
        while not self._stop_event.wait(self._lifetime / 10):
            with suppress(StoreError):
                self._renew()

    def _release(self) -> None:
        self._backend.delete([self._path])


class Lease(_Heartbeat):
    """A context manager that protects the hashes claimed under its `id` from garbage collection."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, "leases", LEASE_SECONDS)

    def claim(self, hashes: Collection[str]) -> None:
        """Call `claim_hashes` under this lease."""
        claim_hashes(self._backend, self.id, hashes)

    def _release(self) -> None:
        super()._release()
        self._backend.delete_directory(f"claims/{self.id}")


class Sweep(_Heartbeat):
    """A context manager that blocks the writers that claim any of `hashes`.

    Inside the block, a request or its retry raises StoreError instead of being sent once the sweep is not
    valid. That leaves the last request half of SWEEP_SECONDS to take effect before writers stop waiting.
    """

    def __init__(self, backend: Backend, hashes: Collection[str]) -> None:
        super().__init__(backend, "sweeps", SWEEP_SECONDS, "\n".join(hashes).encode())
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            super().__enter__()
        except StoreError:
            # An empty sweep covers every hash, and still fits on a full disk.
            self._content = b""
            super().__enter__()
        self._cleanup.enter_context(use_request_hook(self._require_valid))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        super().__exit__()

    def _require_valid(self) -> None:
        if not self.is_valid:
            raise StoreError(
                f"garbage collection stopped, because it was suspended or could not write to "
                f"{self._backend.url} for {self._lifetime / 2:g} s. Nothing in use was deleted; run it again"
            )


def claim_hashes(backend: Backend, lease_id: str, hashes: Collection[str]) -> None:
    """Protect objects, manifest nodes or commits for the duration of a lease.

    Blocks while a sweep lists any of `hashes`. Whichever of them exists on return, or is written
    afterwards, will not be collected.
    """
    if not hashes:
        return
    # A single hash goes in the file name, which saves the collector a read.
    name, content = next(iter(hashes)), b""
    if len(hashes) > 1:
        name, content = make_temporary_name(), "\n".join(hashes).encode()
    backend.write({f"claims/{lease_id}/{name}": [content]}, durable=False)
    for sweep_id in filter(is_temporary_name, backend.list_children("sweeps")):
        sweep = backend.read(f"sweeps/{sweep_id}")
        if sweep == b"" or (sweep and not set(sweep.decode(errors="replace").split()).isdisjoint(hashes)):
            _wait_until_released(backend, f"sweeps/{sweep_id}")


def read_claims(backend: Backend, now: float) -> set[str]:
    """Return the hashes claimed under the leases that are active at storage time `now`."""
    hashes: set[str] = set()
    for lease_id in _list_active_leases(backend, now):
        for name in backend.list_children(f"claims/{lease_id}"):
            path = f"claims/{lease_id}/{name}"
            hashes.update([name] if is_hash(name) else (backend.read(path) or b"").decode().split())
    return hashes


def delete_expired_leases(backend: Backend, now: float) -> None:
    """Delete the leases, claims and sweeps of dead processes, as of storage time `now`."""
    # List the claims before the leases, so that a lease created in between keeps its claims.
    lease_ids = set(filter(is_temporary_name, backend.list_children("claims")))
    for lease_id in lease_ids - _list_active_leases(backend, now):
        backend.delete_directory(f"claims/{lease_id}")
    for directory in "leases", "sweeps":
        ages = _list_heartbeat_ages(backend, directory, now)
        backend.delete([f"{directory}/{name}" for name, age in ages.items() if age >= LEASE_SECONDS])


def get_storage_time(backend: Backend) -> float:
    """Return the Unix time by the clock that timestamps the store's files, which may differ from ours."""
    path = make_staging_path()
    backend.write({path: []}, durable=False)
    info = backend.stat(path)
    backend.try_delete(path)
    return info.modified if info else get_storage_time(backend)


def _list_active_leases(backend: Backend, now: float) -> set[str]:
    return {name for name, age in _list_heartbeat_ages(backend, "leases", now).items() if age < LEASE_SECONDS}


def _list_heartbeat_ages(backend: Backend, directory: str, now: float) -> dict[str, float]:
    ages = {info.path.removeprefix(f"{directory}/"): now - info.modified for info in backend.walk(directory)}
    return {name: age for name, age in ages.items() if is_temporary_name(name)}


def _wait_until_released(backend: Backend, sweep_path: str) -> None:
    delay = 0.005
    while (info := backend.stat(sweep_path)) and get_storage_time(backend) - info.modified < SWEEP_SECONDS:
        time.sleep(delay := min(2 * delay, 1))
