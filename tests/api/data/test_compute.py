import shlex
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner

import shape_engine as se
from shape_engine import api
from shape_engine.cli.main import main
from shape_engine.errors import NotFoundError, UsageError
from shape_engine.ops.core.result import Field
from shape_engine.ops.core.spec import Spec
from shape_engine.store.backends.disk import Disk
from shape_engine.store.errors import StoreError
from tests.support.clusters import write_blobs
from tests.support.custom_specs import Height, Misbehaving, RelativeHeight
from tests.support.shapes import Shape, make_blob, make_sphere, write_off


@pytest.fixture
def store(tmp_path, scheduler):
    directory = write_blobs(tmp_path / "shapes", 2)
    write_off(directory / "tall.off", Shape(5 * make_blob(0, 1).vertices, make_blob(0, 1).faces))
    api.ingest(
        directory, "d", store=tmp_path / "store", split="train=0:2,test=2:3", scale=1, scheduler=scheduler
    )
    return se.open(tmp_path / "store")


@pytest.fixture
def compute(store, scheduler):
    return partial(api.compute, store=store, scheduler=scheduler)


def test_custom_spec_is_stored_and_reused_by_string_or_object(compute, store):
    assert compute("d", ops="tests.support.custom_specs.Height:gain=2").computed == 3
    assert compute("d", ops=Height(2)).computed == 0
    np.testing.assert_allclose(
        store.dataset("d")["blob1"][Height(2)].values, 2 * make_blob(1, 1).vertices[:, 2], 1e-6
    )


def test_unimportable_spec_class_is_serialized_to_workers(compute, store):
    @dataclass(frozen=True)
    class Ones(Spec[Field]):
        def compute(self, surface):
            return Field(np.ones(len(surface.vertices)))

    assert compute("d", ops=Ones()).failures == ()
    assert store.dataset("d")["tall"][Ones()].values.sum() == 42


def test_version_bump_recomputes_only_the_operator_and_its_dependants(compute, store, monkeypatch):
    before = compute("d", ops=[RelativeHeight(2), "laplacian"]).commit
    monkeypatch.setattr(Height, "version", 3)
    monkeypatch.setattr(Height, "compute", lambda self, surface: Field(surface.vertices[:, 0]))
    report = compute("d", ops=[RelativeHeight(2), "laplacian"])
    assert (report.computed, report.reused) == (6, 6)
    for name, axis in ("d", 0), (f"d@{before}", 2):
        values = store.dataset(name)["blob1"][RelativeHeight(2)].values
        np.testing.assert_allclose(values, make_blob(1, 1).vertices[:, axis] / 2, 1e-6)


def test_parameter_is_fitted_on_the_training_split_and_frozen(compute, store):
    report = compute("d", ops=RelativeHeight())
    top = max(make_blob(index, 1).vertices[:, 2].max() for index in (0, 1))
    assert report.specs[-1].top == pytest.approx(top)
    assert (report.shapes, report.computed, report.reused) == (3, 6, 3)
    assert store.dataset("d")["tall"][report.specs[-1]].values.max() > 4
    rerun = compute("d", ops=RelativeHeight())
    assert (rerun.commit, rerun.specs, rerun.computed) == (report.commit, report.specs, 0)


def test_fitting_uses_all_shapes_without_splits_but_never_test_shapes(store, tmp_path, scheduler):
    ingest = partial(api.ingest, tmp_path / "shapes", store=store, scale=1, scheduler=scheduler)
    assert ingest("all", ops=RelativeHeight()).specs[-1].top == pytest.approx(
        5 * make_blob(0, 1).vertices[:, 2].max()
    )
    with pytest.raises(UsageError, match="no training shapes"):
        ingest("tests", ops=RelativeHeight(), split="test=0:3")


def test_dry_run_reports_missing_counts_and_sizes(compute, store):
    head = compute("d", ops="laplacian").commit
    plan = compute("d", ops=["eigenbasis:k=20", RelativeHeight()], dry_run=True)
    assert store.dataset("d").commit == head
    rows = {item.spec.partition(":")[0].rpartition(".")[2]: item for item in plan.operators}
    expected = {"surface": 0, "laplacian": 0, "eigenbasis": 3, "Height": 3, "RelativeHeight": 3}
    assert {kind: item.missing for kind, item in rows.items()} == expected
    assert (rows["Height"].bytes, rows["RelativeHeight"].bytes) == (3 * 42 * 4, None)
    compute("d", ops="eigenbasis:k=20")
    stored_bytes = sum(
        entry.operators[rows["eigenbasis"].spec].object.size for _, entry in store.dataset("d").iter_entries()
    )
    assert rows["eigenbasis"].bytes == pytest.approx(stored_bytes, rel=0.2)


@pytest.mark.parametrize(("failure_mode", "reason"), [("raise", "ZeroDivisionError"), ("exit", "SystemExit")])
def test_failing_operator_fails_only_its_shape(compute, store, tmp_path, scheduler, failure_mode, reason):
    api.ingest(
        write_off(tmp_path / "small.off", make_sphere(0)),
        "d",
        split="train",
        store=store,
        scheduler=scheduler,
    )
    report = compute("d", ops=Misbehaving(failure_mode))
    assert [(failure.name, failure.reason) for failure in report.failures] == [
        ("small", f"{reason}: bad luck")
    ]
    assert [Misbehaving(failure_mode) in record for record in store.dataset("d").values()] == [
        True,
        True,
        False,
        True,
    ]


def test_corrupt_input_fails_only_its_shape(compute, store, tmp_path):
    digest = store.dataset("d")["tall"].entry.operators["surface"].object.hash
    next((tmp_path / "store").glob(f"objects/**/*{digest[-20:]}/vertices/c*")).write_bytes(b"corrupt")
    report = compute("d", ops=Height())
    assert ([failure.name for failure in report.failures], report.shapes) == (["tall"], 2)


def test_read_only_store_reuses_operators_and_suggests_the_command(compute, store, scheduler):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Disk, "is_writable", lambda self: False)
        assert compute("d").shapes == 3
        with pytest.raises(StoreError, match="read-only") as caught:
            compute("d", ops=Height(3))
    _, *arguments = shlex.split(str(caught.value).splitlines()[-1])
    assert CliRunner().invoke(main, [*arguments, "--scheduler", scheduler]).exit_code == 0
    assert Height(3) in store.dataset("d")["tall"]


def test_commit_can_be_checked_but_not_modified(compute, store):
    reference = f"d@{store.dataset('d').commit[:12]}"
    assert compute(reference).commit == store.dataset("d").commit
    with pytest.raises(StoreError, match=r"never changes. Run:\n  engine branch .* && engine compute"):
        compute(reference, ops=Height())


@pytest.mark.parametrize("name", ["e", "d@nonesuch"])
def test_unknown_dataset_or_branch_is_not_created(compute, name):
    with pytest.raises(NotFoundError):
        compute(name, ops=Height())
