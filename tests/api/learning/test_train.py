import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import shape_engine as se
from shape_engine.api.learning import train as train_module
from shape_engine.errors import EngineError, ShapeError, UsageError
from shape_engine.ops import Hks, Placement
from shape_engine.store.dataset import Record
from shape_engine.train.data.points import PointSampler
from shape_engine.train.loop import trainer
from shape_engine.train.loop.validation import Validator, select_refinement
from shape_engine.train.models.network import Network
from shape_engine.train.runs.log import read_log
from shape_engine.train.runs.normalization import NormalizationStats
from shape_engine.train.tasks import descriptor
from tests.support.blobs import SMALL, SMALL_TOML, start_engine
from tests.support.shapes import (
    apply_random_transform,
    concatenate_shapes,
    make_blob,
    make_tetrahedron,
    write_off,
)


@pytest.fixture
def train(blob_store, tmp_path):
    def train(out="run", dataset="blobs", **settings):
        defaults = {"store": blob_store, "steps": 10, "refine": "none", **SMALL}
        return se.api.train(dataset, tmp_path / out, **defaults | settings)

    return train


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


def test_training_beats_wks_on_unseen_shapes_and_records_what_it_read(blob_run, blob_store):
    learned, wks = (se.api.evaluate(run, "blobs", store=blob_store) for run in (blob_run.directory, "wks"))
    assert learned.mean_geodesic_error < 0.5 * wks.mean_geodesic_error
    saved = json.loads((blob_run.directory / "settings.json").read_text())
    assert saved["commit"] == se.open(blob_store).dataset("blobs").commit
    assert saved["operator_versions"]["surface"] == 1
    assert json.loads((blob_run.directory / "metrics.json").read_text())["steps"] == 60


@pytest.mark.parametrize("settings", [{"loss": "siamese"}, {"task": "correspondence"}, {"batch": 3}], ids=str)
def test_each_loss_and_task_beats_wks_on_unseen_shapes(train, blob_store, settings):
    run = train(steps=200, **settings)
    learned, wks = (se.api.evaluate(model, "blobs", store=blob_store).score for model in (run, "wks"))
    assert learned < 0.7 * wks
    np.testing.assert_array_equal(
        se.load_run(run.directory).describe(make_blob(20)), run.describe(make_blob(20))
    )


def test_retrieval_learns_to_separate_its_training_classes(train, blob_store):
    # The classes are arbitrary, so only the training shapes can be told apart, and validation cannot select.
    run = train(steps=100, task="retrieval", batch=2, validations=1)
    learned, wks = (
        se.api.evaluate(model, "blobs", store=blob_store, split="train", task="retrieval")
        for model in (run, "wks")
    )
    assert learned.summary()["mean_average_precision"] == 1 > wks.summary()["mean_average_precision"]
    assert run.metrics["triplets_per_second"] > 0


def test_the_log_and_the_progress_give_pairs_a_second_and_the_device(train):
    notes = []
    run = train(steps=12, batch=2, device="cpu", progress=lambda *state: notes.append(state[3:]))
    first = next(line for line in read_log(run.directory) if "loss" in line)
    assert first["device"] == "cpu" and first["pairs_per_second"] >= 0.9 * 20 / first["seconds"]
    assert any(note and re.search(r"\d pairs/s", note[0]) for note in notes)
    assert notes[1][0].endswith("on cpu")


def test_shapes_that_never_share_a_label_stop_the_run(train, monkeypatch):
    sample_matches = PointSampler.sample_matches
    monkeypatch.setattr(
        PointSampler, "sample_matches", lambda *arguments: [t * False for t in sample_matches(*arguments)]
    )
    with pytest.raises(EngineError, match="200 consecutive training pairs had no labelled points"):
        train(steps=1000, batch=8)


def test_files_outside_the_store_match_as_eval_matches_them(blob_run, blob_files, tmp_path):
    se.api.evaluate(blob_run.directory, maps=tmp_path)
    expected = np.loadtxt(tmp_path / "blob11__blob9.txt", dtype=int)
    np.testing.assert_array_equal(
        se.load_run(blob_run.directory).match(blob_files[11], blob_files[9]), expected
    )


def test_a_match_survives_rotation_scale_vertex_order_and_debris(blob_run):
    expected = blob_run.match(make_blob(20), make_blob(21))
    (source, source_order), (target, target_order) = (
        apply_random_transform(make_blob(20), 1, 1e3),
        apply_random_transform(make_blob(21), 2, 1e-2),
    )
    assert (target_order[blob_run.match(source, target)] == expected[source_order]).mean() > 0.995
    positions = np.random.default_rng(0).uniform(-2, 2, (200, 3))
    debris = [
        se.Shape(0.01 * make_tetrahedron().vertices + position, make_tetrahedron().faces)
        for position in positions
    ]
    np.testing.assert_array_equal(
        blob_run.match(
            concatenate_shapes(make_blob(20), *debris), concatenate_shapes(make_blob(21), *debris)
        )[:642],
        expected,
    )


