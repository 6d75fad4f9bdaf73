import json
import os
import pickle
import shlex
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import shape_engine as se
from shape_engine import api
from shape_engine.errors import NotFoundError, UsageError
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.ops.core.spec import CleanedSurface, resolve_dependencies
from shape_engine.store.backends import disk, fsync
from shape_engine.store.entry import Entry, StoredOperator
from shape_engine.store.errors import CorruptionError, StoreError
from shape_engine.store.manifest import make_constant_change
from shape_engine.store.objects import compute_object_ref
from shape_engine.store.ref_updates import set_ref
from shape_engine.store.store import open_store
from tests.support.command_line import run_cli
from tests.support.custom_specs import Height, RelativeHeight
from tests.support.shapes import make_blob
from tests.support.stores import (
    flip_bit,
    get_chunk_path,
    make_cloud,
    make_payload,
    put_operator,
    put_shapes,
    read_numbers,
)


def put_computed(store, name, shape, specs):
    """Commit `shape` with the results of `specs`, and return its record."""
    operators = Operators(shape)
    with store.create_lease() as lease:
        writer = store.open_writer(lease.id)
        entry = Entry(writer.put(shape.pack()), operators.placement)
        for spec in resolve_dependencies(specs):
            key = entry.compute_key(spec)
            stored = StoredOperator(
                spec.version, key, writer.publish_result(key, operators.cleaned(spec).pack())[0]
            )
            entry = replace(entry, operators={**entry.operators, str(spec): stored})
        store.commit("d", {name: make_constant_change(entry)}, message="Compute", lease=lease)
    return store.dataset("d")[name]


def test_dataset_is_pinned_to_its_commit(any_store):
    first_commit = put_shapes(any_store, {"s10": 1, "s9": 2}, split="train")
    pinned_dataset = se.open(any_store.url).dataset("d")
    put_shapes(any_store, {"s10": None, "s9": 3, "s100": 4}, split="test")
    assert list(read_numbers(pinned_dataset).items()) == [("s9", 2), ("s10", 1)]
    assert (
        read_numbers(pickle.loads(pickle.dumps(pinned_dataset)))
        == read_numbers(any_store.dataset(f"d@{first_commit[:7]}"))
        == read_numbers(pinned_dataset)
    )
    head = any_store.dataset("d")
    assert (read_numbers(head), len(head), head.branch) == ({"s9": 3, "s100": 4}, 2, "main")
    assert (head.names("test"), head.names("train"), head.names("all")) == (
        ["s9", "s100"],
        [],
        ["s9", "s100"],
    )


def test_commit_records_provenance_and_no_op_creates_none(store, monkeypatch):
    monkeypatch.setenv("ENGINE_AUTHOR", "Ada")
    head = put_shapes(store, {"a": 1})
    commit = store.history.get_commit(head)
    assert commit.author == "Ada"
    assert commit.versions["numpy"] == np.__version__
    assert put_shapes(store, {"a": 1, "never there": None}) == head


def test_commit_records_only_the_engines_own_command(store, monkeypatch):
    monkeypatch.setattr("sys.argv", ["upload.py", "--token=secret"])
    monkeypatch.setenv("ENGINE_STORE", store.url)
    put_shapes(store, {"my scan": 1, "b": 2, "c": 3})
    run_cli("rm d 'my scan'")
    api.rm("d", "b")
    assert [entry.command for entry in api.log("d")] == ["", "engine rm d 'my scan'", ""]
    assert run_cli("log d --verbose").count("(Python API)") == 2


def test_new_branch_starts_from_main_and_tag_rejects_commits(store):
    head = put_shapes(store, {"a": 1})
    put_shapes(store, {"b": 2}, branch="more")
    assert (read_numbers(store.dataset("d@more")), read_numbers(store.dataset("d"))) == (
        {"a": 1, "b": 2},
        {"a": 1},
    )
    set_ref(store, "d", "tag", "v1", head)
    with pytest.raises(UsageError, match="d@v1 is a tag"):
        put_shapes(store, {"c": 3}, branch="v1")


def test_unknown_names_suggest_the_nearest(store):
    put_shapes(store, {"horse": 1}, "faust")
    other_commit = put_shapes(store, {"cat": 2}, "tosca")
    for name, hint in (
        ("fuast", "'faust'"),
        ("faust@mian", "'main'"),
        (f"faust@{other_commit}", "no branch, tag or commit"),
    ):
        with pytest.raises(NotFoundError, match=hint):
            store.dataset(name)
    with pytest.raises(NotFoundError, match="'horse'"):
        store.dataset("faust")["hose"]


def test_user_names_round_trip_and_cannot_escape_their_directory(any_store):
    names = ["a/../../b", "Größe 100%", "a%2Fb", "a+b?c#d"]
    for name in names:
        put_shapes(any_store, {f"../{name}\udcff": 1}, name, branch=name)
    assert set(any_store.list_datasets()) == set(names)
    assert all(list(any_store.dataset(f"{name}@{name}")) == [f"../{name}\udcff"] for name in names)
    assert all(info.path.count("/") == 4 for info in any_store.backend.walk("refs"))
    for name in "", "..", "a@b", "-x", "a\nb", " a", "é" * 100:
        with pytest.raises(UsageError):
            any_store.commit(name, {}, message="")


