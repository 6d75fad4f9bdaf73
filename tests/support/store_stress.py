"""Races, kills and a full disk, in real processes. Tests run them briefly, and benchmarks at length."""

import itertools
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from shape_engine import api
from shape_engine.ops.core.result import Payload
from shape_engine.store.errors import StoreError
from shape_engine.store.store import open_store
from tests.support.stores import damage_in, paths_in, put_shapes, read_numbers

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        __name__,
        *(f"shape_engine.api.versions.{name}" for name in ("branch", "copy", "gc", "log", "merge", "rm")),
    ]
)


def _start(function, *arguments):
    """Run `function(report, *arguments)` in a new process. Returns it, and the end that receives reports."""
    received, sent = _processes.Pipe(duplex=False)
    process = _processes.Process(
        target=_child, args=(dict(os.environ), function, sent, arguments), daemon=True
    )
    process.start()
    sent.close()
    return process, received


def _child(environment, function, sent, arguments):
    os.environ.clear()
    os.environ.update(environment)
    function(sent.send, *arguments)


def _reports(received):
    with received:
        try:
            while True:
                yield received.recv()
        except EOFError:
            return


def run_race(url, processes, commits):
    """Each process commits its shapes one at a time. Returns the commits acknowledged, and those lost."""
    open_store(url, create=True)
    start = _processes.Barrier(processes)
    racers = [_start(_commit_many, url, start, racer * commits, commits) for racer in range(processes)]
    acknowledged = dict(report for _, received in racers for report in _reports(received))
    for process, _ in racers:
        process.join()
    store = open_store(url)
    history, shapes = {entry.commit for entry in api.log("d", store=store)}, read_numbers(store.dataset("d"))
    assert damage_in(store) == []
    lost = [
        number
        for number, commit in acknowledged.items()
        if commit not in history or shapes.get(f"s{number}") != number
    ]
    return len(acknowledged), len(lost)


def _commit_many(report, url, start, first, count):
    store = open_store(url)
    start.wait()
    for number in range(first, first + count):
        report((number, put_shapes(store, {f"s{number}": number})))


def kill_repeatedly(url, mirror_url, job, kills, seed=0):
    """SIGKILL `job` ("commit", "merge", "copy" or "gc") at random moments while it is at work.

    After each kill both stores must verify and hold all that was acknowledged, and a rerun must finish.
    Returns how many runs it took to land that many kills.
    """
    chance = random.Random(seed)
    store, mirror = open_store(url, create=True), open_store(mirror_url, create=True)
    expected = {"s0": 0}
    put_shapes(store, expected)
    duration, landed, run = None, 0, 0
    while landed < kills:
        run += 1
        new = {f"s{number}": number for number in range(10 * run, 10 * run + 3)}
        expected |= _prepare(store, job, new, run)
        before = read_numbers(store.dataset("d"))
        process, received = _start(_work, job, url, mirror_url, new)
        received.recv()
        started = time.monotonic()
        # The first run is left alone; it, and any other that finishes, shows how long one takes.
        received.poll(duration and chance.uniform(0, duration))
        if received.poll():
            duration = time.monotonic() - started
        process.kill()
        process.join()
        acknowledged = list(_reports(received))
        landed += not acknowledged
        assert process.exitcode in (0, -9)
        assert damage_in(open_store(url)) == damage_in(open_store(mirror_url)) == []
        assert read_numbers(store.dataset("d")) in ([expected] if acknowledged else [before, expected])
        # A killed collector's sweep would make the rerun wait for it to lapse, and its lease keeps garbage.
        for folder in "sweeps", "leases":
            store.backend.delete(paths_in(store, folder))
        if not acknowledged:
            _work(lambda _: None, job, url, mirror_url, new)
        assert read_numbers(open_store((mirror if job == "copy" else store).url).dataset("d")) == expected
    return run


def _prepare(store, job, new, run):
    """Give the job something to do, and return the shapes that main will have gained after it."""
    if job == "merge":
        api.branch("d", "work", force=True, store=store)
        put_shapes(store, new, branch="work")
        put_shapes(store, {"s0": run})
        return new | {"s0": run}
    if job == "gc":
        for shift in 3, 6:
            put_shapes(store, {"s0": 10 * run + shift})
            put_shapes(store, {name: number + shift for name, number in new.items()}, "garbage")
        api.rm("garbage", everything=True, store=store)
        put_shapes(store, {"s0": 0})
        return {}
    if job == "copy":
        put_shapes(store, new)
    return new


def _work(report, job, url, mirror_url, new):
    store, mirror = open_store(url), open_store(mirror_url)
    jobs = {
        "commit": lambda: put_shapes(store, new),
        "merge": lambda: api.merge("d@work", store=store),
        "copy": lambda: api.copy("d", mirror, store=store),
        "gc": lambda: api.gc(grace=0, expire=0, store=store),
    }
    report("starting")
    jobs[job]()
    report("done")


def fill_small_disk(folder, kilobytes):
    """Run `_fill` on a private file system of that size. None if this user may not mount one."""
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs -o size={kilobytes}k tmpfs "$0" && exec "$@"',
        folder,
    ]
    if (
        not shutil.which("unshare")
        or subprocess.run([*mount, "true"], capture_output=True, check=False).returncode
    ):
        return None
    code = f"from {__name__} import _fill; import sys; _fill(sys.argv[1])"
    return subprocess.run(
        [*mount, sys.executable, "-c", code, folder],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )


def _fill(folder):
    """Let a commit, a merge and a copy run out of space at every block, then have gc free a full disk."""
    with tempfile.TemporaryDirectory() as elsewhere:
        source, store = open_store(elsewhere, create=True), open_store(f"{folder}/shapes", create=True)
        put_shapes(source, {"x": 8, "y": 9}, "copied")
        put_shapes(store, {"a": 1})
        put_shapes(store, {"b": 2}, branch="work")
        with store.create_lease() as lease:
            store.open_writer(lease.id).put(Payload({"garbage": np.ones(10_000)}, {}))
        failures = 0
        for job, after in [
            (lambda: put_shapes(store, {"c": 3}), {"a": 1, "c": 3}),
            (lambda: api.merge("d@work", store=store), {"a": 1, "b": 2, "c": 3}),
            (lambda: api.copy("copied", store, store=source), {"a": 1, "b": 2, "c": 3}),
        ]:
            before = read_numbers(store.dataset("d"))
            for blocks in itertools.count():
                _leave_free(folder, blocks)
                try:
                    job()
                    break
                except StoreError as error:
                    assert "No space left" in str(error)
                    failures += 1
                assert read_numbers(store.dataset("d")) == before
                assert damage_in(store) == paths_in(store, "staging") == []
            assert read_numbers(store.dataset("d")) == after
        assert read_numbers(store.dataset("copied")) == {"x": 8, "y": 9}
        _leave_free(folder, 0)
        assert api.gc(grace=0, store=store).size > 80_000
        assert damage_in(store) == []
        print(failures)


def _leave_free(folder, blocks):
    ballast = Path(folder, "ballast")
    ballast.unlink(missing_ok=True)
    space = os.statvfs(folder)
    ballast.write_bytes(bytes((space.f_bavail - blocks) * space.f_frsize))