def test_a_cloud_matches_a_mesh(blob_run):
    target = make_blob(21)
    mapped = blob_run.match(se.Shape(make_blob(20).vertices), target)
    assert np.median(np.linalg.norm(target.vertices[mapped] - target.vertices, axis=1)) < 0.1


def test_a_size_far_from_the_training_shapes_is_rejected_with_the_hint(blob_run):
    scan = se.Shape(1000 * make_blob().vertices, make_blob().faces, viewpoint=(0, 0, 1e5))
    with pytest.raises(ShapeError, match=r"times the size.*`units`"):
        blob_run.describe(scan)
    assert blob_run.describe(scan, units="mm").shape == (642, 64)


def test_missing_operators_are_filled_first_but_never_on_a_tag(train, blob_store, tmp_path):
    store = shutil.copytree(blob_store, tmp_path / "copy.store")
    se.api.tag("blobs", "v1", store=store)
    options = {"store": store, "inputs": ("geometry-vectors:count=12,k=32",), "workers": 1}
    with pytest.raises(EngineError, match="engine compute"):
        train(dataset="blobs@v1", **options)
    run = train(**options)
    head = se.open(store).dataset("blobs")
    assert run.config.sources[0].commit == head.commit
    specs = se.load_run(run.directory).settings.architecture.get_specs().values()
    assert train(resume=True, **options).metrics == run.metrics
    assert not head["blob0"].entry.find_missing(specs) and not any(spec.fitted_on() for spec in specs)


def test_training_reads_no_test_shape_and_keeps_the_best_weights(train, monkeypatch):
    read, seen = set(), []
    original = Record._read
    monkeypatch.setattr(Record, "_read", lambda self, *what: read.add(self.name) or original(self, *what))

    def compute_score(self):
        seen.append({name: tensor.clone() for name, tensor in self._run.task.state_dict().items()})
        return [3, 1, 2, 2, 2][len(seen) - 1]

    monkeypatch.setattr(Validator, "compute_score", compute_score)
    run = train()
    assert read == {f"blob{number}" for number in range(9)}
    assert run.metrics["kept_step"] == 4
    torch.testing.assert_close(se.load_run(run.directory).task.state_dict(), seen[1], rtol=0, atol=0)


def test_the_default_refinement_is_the_best_on_validation(train):
    run = train(refine="auto")
    errors = run.metrics["refinement_errors"]
    assert len(errors) > 1 and se.load_run(run.directory).refinement == select_refinement(errors)
    assert select_refinement({"none": 1, "icp": 0.99}) == "none"
    assert select_refinement({"none": 1, "icp": 0.9, "pmf": 0.5}) == "pmf"


def test_a_non_finite_loss_stops_the_run_and_names_the_shapes(train, monkeypatch):
    monkeypatch.setattr(descriptor, "info_nce_loss", lambda anchors, *_, **__: anchors.sum((1, 2)) * np.nan)
    with pytest.raises(EngineError, match=r"not finite at step 1, on blob\d, blob\d"):
        train()


def test_a_run_is_never_overwritten_or_resumed_with_other_settings(train, blob_run):
    with pytest.raises(EngineError, match="already holds files"):
        train(blob_run.directory)
    spelled_out = {"steps": 60, "inputs": ("hks", "wks", "relief")}
    assert train(blob_run.directory, resume=True, **spelled_out).metrics == blob_run.metrics
    for name, value in {
        "steps": 61,
        "network": {"width": 48},
        "operators": {"spectra": "anisotropic:angles=4,k=17"},
        "inputs": ("hks",),
    }.items():
        with pytest.raises(UsageError, match=rf"other settings \({name}\)"):
            train(blob_run.directory, resume=True, **{"steps": 60, name: value})


def test_a_run_is_not_resumed_on_another_commit(train, blob_run, blob_store, tmp_path):
    store = shutil.copytree(blob_store, tmp_path / "copy.store")
    se.api.tag("blobs", "v1", store=store)
    se.api.rm("blobs", ["blob1"], store=store)
    se.api.tag("blobs", "v2", store=store)
    same = {"store": store, "resume": True, "steps": 60}
    for dataset in ("blobs", "blobs@main", "blobs@v1"):
        assert train(blob_run.directory, dataset, **same).config.sources == blob_run.config.sources
    with pytest.raises(UsageError, match="dataset"):
        train(blob_run.directory, "blobs@v2", **same)