def test_open_rejects_non_stores_and_newer_formats(tmp_path, store):
    with pytest.raises(NotFoundError, match="no store at"):
        open_store(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    with pytest.raises(StoreError, match="contains other files"):
        open_store(tmp_path, create=True)
    with pytest.raises(UsageError, match="gs://"):
        open_store("gs://bucket")
    Path(store.url, "store.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(StoreError, match=r"format 2.*upgrade"):
        open_store(store.url, create=True)


def test_default_location_and_concurrent_creation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        stores = list(pool.map(lambda _: open_store(create=True), range(8)))
    assert {(store.url, store.identity) for store in stores} == {
        (str(tmp_path / "shapes.store"), stores[0].identity)
    }
    monkeypatch.setenv("ENGINE_STORE", "elsewhere")
    assert open_store(create=True).url == str(tmp_path / "elsewhere")


def test_record_matches_in_memory_results_in_source_indexing(store):
    blob = make_blob(subdivisions=1)
    shape = se.Shape(np.vstack([[9, 9, 9], blob.vertices]), blob.faces + 1)
    record = put_computed(store, "a", shape, [RelativeHeight(top=2)])
    assert len(record.cleaned(Height()).values) == len(blob.vertices)
    np.testing.assert_array_equal(record[Height()].values, Operators(shape)[Height()].values)
    np.testing.assert_array_equal(record[RelativeHeight()].values, record[Height()].values / 2)
    assert Height() in record
    assert Height(gain=2) not in record


def test_old_result_is_readable_but_stale_after_a_version_change(store, monkeypatch):
    record = put_computed(store, "a", make_blob(subdivisions=1), [RelativeHeight(top=2)])
    before = record[Height()].values
    monkeypatch.setattr(Height, "version", 3)
    np.testing.assert_array_equal(record[Height()].values, before)
    assert record.entry.find_missing([RelativeHeight(top=2)]) == [Height(), RelativeHeight(top=2)]


def test_missing_operator_error_contains_the_compute_command(store):
    put_shapes(store, {"a": 1}, "my scans")
    with pytest.raises(NotFoundError) as error:
        store.dataset("my scans")["a"][Height()]
    assert shlex.split(str(error.value).splitlines()[-1]) == [
        *("engine", "compute", "--store", store.url, "--dataset", "my scans", "--op", str(Height()))
    ]


@pytest.mark.parametrize("corrupt", [flip_bit, lambda store, path: store.backend.delete([path])])
def test_corruption_error_names_the_shape_and_the_operator(any_store, corrupt):
    put_shapes(any_store, {"horse": 1})
    put_operator(any_store, "horse", CleanedSurface(), [1.0])
    put_operator(any_store, "horse", Height(), [2.0])
    record = any_store.dataset("d")["horse"]
    corrupt(any_store, get_chunk_path(record.entry.operators[str(Height())].object))
    with pytest.raises(CorruptionError, match=f"{Height()} of horse in the dataset d"):
        record.cleaned(Height())


def test_commit_rejects_a_missing_object(store):
    with pytest.raises(CorruptionError, match="the shape of a is not in the store"):
        store.commit(
            "d", {"a": make_constant_change(Entry(compute_object_ref(make_cloud(1).pack())))}, message=""
        )
    assert store.list_datasets() == []


@pytest.mark.parametrize(
    ("umask", "directory_mode", "file_mode"), [(0o002, 0o2775, 0o664), (0o077, 0o700, 0o600)]
)
def test_files_follow_the_umask_and_the_group(tmp_path, umask, directory_mode, file_mode):
    old_umask = os.umask(umask)
    try:
        (tmp_path / "lab").mkdir()
        group = 4242 if os.getuid() == 0 else max([os.getgid(), *os.getgroups()])
        os.chown(tmp_path / "lab", -1, group)
        store = open_store(tmp_path / "lab", create=True)
        put_shapes(store, {"a": 1})
        with store.create_lease() as lease:
            store.open_writer(lease.id).publish_result("0" * 64, make_payload())
            statuses = [path.stat() for path in (tmp_path / "lab").rglob("*")]
    finally:
        os.umask(old_umask)
    assert {stat.S_IMODE(info.st_mode) for info in statuses} == {directory_mode, file_mode}
    assert umask == 0o077 or {info.st_gid for info in statuses} == {group}


@pytest.mark.parametrize(("is_local", "shape_count"), [(False, 2), (True, 2), (True, 70)])
def test_commit_contents_are_synced_before_the_ref_update(tmp_path, monkeypatch, is_local, shape_count):
    """Model a power failure: a file survives only if it was synced, and a name if its directory was."""
    root, synced_files, synced_names, unsynced = tmp_path / "shapes", set(), set(), []

    def record_sync(*paths):
        for path in paths:
            synced_files.add(path.stat().st_ino)
            if path.is_dir():
                synced_names.update((path.stat().st_ino, child.name) for child in path.iterdir())

    def record_unsynced(*directories):
        for path in (path for directory in directories for path in (root / directory).rglob("*")):
            is_name_synced = (path.parent.stat().st_ino, path.name) in synced_names
            if not is_name_synced or (path.is_file() and path.stat().st_ino not in synced_files):
                unsynced.append(path)

    def check_and_create(backend, *arguments):
        record_unsynced("objects", "manifests", "commits")
        return create(backend, *arguments)

    create = disk.Disk.create
    monkeypatch.setattr(fsync, "_fsync_path", record_sync)
    monkeypatch.setattr(disk, "sync_volume", lambda directory: record_sync(directory, *directory.rglob("*")))
    monkeypatch.setattr(disk, "find_volume_id", lambda _: "here" if is_local else None)
    store = open_store(root, create=True)
    monkeypatch.setattr(disk.Disk, "create", check_and_create)
    put_shapes(store, {f"s{number}": number for number in range(shape_count)})
    record_unsynced("refs")
    assert unsynced == []
    assert len(synced_files) > 5 * shape_count
