"""The connection to Dask: to the user's scheduler, or to a loopback cluster started for one run."""

import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from ...errors import EngineError, UsageError

# The size of a request to the supervisor: the number of workers to keep, or 0 to stop.
REQUEST_BYTES = 4

_START_METHOD_VARIABLE = "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# By default glibc unmaps each large temporary array, and the next allocation page-faults again.
_MALLOC_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20)}


class Cluster:
    """Dask workers that run functions. No process is started, and Dask is not imported, until first use.

    Args:
        workers: the size of the loopback cluster. By default it grows with the job count, up to the cores.
        scheduler: the address of an existing scheduler to use instead.

    Raises:
        UsageError: if both are set, or `workers` is less than 1.
    """

    def __init__(self, workers: int | None = None, scheduler: str | None = None) -> None:
        if workers is not None and scheduler is not None:
            raise UsageError("set `workers` for local workers or `scheduler` for a cluster, not both")
        if workers is not None and workers < 1:
            raise UsageError(f"`workers` must be at least 1, not {workers}")
        self.scheduler = scheduler
        self._fixed_size = workers
        self._job_count = self._requested_size = 0
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()

    def start(self, job_count: int) -> None:
        """Start the loopback cluster in the background, or let it grow to run `job_count` jobs.

        Raises:
            UsageError: if the environment selects a start method that this platform lacks.
        """
        if self.scheduler is None and self._supervisor is None:
            self._supervisor = self._cleanup.enter_context(_start_supervisor())
            # Closing the pipe is not enough if this process has forked since, so send a stop request.
            self._cleanup.callback(self._request_workers, 0)
        self._job_count = max(self._job_count, job_count)

    def choose_thread_count(self, work_fraction: float) -> int:
        """Return the BLAS threads for a job with this fraction of the work: 1 on a user-sized cluster."""
        return 1 if self.scheduler or self._fixed_size else max(1, round(work_fraction * _count_cores()))

    def close(self) -> None:
        """Disconnect, and stop the loopback cluster."""
        self._cleanup.close()

    def poll_workers(self) -> dict[str, int]:
        """Return the thread count of each connected worker, by address, and request any missing workers.

        Raises:
            EngineError: if the scheduler cannot be reached.
        """
        if self._supervisor:
            size = self._fixed_size or min(_count_cores(), self._job_count)
            if size > self._requested_size:
                self._request_workers(size)
        client = self._client
        with suppress(OSError):
            if client.status == "running" and not (self._supervisor and self._supervisor.poll() is not None):
                return dict(client.nthreads())
        raise EngineError("lost the connection to the Dask scheduler; run the command again to resume")

    def submit[T](self, address: str, function: Callable[..., T], *arguments: bytes) -> Future[T]:
        """Run `function` on the worker at `address`. `arguments` are pickles, opaque to the scheduler."""
        import asyncio

        key = f"{function.__name__}-{uuid4().hex}"
        dask_future = self._client.submit(function, *arguments, key=key, workers=[address])

        async def wait_for_result() -> Any:
            try:
                return await dask_future
            finally:
                # This also removes a task that is cancelled before it starts.
                dask_future.release()

        return asyncio.run_coroutine_threadsafe(wait_for_result(), self._client.loop.asyncio_loop)

    def serialize(self, value: object, classes: Iterable[type] = ()) -> bytes:
        """Pickle `value` for a worker. The modules of `classes` are pickled by value unless installed."""
        import cloudpickle

        with ExitStack() as registrations:
            # Loopback workers have this process's import path, so they can import any of its modules.
            for module in {sys.modules.get(cls.__module__) for cls in classes} if self.scheduler else ():
                if module and not _is_installed(module):
                    cloudpickle.register_pickle_by_value(module)
                    registrations.callback(cloudpickle.unregister_pickle_by_value, module)
            return bytes(cloudpickle.dumps(value))

    def _request_workers(self, size: int) -> None:
        assert self._supervisor and self._supervisor.stdin
        self._requested_size = size
        # If the supervisor has exited, the error is EPIPE on POSIX and EINVAL on Windows.
        with suppress(OSError):
            os.write(self._supervisor.stdin.fileno(), size.to_bytes(REQUEST_BYTES))

    @cached_property
    def _client(self) -> Any:
        from distributed import Client

        address, security = self.scheduler, None
        if self._supervisor and self._supervisor.stdout:
            try:
                address, security = pickle.load(self._supervisor.stdout)
            except EOFError:
                raise EngineError("the worker processes did not start") from None
        # Dask would log a warning for each lost worker, which the dispatcher handles.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            self._cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            client = Client(address, security=security, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise EngineError(f"cannot connect to the Dask scheduler at {address}: {error}") from error
        self._cleanup.callback(client.close)
        return client


def _start_supervisor() -> subprocess.Popen[bytes]:
    # Dask's own default is spawn, so only an explicit setting in the environment overrides fork.
    method = os.environ.get(_START_METHOD_VARIABLE) or ("fork" if sys.platform == "linux" else "spawn")
    if method not in (methods := multiprocessing.get_all_start_methods()):
        raise UsageError(f"{_START_METHOD_VARIABLE} is {method!r}; expected one of {', '.join(methods)}")
    overrides = dict.fromkeys(_THREAD_VARIABLES, "1") | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.supervisor", method],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_MALLOC_VARIABLES | os.environ | overrides,
        # Ctrl-C must reach only the coordinator, which then stops the cluster. Windows ignores the first
        # option, and only Windows has the flag of the second.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _count_cores() -> int:
    """Dask's count, which respects the affinity mask and a container's CPU limit."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


def _is_installed(module: ModuleType) -> bool:
    is_engine_module = module.__name__.partition(".")[0] == __name__.partition(".")[0]
    return is_engine_module or "site-packages" in Path(getattr(module, "__file__", None) or "").parts