def test_two_jobs_never_write_one_directory(train, monkeypatch):
    def start_another(stage, done, total, note=""):
        if stage == "training" and done == 1:
            with pytest.raises(EngineError, match="another process"):
                train(resume=True, steps=2, validations=1)

    train(steps=2, validations=1, progress=start_another)

    def create_after_another_job(*arguments):
        monkeypatch.undo()
        train("contested", steps=1)
        return train_module.create_run_config(*arguments)

    monkeypatch.setattr(train_module, "create_run_config", create_after_another_job)
    with pytest.raises(EngineError, match="already holds files"):
        train("contested", steps=2)


def test_validation_shapes_get_their_operators_before_training(train, blob_store, tmp_path):
    store = shutil.copytree(blob_store, tmp_path / "copy.store")
    larger = [write_off(tmp_path / f"new{n}.off", make_blob(n)) for n in (30, 31)]
    se.api.ingest(larger, "blobs", store=store, labels="identity", split="val=0:2", scale=3, workers=1)
    run = train(store=store, steps=1, workers=1)
    assert "hks" in se.open(store).dataset("blobs")["new30"]
    assert run.config.normalization.scale == "area" and run.config.normalization.max_size > 8


@pytest.mark.parametrize(
    ("stats", "options", "expected"),
    [
        (NormalizationStats("diameter", 0.5, 0.7), {"scale": 0.4}, Placement(0.4, 0.7)),
        (NormalizationStats("none", 1.0, 1400), {"scale": "1"}, Placement(1.0, 1400)),
        (NormalizationStats("area", 0.7), {"units": "mm"}, Placement(0.001 * 0.7, 1.0)),
        (NormalizationStats(None, 0.001, is_declared=True), {"units": "cm"}, Placement(0.01, 1.0)),
        (NormalizationStats(None, 0.001), {"units": "mm"}, Placement(0.001, 1.0)),
        (
            NormalizationStats(None, 0.7, is_declared=True),
            {"units": "mm", "scale": 0.7},
            Placement(0.001 * 0.7, 1.0),
        ),
    ],
)
def test_a_files_size_is_measured_in_the_runs_own_unit(stats, options, expected):
    blob = make_blob()
    half = se.Shape(400 * blob.vertices, blob.faces[blob.vertices[blob.faces, 0].mean(axis=1) > 0])
    assert stats.get_placement(half, **options) == expected


def test_units_are_rejected_where_the_runs_factor_leaves_them_open():
    with pytest.raises(UsageError, match=r"multiplied by 0\.7.*`scale`"):
        NormalizationStats(None, 0.7, is_declared=True).get_placement(make_blob(), units="m")


def test_a_run_is_never_fed_another_version_of_an_operator(blob_run, monkeypatch):
    monkeypatch.setattr(Hks, "version", Hks.version + 1)
    with pytest.raises(EngineError, match="version 1 of hks"):
        se.load_run(blob_run.directory)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step = 3", "Did you mean 'steps'"),
        ("steps = 0", "at least 1"),
        ("steps = ", "line 1"),
        ("model = 'difusion'", "Did you mean 'diffusion'"),
        ("network = 3", "must be a table"),
        ("inputs = 3", "unknown operator '3'"),
        ("[network]\nwidht = 3", "Did you mean 'width'"),
    ],
)
def test_mistakes_in_a_config_file_are_named(blob_store, tmp_path, text, cause):
    (tmp_path / "run.toml").write_text(f"\ufeff{text}\r\n")
    with pytest.raises(UsageError, match=cause):
        se.api.train("blobs", tmp_path / "run", store=blob_store, config=tmp_path / "run.toml")
    assert not (tmp_path / "run").exists()


class Unsavable(Network):
    def __init__(self, specs, channels, *, activation=torch.relu):
        super().__init__()


def test_options_that_a_run_cannot_save_are_rejected_before_any_work(blob_store, tmp_path):
    with pytest.raises(UsageError, match="as JSON"):
        se.api.train("blobs", tmp_path / "run", store=blob_store, model=f"{__name__}.Unsavable")
    assert not (tmp_path / "run").exists()


def test_minutes_bound_a_run_and_tensorboard_gets_its_log(train):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = train(steps=None, minutes=0.01, validations=1, tensorboard=True)
    assert run.metrics["seconds"] >= 0.6
    events = reader.EventAccumulator(str(run.directory / "tensorboard")).Reload().Scalars("loss")
    assert events[-1].step == run.metrics["steps"]


