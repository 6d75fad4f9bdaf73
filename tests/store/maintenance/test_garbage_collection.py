import os
import shutil
import threading
import time
from pathlib import Path

import pytest

from shape_engine import api
from shape_engine.errors import NotFoundError
from shape_engine.store import leases
from shape_engine.store.backends import fsync
from shape_engine.store.backends.disk import Disk
from shape_engine.store.entry import Entry
from shape_engine.store.errors import CorruptionError, StoreError
from shape_engine.store.layout import get_hashed_path, make_staging_path, make_temporary_name
from shape_engine.store.manifest import make_constant_change
from shape_engine.store.store import Store, open_store
from tests.support.stores import (
    count_objects,
    find_corruption,
    flip_bit,
    list_paths,
    make_cloud,
    make_payload,
    put_shapes,
    read_numbers,
)

KEY = "cd" * 32
DAY_SECONDS = 86400


def shift_times_back(store, seconds):
    for path in Path(store.url).rglob("*"):
        os.utime(path, (0, path.stat().st_mtime - seconds))


def publish_uncommitted(store, content):
    with store.create_lease() as lease:
        return store.open_writer(lease.id).publish_result(KEY, content)[0]


def test_only_unreachable_data_is_deleted_and_dry_run_agrees(any_store):
    first = put_shapes(any_store, {"a": 1})
    put_shapes(any_store, {"a": 2})
    put_shapes(any_store, {"shared": 2, "unique": 3}, "second")
    api.rm("second", everything=True, store=any_store)
    publish_uncommitted(any_store, make_payload())
    before = list_paths(any_store, "objects")
    assert api.gc(store=any_store).size == 0
    dry_run_report = api.gc(grace=0, dry_run=True, store=any_store)
    assert list_paths(any_store, "objects") == before
    assert api.gc(grace=0, store=any_store) == dry_run_report
    assert (
        dry_run_report.commits,
        dry_run_report.manifests,
        dry_run_report.objects,
        dry_run_report.expired,
    ) == (1, 1, 2, 0)
    assert read_numbers(any_store.dataset(f"d@{first}")) == {"a": 1}
    assert find_corruption(any_store) == []
    assert list_paths(any_store, "done", "claims", "leases", "sweeps", "staging") == []


def test_grace_period_starts_at_the_removal(store):
    put_shapes(store, {"a": 1})
    shift_times_back(store, 100 * DAY_SECONDS)
    open_dataset = store.dataset("d")
    api.rm("d", everything=True, store=store)
    shift_times_back(store, 6 * DAY_SECONDS)
    api.gc(expire=0, store=store)
    assert read_numbers(open_dataset) == {"a": 1}
    shift_times_back(store, 2 * DAY_SECONDS)
    api.gc(store=store)
    assert count_objects(store) == 0


def test_expiry_skips_tags_recent_heads_and_merge_bases(store):
    commits = [put_shapes(store, {"a": number}) for number in range(5)]
    api.tag(f"d@{commits[1]}", "v1", store=store)
    api.branch(f"d@{commits[2]}", "work", store=store)
    put_shapes(store, {"b": 20}, branch="work")
    shift_times_back(store, 100 * DAY_SECONDS)
    put_shapes(store, {"a": 5})
    expired_reader = store.dataset(f"d@{commits[0]}")
    dry_run_report = api.gc(expire="30d", dry_run=True, store=store)
    assert api.gc(expire="30 days", store=store) == dry_run_report
    is_expired = [entry.expired for entry in reversed(api.log("d", store=store))]
    assert is_expired == [True, False, False, True, False, False]
    assert read_numbers(store.dataset(f"d@{commits[4]}")) == {"a": 4}
    for attempt in (
        lambda: api.tag(f"d@{commits[3]}", "late", store=store),
        lambda: read_numbers(expired_reader),
    ):
        with pytest.raises(NotFoundError, match="expired"):
            attempt()
    api.merge("d@work", store=store)
    assert read_numbers(store.dataset("d")) == {"a": 5, "b": 20}
    assert find_corruption(store) == []


def test_active_lease_protects_reused_objects_and_expired_lease_does_not(store):
    ref = publish_uncommitted(store, make_payload())
    with store.create_lease() as lease:
        assert store.open_writer(lease.id).lookup_result(KEY) == ref
        assert api.gc(grace=0, store=store).objects == 0
        Path(store.url, make_staging_path()).write_bytes(b"left by a killed writer")
        shift_times_back(store, DAY_SECONDS)
        assert api.gc(grace=0, store=store).objects == 1
        assert list_paths(store, "claims", "leases", "staging") == []
        with pytest.raises(CorruptionError, match="nothing was committed"):
            store.commit("d", {"a": make_constant_change(Entry(ref))}, message="", lease=lease)


