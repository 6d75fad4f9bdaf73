"""The files of a run: their checksums, the address of its store, and its lock."""

import json
import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import shape_engine as se
from shape_engine.train.loop import trainer
from shape_engine.train.runs import serialization
from tests.support.stores import FORMAT_1

FORMAT_1_RUN = Path(__file__).with_name("format-1") / "run"


@pytest.fixture(scope="module")
def project(tmp_path_factory, blob_files):
    """A directory with a store and a finished run, runs/first."""
    directory = tmp_path_factory.mktemp("project")
    se.api.ingest(
        blob_files[:4],
        "blobs",
        labels="identity",
        split="train=0:2,test=2:",
        models="diffusion",
        store=directory / "data.store",
        workers=1,
    )
    train(directory, directory / "runs/first")
    return directory


def train(project, out, **options):
    settings = {"model": "diffusion", "steps": 3, "refine": "none", "device": "cpu", "workers": 1}
    return se.api.train("blobs", out, store=project / "data.store", **settings | options)


def interrupt_training(stage, done, total, note=""):
    if (stage, done) == ("training", 11):
        raise KeyboardInterrupt


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_zeroed_weights_fail_their_checksum(project, tmp_path):
    run = shutil.copytree(project / "runs/first", tmp_path / "run")
    zero_second_half(run / "weights.safetensors")
    with pytest.raises(se.EngineError, match=r"weights\.safetensors is damaged: it fails its checksum"):
        se.load_run(run)


def test_zeroed_checkpoint_fails_its_checksum(project, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_SECONDS_PER_CHECKPOINT", 0)
    with pytest.raises(KeyboardInterrupt):
        train(project, tmp_path, steps=12, progress=interrupt_training)
    zero_second_half(tmp_path / "checkpoint.safetensors")
    with pytest.raises(se.EngineError, match=r"checkpoint\.safetensors is damaged: it fails its checksum"):
        train(project, tmp_path, steps=12, resume=True)


def test_no_flipped_bit_changes_the_tensors_silently(tmp_path):
    path, expected = tmp_path / "tensors.safetensors", {"a": torch.arange(3.0), "b": torch.ones(2, 2).int()}
    serialization.write_tensors(path, expected)
    original = path.read_bytes()
    torch.testing.assert_close(serialization.read_tensors(path), expected, rtol=0, atol=0)
    for offset in range(len(original)):
        path.write_bytes(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
        try:
            actual = serialization.read_tensors(path)
        except se.EngineError:
            continue
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_run_has_no_absolute_path_and_finds_its_store_from_anywhere(project, tmp_path, monkeypatch):
    for path in (project / "runs/first").iterdir():
        assert os.fsencode(project) not in path.read_bytes(), path
    moved = shutil.copytree(project, tmp_path / "moved")
    (tmp_path / "link").symlink_to(moved / "runs/first")
    monkeypatch.chdir(tmp_path)
    assert se.load_run("link").config.store == str(moved / "data.store")
    assert se.api.evaluate("link", device="cpu").summary()["pairs"] == 1


@pytest.mark.parametrize("url", ["s3://lab/shapes", "/elsewhere/shapes.store"])
def test_store_that_shares_no_directory_with_the_run_keeps_its_address(tmp_path, url):
    serialization.write_config(replace(serialization.read_config(FORMAT_1_RUN), store=url), tmp_path)
    assert json.loads((tmp_path / "settings.json").read_bytes())["store"] == url
    assert serialization.read_config(tmp_path).store == url


def test_format_1_run_keeps_its_absolute_store(tmp_path):
    settings = json.loads((FORMAT_1_RUN / "settings.json").read_bytes())
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"store": str(FORMAT_1)}))
    assert serialization.read_config(tmp_path).store == str(FORMAT_1)


def test_second_nfs_node_cannot_resume_a_running_job(project, tmp_path, monkeypatch):
    """NFS forwards the locks of regular files to the server, but keeps a directory's lock on its node."""
    fcntl = pytest.importorskip("fcntl")
    flock, attempt_steps = fcntl.flock, []

    def lock_only_regular_files(descriptor, operation):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            flock(descriptor, operation)

    def resume_on_another_node(stage, done, total, note=""):
        if (stage, done) == ("training", 1):
            attempt_steps.append(done)
            with pytest.raises(se.EngineError, match="another process is training"):
                train(project, tmp_path, resume=True)

    monkeypatch.setattr(fcntl, "flock", lock_only_regular_files)
    train(project, tmp_path, progress=resume_on_another_node)
    assert attempt_steps
