"""User-defined operators for tests, including ones that fail, block or are nondeterministic."""

import ctypes
import os
import secrets
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shape_engine.ops.core.result import Field
from shape_engine.ops.core.spec import Spec


@dataclass(frozen=True)
class Height(Spec[Field]):
    """The z coordinate times `gain`."""

    version = 2
    gain: float = 1.0

    def compute(self, surface):
        return Field(self.gain * surface.vertices[:, 2])

    def estimated_bytes(self, vertex_count, face_count):
        return 4 * vertex_count


@dataclass(frozen=True)
class RelativeHeight(Spec[Field]):
    """Height divided by `top`, which defaults to the maximum over the training split."""

    top: float | None = None

    def needs(self):
        return (Height(),)

    def fitted_on(self):
        return Height() if self.top is None else None

    def fit(self, results):
        return replace(self, top=max(float(result.values.max()) for result in results))

    def compute(self, height):
        return Field(height.values / self.top)


@dataclass(frozen=True)
class Misbehaving(Spec[Field]):
    """Fails on shapes with `vertex_count` vertices. `failure_mode` is "crash", "raise" or "exit"."""

    failure_mode: str = "crash"
    vertex_count: int = 12

    def compute(self, surface):
        if len(surface.vertices) == self.vertex_count:
            if self.failure_mode == "crash":
                ctypes.string_at(0)
            raise {"raise": ZeroDivisionError, "exit": SystemExit}[self.failure_mode]("bad luck")
        return Field(surface.vertices[:, 0])


@dataclass(frozen=True)
class Watched(Spec[Field]):
    """Logs each start and end in `directory`, and blocks while that contains a file named `hold`."""

    directory: str
    seconds: float = 0.0
    bytes: int = 0

    def compute(self, surface):
        self._log_event("start", surface)
        time.sleep(self.seconds)
        while Path(self.directory, "hold").exists():
            time.sleep(0.01)
        self._log_event("end", surface)
        return Field(surface.vertices[:, 1])

    def estimated_bytes(self, vertex_count, face_count):
        return self.bytes

    def read_events(self):
        """Return each logged event's name, process ID and vertex count."""
        log = Path(self.directory, "log")
        rows = map(str.split, log.read_text().splitlines()) if log.exists() else ()
        return [(event, int(pid), int(vertex_count)) for event, pid, vertex_count in rows]

    def _log_event(self, event, surface):
        with Path(self.directory, "log").open("a") as log:
            log.write(f"{event} {os.getpid()} {len(surface.vertices)}\n")


@dataclass(frozen=True)
class Arbitrary(Watched):
    """Nondeterministic, like the eigenvectors of a repeated eigenvalue."""

    def compute(self, surface):
        return Field(np.full_like(super().compute(surface).values, secrets.randbelow(2**20)))


@dataclass(frozen=True)
class Doubled(Spec[Field]):
    """Twice the result of `Arbitrary`."""

    directory: str

    def needs(self):
        return (Arbitrary(self.directory),)

    def compute(self, arbitrary):
        return Field(2 * arbitrary.values)


@dataclass(frozen=True)
class BlasThreads(Spec[Field]):
    """The size of the largest native thread pool in the computing process."""

    def compute(self, surface):
        from threadpoolctl import threadpool_info

        return Field(np.full(len(surface.vertices), max(pool["num_threads"] for pool in threadpool_info())))
