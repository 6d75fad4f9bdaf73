import copy
import warnings
from itertools import islice

import numpy as np
import pytest
import torch

import shape_engine as se
from shape_engine.errors import EngineError
from shape_engine.train import Architecture
from shape_engine.train.config.presets import PRESETS
from shape_engine.train.devices import move_to_device
from shape_engine.train.loop.capture import GraphCache
from shape_engine.train.runs.log import read_log
from shape_engine.train.tasks import descriptor
from tests.support.blobs import SMALL
from tests.support.gpu import needs_gpu
from tests.support.mixed_shapes import BATCHED_MODELS, make_step
from tests.support.shapes import make_blob
from tests.train.loop.test_batched_step import TASK_SETTINGS, assert_same_gradients, compute_gradients
from tests.train.models.test_models import LEARNED, build_model

pytestmark = needs_gpu


def compute_output_and_gradient(network, inputs, device, use_bfloat16=False):
    network = copy.deepcopy(network).to(device)
    with torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
        y = network(move_to_device(inputs, device), torch.arange(0, 100, 3, device=device)).float().cpu()
    output_gradient = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad(y, list(network.parameters()), output_gradient)
    return y, torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def run_steps(step, step_count):
    """Return the losses of the first steps and the change of the weights, read only after the last step."""
    initial = torch.cat([parameter.detach().flatten() for parameter in step.parameters])
    batches = enumerate(islice(step.iter_batches(0), step_count))
    losses = torch.cat([step.run(batch, index, 1e-3).samples[0] for index, batch in batches])
    return losses, torch.cat([parameter.detach().flatten() for parameter in step.parameters]) - initial


@pytest.mark.parametrize("name", LEARNED)
def test_a_preset_computes_what_it_does_on_the_cpu(name):
    network, inputs = build_model(
        Architecture(name), PRESETS[name].tasks[0], "scan" if name == "depth-cnn" else "blob"
    )
    on_cpu = compute_output_and_gradient(network, inputs, "cpu")
    for actual, expected in zip(compute_output_and_gradient(network, inputs, "cuda"), on_cpu, strict=True):
        assert (actual - expected).norm() < 1e-3 * expected.norm()
    for actual, expected in zip(
        compute_output_and_gradient(network, inputs, "cuda", True), on_cpu, strict=True
    ):
        assert torch.cosine_similarity(actual.flatten(), expected.flatten(), dim=0) > 0.95


@pytest.mark.parametrize("settings", TASK_SETTINGS, ids=str)
@pytest.mark.parametrize("model", BATCHED_MODELS)
def test_a_captured_step_has_the_gradients_of_the_cpu(mixed_store, model, settings):
    on_gpu, on_cpu = (
        make_step(mixed_store, device=device, model=model, batch=2, **settings) for device in ("cuda", "cpu")
    )
    names, losses, gradient = compute_gradients(on_gpu, 5)
    assert on_gpu.graphs.fallback_reason is None
    assert_same_gradients((names, losses.cpu(), gradient.cpu()), compute_gradients(on_cpu, 5))


@pytest.mark.parametrize(
    "settings", [{}, {"model": "diffusionnet", "network": {"dropout": 0.3}}], ids=["landmarks", "dropout"]
)
def test_captured_steps_through_a_small_cache_equal_eager_steps(mixed_store, settings):
    captured = make_step(mixed_store, device="cuda", cache_megabytes=0, window=100, **settings)
    eager = make_step(mixed_store, device="cuda", window=100, **settings)
    eager.graphs.fallback_reason = "the test compares with eager steps"
    for actual, expected in zip(run_steps(captured, 30), run_steps(eager, 30), strict=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()
    assert captured.graphs.fallback_reason is None
    assert captured.cache.transfer_count > len(captured.shapes) >= eager.cache.transfer_count


def test_captured_steps_never_wait_for_the_device(mixed_store):
    step = make_step(mixed_store, ["blobs"], "cuda", batch=16, mixed_precision=True)
    batches = step.iter_batches(0)
    step.run(next(batches), 0, 1e-3)
    torch.cuda.synchronize()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        results = [step.run(next(batches), index, 1e-3) for index in range(1, 30)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.graphs.fallback_reason is None
    assert results[-1].samples[0].mean() < results[0].samples[0].mean()


@pytest.mark.parametrize("fault", ["waits for the device", "depends on the host"])
def test_a_function_that_cannot_be_replayed_runs_eagerly_with_a_logged_reason(fault, caplog):
    graphs, total, call_counts = GraphCache(torch.device("cuda")), torch.zeros(4, device="cuda"), []

    def accumulate():
        call_counts.append(1)
        total.add_(1)
        noise = torch.rand(4, device="cuda")
        return noise + (total.sum().item() if fault == "waits for the device" else len(call_counts))

    for _ in range(3):
        graphs.run("key", accumulate, lambda: [[total]])
    assert total.tolist() == [3] * 4
    expected = "the capture failed" if fault == "waits for the device" else "differs from the eager one"
    assert expected in graphs.fallback_reason and graphs.fallback_reason in caplog.text


def test_a_run_trains_on_the_gpu_and_matches_alike_on_the_cpu(blob_run):
    assert (blob_run.metrics["device"], blob_run.metrics["eager_reason"]) == ("cuda", None)
    assert blob_run.settings.batch == 16
    assert read_log(blob_run.directory)[-1]["device"] == torch.cuda.get_device_name()
    on_gpu, on_cpu = (se.load_run(blob_run.directory, device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu.describe(make_blob(20)), on_cpu.describe(make_blob(20)), atol=1e-4)
    assert (
        on_gpu.match(make_blob(20), make_blob(21)) == on_cpu.match(make_blob(20), make_blob(21))
    ).mean() > 0.995


def test_a_patch_network_trains_on_the_gpu(blob_store, tmp_path):
    se.api.copy("blobs", tmp_path / "store", store=blob_store)
    options = {"store": tmp_path / "store", "refine": "none", "workers": 1}
    run = se.api.train("blobs", tmp_path / "run", model="monet", steps=150, validations=1, **options)
    learned, wks = (se.api.evaluate(model, "blobs", store=blob_store).score for model in (run, "wks"))
    assert learned < wks and "one shape at a time" in run.metrics["eager_reason"]


def test_a_non_finite_loss_in_a_captured_step_names_its_step(blob_store, tmp_path, monkeypatch):
    trigger, compute_loss = torch.zeros((), device="cuda"), descriptor.info_nce_loss
    monkeypatch.setattr(descriptor, "info_nce_loss", lambda *a, **k: compute_loss(*a, **k) + trigger)

    def poison_loss(stage, done, total, note=""):
        if stage == "training" and done == 12:
            trigger.fill_(torch.nan)

    with pytest.raises(EngineError, match=r"not finite at step 13, on blob\d"):
        se.api.train("blobs", tmp_path, store=blob_store, steps=200, progress=poison_loss, **SMALL)
