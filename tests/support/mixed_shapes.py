"""A dataset of shapes of different sizes and kinds, and training steps on it."""

import pytest

import shape_engine as se
from shape_engine.train.config.settings import Settings
from shape_engine.train.data.shape_set import ShapeSet, TrainingSource
from shape_engine.train.devices import select_device
from shape_engine.train.loop.batched_step import BatchedStep
from shape_engine.train.loop.distributed import DistributedContext
from shape_engine.train.loop.pipeline import create_run_config
from tests.support.shapes import make_blob, make_tetrahedron, write_off

BATCHED_MODELS = ["landmarks", "diffusion", "diffusionnet"]
FEW_CELLS = "samples:count=64"


@pytest.fixture(scope="session")
def mixed_store(tmp_path_factory):
    """`blobs` in two classes; their `parts` and `clouds`; and `tiny`, with fewer vertices than eigenpairs."""
    directory = tmp_path_factory.mktemp("mixed")
    store, table = directory / "shapes.store", directory / "classes.csv"
    options = {"store": store, "models": BATCHED_MODELS, "ops": [FEW_CELLS], "workers": 1}
    table.write_text("name,class\n" + "".join(f"blob{seed},{seed % 2}\n" for seed in range(4)))
    files = [write_off(directory / f"blob{seed}.off", make_blob(seed)) for seed in range(4)]
    tiny_files = [write_off(directory / f"tiny{index}.off", make_tetrahedron()) for index in range(2)]
    reports = [
        se.api.ingest(files, "blobs", labels="identity", metadata=table, **options),
        se.api.derive("cuts", "blobs", "parts", **options),
        se.api.derive("clouds", "blobs", "clouds", points=300, **options),
        se.api.ingest(tiny_files, "tiny", labels="identity", **options),
    ]
    assert not any(report.failures for report in reports)
    return store


def make_step(store, datasets=("blobs", "parts", "clouds"), device="cpu", **overrides):
    """Return a calibrated step, by default in float32 and with few enough points for quadrature on cells."""
    if overrides.get("model", "landmarks") == "landmarks":
        overrides = {"operators": {"cells": FEW_CELLS}} | overrides
    overrides = {"points": 100, "batch": 1, "mixed_precision": False} | overrides
    settings, context = Settings.from_values(overrides), DistributedContext(select_device(device))
    sources = [TrainingSource(se.open(store).dataset(name)) for name in datasets]
    config = create_run_config(sources, settings, settings.architecture.get_specs(), context, overrides)
    task, shapes = config.make_task(), ShapeSet(sources)
    task.network.calibrate([shapes.read_example(0, config.make_reader()).inputs])
    return BatchedStep(task.to(context.device), config, shapes, context)
