"""Pins each preset's weights, network options and operator roles, and the files of a run.

To add a preset, add `"PRESET TASK": null` to presets.json for each of its tasks, add any new role to
ROLE_SPECS, and run this module with `UPDATE_GOLDEN=1`.
"""

import json
import shutil
import signal

import pytest
from safetensors import safe_open

import shape_engine as se
from tests.golden.support import (
    GoldenFile,
    get_key_paths,
    run_json_command,
    write_class_table,
    write_depth_image,
)

PRESETS = GoldenFile("presets.json")
RUNS = GoldenFile("runs.json")
# Every spec is explicit, so that weight shapes do not depend on the specs that a preset reads by default.
ROLE_SPECS = {
    "anisotropic": "anisotropic-patches:angles=2,times=2",
    "basis": "eigenbasis:k=16",
    "cells": "samples:count=32",
    "charts": "charts:neighbours=8",
    "geodesic": "geodesic-patches:neighbours=8,rays=3,rings=2",
    "gradient": "gradient",
    "hierarchy": "hierarchy:levels=2",
    "laplacian": "rescaled-laplacian:mass=degree",
    "pixels": "pixel-patches:size=3",
    "spectra": "anisotropic:angles=2,k=16",
    "surface": "surface",
}
INPUT_SPEC = "hks:count=5,k=16"
ANISOTROPIC_INPUT_SPEC = "anisotropic-geometry-vectors:angles=2,count=5,highest=500,k=16"
CUSTOM_NETWORK = """
import torch
from shape_engine.train import TensorNetwork

class Net(TensorNetwork):
    def __init__(self, specs, channels, *, outputs=4):
        super().__init__()
        self.outputs = outputs
        self.linear = torch.nn.Linear(channels, outputs)
        Net.roles = set(specs)

    def forward(self, inputs, rows=None):
        Net.tensor_names = set(inputs)
        features = self.linear(inputs["features"])
        return features if rows is None else features[rows]
"""


@pytest.fixture(scope="module")
def models():
    return {model["name"]: model for model in run_json_command("models")}


@pytest.fixture(scope="module")
def train_options(tmp_path_factory, scheduler):
    """Options for a store of scans, which every preset can read. Only `validated` has a val split."""
    directory = tmp_path_factory.mktemp("golden-runs")
    sources = [write_depth_image(directory / f"scan{index}.npz", index) for index in range(8)]
    options = {"store": directory / "store", "scheduler": scheduler}
    for dataset, count, split in ("scans", 4, None), ("validated", 8, "train=0:4,val=4:8"):
        table = write_class_table(directory / "table.csv", [source.stem for source in sources[:count]])
        ops = [INPUT_SPEC, ANISOTROPIC_INPUT_SPEC, *ROLE_SPECS.values()] if split is None else []
        report = se.api.ingest(
            sources[:count], dataset, labels="identity", metadata=table, split=split, ops=ops, **options
        )
        assert not report.failures
    return options | {"points": 16, "device": "cpu", "mixed_precision": False, "inputs": [INPUT_SPEC]}


def read_tensor_layouts(path, *, with_shapes=True):
    with safe_open(path, "np") as file:
        tensors = {name: file.get_slice(name) for name in list(file.keys())}
        return {
            name: f"{tensor.get_dtype()} {tensor.get_shape() if with_shapes else len(tensor.get_shape())}"
            for name, tensor in tensors.items()
        }


@pytest.mark.parametrize("name", PRESETS.records)
def test_preset_matches_record(name, models, train_options, tmp_path):
    preset, task = name.split()
    model = models[preset]
    options = train_options | {
        "operators": {role: ROLE_SPECS[role] for role in model["operators"] if role in ROLE_SPECS}
    }
    if preset.startswith(("add", "madd")):
        options["inputs"] = [ANISOTROPIC_INPUT_SPEC]
    run_directory = tmp_path / "run"
    se.api.train("scans", run_directory, model=preset, task=task, steps=1, refine="none", **options)
    settings = json.loads((run_directory / "settings.json").read_bytes())["settings"]
    # The lengths of a forest's arrays depend on floating-point results.
    weights = read_tensor_layouts(run_directory / "weights.safetensors", with_shapes=preset != "forest")
    # The weights of all presets together take hundreds of megabytes.
    shutil.rmtree(run_directory)
    actual = {"network": settings["network"], "roles": set(settings["operators"]), "weights": weights}
    PRESETS.assert_matches(name, actual)


def test_every_preset_has_a_record(models):
    assert not models.keys() - {name.split()[0] for name in PRESETS.records}, "add these to presets.json"


def test_custom_network_inputs_match_record(train_options, tmp_path, monkeypatch):
    (tmp_path / "golden_network.py").write_text(CUSTOM_NETWORK)
    monkeypatch.syspath_prepend(tmp_path)
    import golden_network

    options = train_options | {"inputs": [INPUT_SPEC, "normals"], "operators": ROLE_SPECS}
    se.api.train("scans", tmp_path / "run", model="golden_network.Net", steps=1, refine="none", **options)
    actual = {"roles": golden_network.Net.roles, "tensors": golden_network.Net.tensor_names}
    RUNS.assert_matches("custom network inputs", actual)


@pytest.mark.parametrize("task", ["descriptor", "correspondence", "retrieval"])
def test_run_files_match_record(task, train_options, tmp_path):
    refine = "auto" if task == "descriptor" else "none"
    options = train_options | {"model": "stack", "task": task, "steps": 1, "refine": refine}
    se.api.train(["validated", "scans"], tmp_path, **options)
    log_lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_bytes().splitlines()]
    actual = {
        "files": {path.name for path in tmp_path.iterdir()},
        "settings.json": get_key_paths(json.loads((tmp_path / "settings.json").read_bytes())),
        "metrics.json": get_key_paths(json.loads((tmp_path / "metrics.json").read_bytes())),
        "log.jsonl": get_key_paths(log_lines),
    }
    RUNS.assert_matches(f"{task} run", actual)


def test_checkpoint_matches_record(train_options, tmp_path):
    step_count = 97

    def terminate_training(stage, done, total, note=""):
        if (done, total) == (1, step_count):
            signal.raise_signal(signal.SIGTERM)

    options = train_options | {
        "model": "stack",
        "network": {"layers": "FC8 + LN + FC"},
        "task": "correspondence",
        "steps": step_count,
        # Validating at every step puts the best weights in the checkpoint too.
        "validations": 2 * step_count,
    }
    # Without a handler, a signal that the trainer does not handle would terminate pytest.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(se.EngineError, match="resum"):
            se.api.train("validated", tmp_path, progress=terminate_training, **options)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    RUNS.assert_matches("checkpoint", read_tensor_layouts(tmp_path / "checkpoint.safetensors"))
