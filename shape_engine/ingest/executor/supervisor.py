"""The supervisor of a loopback cluster: it runs a Dask scheduler and restarts workers that exit.

Usage: python -m shape_engine.ingest.executor.supervisor START_METHOD

It is a separate program, so that no start method imports the user's script. It stops when its stdin closes,
which happens however the coordinator exits, including on SIGKILL. With the fork start method it imports the
numerical libraries once, so that starting or replacing a worker takes milliseconds.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any

import dask
from distributed import Scheduler, Security, Worker

from ...ops.core.registry import load_registry
from .cluster import REQUEST_BYTES

_LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "protocol": "tls", "dashboard_address": "127.0.0.1:0"}
_DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Report a crash at once, and never infer one from a timeout: native code can hold the GIL for minutes.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.work-stealing": False,
    # By default Dask's monitors take the GIL from the computation a hundred times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
_PRELOADED_MODULES = ("numba", "scipy.linalg", "scipy.spatial", ".preflight", "..file_jobs")
_STDIN = 0
_EXIT_CANNOT_START = 75
_POLL_INTERVAL_SECONDS = 0.05

type _ServerFunction = Callable[..., Coroutine[Any, Any, None]]


def run_supervisor(start_method: str) -> None:
    """Write the scheduler's address and TLS keys to stdout, then keep the worker count that stdin requests.

    Returns on a request for 0 workers, at the end of stdin, when the scheduler exits, or when a worker
    cannot start.

    Args:
        start_method: the `multiprocessing` start method of the scheduler and the workers.
    """
    context: Any = multiprocessing.get_context(start_method)

    def start_process(server: _ServerFunction, *arguments: Any) -> Any:
        process = context.Process(target=_run_server, args=(server, *arguments))
        process.start()
        return process

    coordinator_pipe = os.dup(1)
    # Redirect stdout to stderr, so that what an operator prints stays out of the command's results.
    os.dup2(2, 1)
    # A reader thread would be unsafe with fork, and on Windows would block every other call on the pipe.
    os.set_blocking(_STDIN, False)
    receiver, sender = context.Pipe(duplex=False)
    scheduler, workers = start_process(_run_scheduler, sender), list[Any]()
    sender.close()
    # Windows may keep the files of a killed worker locked for a moment.
    with tempfile.TemporaryDirectory(prefix="shape-engine-", ignore_cleanup_errors=True) as directory:
        try:
            if start_method == "fork":
                for module in _PRELOADED_MODULES:
                    import_module(module, __package__)
                load_registry()
                gc.freeze()
            address, security = receiver.recv()
            # If the coordinator has exited already, the loop below reads the end of stdin.
            with suppress(OSError), os.fdopen(coordinator_pipe, "wb") as pipe:
                pickle.dump((address, security), pipe)
            size = 0
            while scheduler.is_alive() and all(worker.exitcode != _EXIT_CANNOT_START for worker in workers):
                workers = [worker for worker in workers if worker.exitcode in (None, _EXIT_CANNOT_START)]
                while len(workers) < size:
                    workers.append(start_process(_run_worker, security, address, directory))
                if start_method == "fork":
                    wait([_STDIN, *(process.sentinel for process in (scheduler, *workers))])
                else:
                    # Windows cannot wait on an anonymous pipe. The delay is small next to a worker's imports.
                    time.sleep(_POLL_INTERVAL_SECONDS)
                with suppress(BlockingIOError):
                    if not (size := int.from_bytes(os.read(_STDIN, REQUEST_BYTES))):
                        return
        finally:
            for process in scheduler, *workers:
                process.kill()
            for process in scheduler, *workers:
                process.join()


async def _run_scheduler(sender: Connection) -> None:
    # A Dask cluster runs any code that it receives, and other users of the machine can connect to loopback.
    security = Security.temporary()
    async with Scheduler(security=security, port=0, dashboard=False, **_LOOPBACK) as scheduler:
        sender.send((scheduler.address, security))
        await scheduler.finished()


async def _run_worker(security: Security, address: str, directory: str) -> None:
    # The dispatcher budgets the memory of the whole machine, so a worker has no limit of its own.
    options = {"nthreads": 1, "memory_limit": 0, "local_directory": directory, **_LOOPBACK}
    try:
        worker = await Worker(address, security=security, **options)
    except (OSError, RuntimeError) as error:
        # This exit code stops the supervisor, because a replacement would fail in the same way.
        logging.getLogger(__name__).error("A worker could not start: %s", error)
        os._exit(_EXIT_CANNOT_START)
    await worker.finished()


def _run_server(server: _ServerFunction, *arguments: Any) -> None:
    """The entry point of a child process."""
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    dask.config.set(_DASK_CONFIG)
    logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
    # Tornado requires a selector event loop, which is not the default on Windows.
    asyncio.run(server(*arguments), loop_factory=asyncio.SelectorEventLoop)


def _exit_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os._exit(1)


if __name__ == "__main__":
    run_supervisor(sys.argv[1])
    # Skip interpreter shutdown, which the coordinator would wait for.
    os._exit(0)
