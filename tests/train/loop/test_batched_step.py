from collections import Counter
from functools import partial
from itertools import islice

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from shape_engine.train.loop import step as step_module
from shape_engine.train.loop.optimizer import MuonAdam
from shape_engine.train.loop.sequential_step import SequentialStep
from shape_engine.train.models import cells, landmarks
from tests.support.mixed_shapes import BATCHED_MODELS, make_step

TASK_SETTINGS = [{}, {"loss": "siamese"}, {"task": "correspondence"}, {"task": "retrieval"}]
DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[operation] += 1
        return operation(*args, **kwargs or {})


def count_operations(step):
    batches = step.iter_batches(0)
    with OperationCounter() as counter:
        step.run(next(batches), 0, 1e-3)
    return counter.counts


def compute_gradients(step, step_count):
    """Return the samples' names, their losses, and the mean gradient of the first steps, with no update."""
    names, losses, gradient = [], [], 0
    for index, batch in enumerate(islice(step.iter_batches(0), step_count)):
        batch_names, samples = step.compute_gradients(batch, index)
        names += map(tuple, batch_names)
        losses.append(samples[0])
        gradient = gradient + step.gradient_buffers[0] / step_count
    return names, torch.cat(losses), gradient


def assert_same_gradients(actual, expected):
    assert actual[0] == expected[0]
    torch.testing.assert_close(actual[1], expected[1], rtol=1e-4, atol=1e-5)
    assert 0 < (actual[2] - expected[2]).norm() + 1e-12 < 1e-3 * expected[2].norm()


@pytest.mark.parametrize("use_bfloat16", [False, True])
@pytest.mark.parametrize("model", BATCHED_MODELS)
def test_the_operation_count_is_bounded_and_independent_of_the_batch_size(
    mixed_store, model, use_bfloat16, monkeypatch
):
    monkeypatch.setattr(step_module, "supports_bfloat16", lambda _: use_bfloat16)
    single, batched = (
        count_operations(make_step(mixed_store, model=model, batch=batch_size, mixed_precision=True))
        for batch_size in (1, 16)
    )
    assert max(single.total(), batched.total()) <= 1400
    assert batched.total() <= 1.15 * single.total()
    assert not [operation for operation in single + batched if DATA_DEPENDENT_TAGS & set(operation.tags)]


@pytest.mark.parametrize("settings", TASK_SETTINGS, ids=str)
@pytest.mark.parametrize("model", BATCHED_MODELS)
def test_a_batch_of_mixed_shapes_has_the_loss_and_gradient_of_single_shapes(
    mixed_store, model, settings, monkeypatch
):
    # With a cell for every vertex and no dropout, training computes what the per-shape forward pass does.
    monkeypatch.setattr(landmarks, "_LANDMARK_DROPOUT", 0)
    operators = {"operators": {"cells": "samples:count=512"}} if model == "landmarks" else {}
    datasets = ("blobs", "parts", "clouds") + (("tiny",) if not settings else ())
    batched = make_step(mixed_store, datasets, model=model, batch=8, points=512, **operators, **settings)
    actual = compute_gradients(batched, 1)
    sequential = SequentialStep(batched.task, batched.config, batched.shapes, batched.context)
    assert_same_gradients(actual, compute_gradients(sequential, 1))
    assert len({name.partition("_")[2][:2] for names in actual[0] for name in names}) > 1


def test_quadrature_on_cells_is_independent_of_the_batch(mixed_store):
    actual = compute_gradients(make_step(mixed_store, batch=6), 1)
    assert_same_gradients(actual, compute_gradients(make_step(mixed_store, batch=1), 6))


def test_quadrature_with_one_vertex_per_cell_equals_the_per_shape_network(mixed_store, monkeypatch):
    monkeypatch.setattr(landmarks, "_LANDMARK_DROPOUT", 0)
    monkeypatch.setattr(landmarks.LandmarkNetwork, "count_training_points", lambda *_: 0)
    monkeypatch.setattr(cells, "count_quadrature_points", lambda cell_count, _: cell_count)
    batched = make_step(mixed_store, ["clouds"], batch=4, operators={"cells": "samples:count=512"})
    actual = compute_gradients(batched, 1)
    sequential = SequentialStep(batched.task, batched.config, batched.shapes, batched.context)
    assert_same_gradients(actual, compute_gradients(sequential, 1))


def run_step(step, table, padded_vertex_count):
    return step.backpropagate(table, padded_vertex_count), step.update_weights()


@pytest.mark.parametrize("settings", TASK_SETTINGS, ids=str)
def test_a_step_traces_as_one_graph_that_serves_other_batches(mixed_store, settings):
    traced, eager = (make_step(mixed_store, batch=2, **settings) for _ in range(2))
    tables = [torch.from_numpy(batch.table) for batch in islice(traced.iter_batches(0), 3)]
    list(islice(eager.iter_batches(0), 3))
    # Tracing also runs the step, on the first batch.
    graph = make_fx(partial(run_step, traced, padded_vertex_count=642))(tables[0])
    run_step(eager, tables[0], 642)
    for table in tables[1:]:
        with torch.no_grad():
            actual = graph(table)
        torch.testing.assert_close(actual, run_step(eager, table, 642))
    torch.testing.assert_close(traced.task.state_dict(), eager.task.state_dict())


def make_fake_cuda(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")


@pytest.mark.parametrize("settings", TASK_SETTINGS, ids=str)
@pytest.mark.parametrize("model", BATCHED_MODELS)
def test_a_step_runs_on_fake_cuda_tensors(mixed_store, model, settings, monkeypatch):
    """Fake tensors have no values, so a wait for the device fails, as does a tensor left on the CPU."""
    step = make_step(mixed_store, model=model, batch=2, **settings)
    table = torch.from_numpy(next(step.iter_batches(0)).table)
    # The autograd engine needs a CUDA driver, so the backward pass runs as part of the traced step.
    graph = make_fx(partial(run_step, step, padded_vertex_count=642))(table)
    monkeypatch.setattr(torch.autograd, "grad", lambda _, tensors, **__: list(map(torch.empty_like, tensors)))
    with FakeTensorMode():
        for node in graph.graph.nodes:
            if "device" in node.kwargs:
                node.update_kwarg("device", torch.device("cuda"))
        graph.recompile()
        for module in graph, *step.task.modules():
            for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
                setattr(module, name, torch.nn.Parameter(make_fake_cuda(parameter)))
            for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
                setattr(module, name, make_fake_cuda(buffer))
        step.parameters = list(step.task.parameters())
        step.gradient_buffers = step_module._allocate_gradients(step.parameters)
        step.optimizer = MuonAdam(step.parameters, 1e-3, 0.01, use_bfloat16=True)
        step.cache.buffers = {name: make_fake_cuda(buffer) for name, buffer in step.cache.buffers.items()}
        results = [run_step(step, make_fake_cuda(table), 642), torch.no_grad(graph)(make_fake_cuda(table))]
    for samples, norm in results:
        assert (samples.shape, samples.device.type, norm.device.type) == ((2, 2), "cuda", "cuda")