def test_lease_is_renewed_in_the_background(store, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.05)
    with store.create_lease() as lease:
        Path(store.url, "leases", lease.id).unlink()
        deadline = time.monotonic() + 60
        while not list_paths(store, "leases"):
            assert time.monotonic() < deadline


def test_killed_collector_blocks_writers_only_until_its_sweep_expires(store):
    store.backend.write({f"sweeps/{make_temporary_name()}": []})
    shift_times_back(store, leases.SWEEP_SECONDS - 0.05)
    put_shapes(store, {"a": 1})
    assert read_numbers(store.dataset("d")) == {"a": 1}


def test_suspended_collector_stops_deleting(store):
    with leases.Sweep(store.backend, [KEY]), pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + leases.SWEEP_SECONDS)
        with pytest.raises(StoreError, match="suspended"):
            store.backend.delete(["store.json"])
        with pytest.raises(StoreError, match="suspended"):
            store.backend.delete_directory("objects")
        with pytest.raises(StoreError, match="suspended"):
            store.backend.write({f"expired/{KEY}": []})
    assert list_paths(store, "sweeps", "expired") == []


def test_nothing_is_collected_while_a_manifest_is_unreadable(store):
    put_shapes(store, {"a": 1})
    flip_bit(store, get_hashed_path("manifests", store.dataset("d").manifest), 20)
    with pytest.raises(CorruptionError, match="cannot determine what is still in use"):
        api.gc(grace=0, store=store)
    assert count_objects(store) == 1


class InterruptibleDisk(Disk):
    """Calls `interruption` before its `step`th operation on files."""

    def __init__(self, store, step, interruption):
        super().__init__(Path(store.url))
        self.remaining, self.interruption = step, interruption

    def __getattribute__(self, name):
        if name in ("list_children", "create", "delete", "delete_directory", "write", "write_directory"):
            self.remaining -= 1
            if self.remaining == -1:
                self.interruption()
        return super().__getattribute__(name)


def reuse_and_commit(store, _):
    with store.create_lease() as lease:
        writer = store.open_writer(lease.id)
        ref = writer.lookup_result(KEY) or writer.publish_result(KEY, make_cloud(7).pack())[0]
        store.commit("d", {"b": make_constant_change(Entry(ref))}, message="", lease=lease)
    return "d", {"a": 2, "b": 7}


def tag_old_commit(store, commits):
    api.tag(f"d@{commits['old']}", "v1", store=store)
    return "d@v1", {"a": 1}


def restore_removed_branch(store, commits):
    api.branch(f"d@{commits['removed']}", "back", store=store)
    return "d@back", {"a": 2, "c": 3}


@pytest.mark.parametrize("job", [reuse_and_commit, tag_old_commit, restore_removed_branch])
@pytest.mark.parametrize("paused", ["collector", "writer"])
def test_writer_and_collector_are_safe_in_every_interleaving(store, tmp_path, monkeypatch, job, paused):
    """One side is paused before each of its steps in turn, while its peer runs as far as it can."""
    monkeypatch.setattr(fsync, "_fsync_path", lambda _: None)
    commits = {"old": put_shapes(store, {"a": 1})}
    put_shapes(store, {"a": 2})
    commits["removed"] = put_shapes(store, {"c": 3}, branch="work")
    api.branch("d", "work", delete=True, store=store)
    publish_uncommitted(store, make_cloud(7).pack())
    blocked, wait_until_released = threading.Event(), leases._wait_until_released
    monkeypatch.setattr(
        leases, "_wait_until_released", lambda *arguments: (blocked.set(), wait_until_released(*arguments))
    )
    outcomes = []

    def run_writer(trial_store):
        try:
            outcomes.append(job(trial_store, commits))
        except NotFoundError:
            outcomes.append(None)

    def run_collector(trial_store):
        api.gc(grace=0, expire=0, store=trial_store)

    def run_concurrently(run, trial_store):
        try:
            run(trial_store)
        finally:
            blocked.set()

    first, second = (run_collector, run_writer) if paused == "collector" else (run_writer, run_collector)
    for step in range(1000):
        trial_store = open_store(shutil.copytree(store.url, tmp_path / str(step), copy_function=os.link))
        thread = threading.Thread(target=run_concurrently, args=(second, trial_store))
        blocked.clear()
        first(
            Store(
                InterruptibleDisk(trial_store, step, lambda thread=thread: (thread.start(), blocked.wait())),
                "",
            )
        )
        if thread.ident is None:
            break
        thread.join()
        assert len(outcomes) == step + 1
        assert find_corruption(trial_store) == []
        if outcomes[-1]:
            assert read_numbers(open_store(trial_store.url).dataset(outcomes[-1][0])) == outcomes[-1][1]
    # Restoring a commit that is being collected may fail; a new commit never does.
    assert any(outcomes)
    assert all(outcomes) == (job is reuse_and_commit)