def test_a_crash_resumes_from_its_checkpoint_to_the_same_weights(train, monkeypatch):
    monkeypatch.setattr(trainer, "_SECONDS_PER_CHECKPOINT", 0)

    def crash(stage, done, total, note=""):
        if stage == "training" and done == 27:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("broken", steps=40, progress=crash)
    resumed, unbroken = train("broken", steps=40, resume=True, cache_megabytes=0), train("unbroken", steps=40)
    assert resumed.settings.cache_megabytes == 0
    assert read_weights(resumed.directory) == read_weights(unbroken.directory)
    logs = [
        [line | {"seconds": 0, "pairs_per_second": 0} for line in read_log(run.directory)]
        for run in (resumed, unbroken)
    ]
    assert logs[0] == logs[1]


def test_sigterm_and_sigkill_resume_to_the_same_weights(blob_store, tmp_path):
    (tmp_path / "small.toml").write_text(SMALL_TOML)
    common = [
        "train",
        "--store",
        blob_store,
        "--dataset",
        "blobs",
        "--config",
        tmp_path / "small.toml",
        "--steps=150",
        "--device=cpu",
    ]
    unbroken = start_engine(*common, "--out", tmp_path / "unbroken")
    for sent, status in ((signal.SIGTERM, 1), (signal.SIGKILL, -signal.SIGKILL)):
        lines = len(read_log(tmp_path / "broken"))
        process = start_engine(*common, "--out", tmp_path / "broken", "--resume")
        while len(read_log(tmp_path / "broken")) <= lines + 1 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(sent)
        assert process.wait() == status, process.stderr.read()
        assert (tmp_path / "broken" / "checkpoint.safetensors").exists()
    assert start_engine(*common, "--out", tmp_path / "broken", "--resume").wait() == unbroken.wait() == 0
    assert read_weights(tmp_path / "broken") == read_weights(tmp_path / "unbroken")


def run_two_ranks(*arguments, entry_point=("-m", "shape_engine")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [sys.executable, *launcher, *entry_point, "train", "--device=cpu", "--json", *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=400, env=environment
    )


@pytest.mark.parametrize("model", ["landmarks", "fc1"])
def test_two_gloo_ranks_learn_what_a_batch_of_two_does(blob_store, tmp_path, model):
    config = tmp_path / "small.toml"
    model_settings = (
        SMALL_TOML if model == "landmarks" else 'model = "fc1"\ninputs = ["wks"]\nrefine = "none"'
    )
    config.write_text(f"mixed_precision = false\nsteps = 5\n{model_settings}")
    result = run_two_ranks(
        "--store", blob_store, "--dataset=blobs", "--config", config, "--out", tmp_path / "two"
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["ranks"] == 2
    single = se.api.train("blobs", tmp_path / "one", store=blob_store, config=config, batch=2, device="cpu")
    actual = se.load_run(tmp_path / "two", device="cpu")
    torch.testing.assert_close(actual.task.state_dict(), single.task.state_dict(), atol=2e-4, rtol=0)
    assert actual.metrics["loss"] == pytest.approx(single.metrics["loss"], rel=1e-3)


SLOW_MAIN_PROCESS = """
import time
from datetime import timedelta

from torch import distributed

from shape_engine.cli.main import main
from shape_engine.train.loop.validation import Validator

if __name__ == "__main__":
    distributed.init_process_group("gloo")
    # Stands in for NCCL's watchdog, which ends a rank that waits too long for the others' gradients.
    distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=5))
    delays = [7]
    Validator.compute_score = lambda *_: time.sleep(delays.pop() if delays else 0) or 1.0
    main()
"""


def test_ranks_wait_for_augmentation_and_validation_beyond_the_gradient_timeout(blob_files, tmp_path):
    store, script, config = tmp_path / "store", tmp_path / "slow.py", tmp_path / "small.toml"
    se.api.ingest(
        blob_files[:4], "blobs", labels="identity", split="train=0:2,val=2:4", store=store, workers=1
    )
    script.write_text(SLOW_MAIN_PROCESS)
    config.write_text(SMALL_TOML)
    options = (
        "--store",
        store,
        "--dataset=blobs",
        "--config",
        config,
        "--workers=1",
        "--out",
        tmp_path / "run",
    )
    result = run_two_ranks(*options, "--augment=1", "--steps=10", entry_point=[script])
    assert result.returncode == 0, result.stderr
    assert [source.augmented for source in se.load_run(tmp_path / "run").config.sources] == [False, True]

    result = run_two_ranks(*options)
    assert result.returncode == 1 and "already holds files" in result.stderr


def test_a_file_much_smaller_than_the_runs_whole_shapes_is_refined_as_a_part(blob_run):
    whole = make_blob(20)
    half = se.Shape(whole.vertices, whole.faces[whole.vertices[whole.faces, 0].mean(axis=1) > 0])
    assert [blob_run.described(shape, units="m").partial for shape in (whole, half)] == [False, True]
