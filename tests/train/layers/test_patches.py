import copy
import os
import subprocess
import sys
from importlib import import_module

import pytest
import torch

from shape_engine import train
from shape_engine.errors import UsageError
from shape_engine.train import Neighbours, SparseMatrix, extract_patches
from shape_engine.train.devices import move_to_device
from shape_engine.train.layers.patches import cpu_backend
from shape_engine.train.layers.patches.torch_backend import extract_patches_torch
from tests.support.gpu import needs_gpu


def extract_on_cuda(x, neighbours, weights):
    return extract_patches(x.cuda(), move_to_device(neighbours, "cuda"), weights.cuda()).cpu()


def extract_with_torch(x, neighbours, weights):
    return extract_patches_torch(x, *neighbours, weights)


ALL_BACKENDS = pytest.mark.parametrize(
    "extract", [extract_patches, extract_with_torch, pytest.param(extract_on_cuda, marks=needs_gpu)]
)


def make_inputs(kernel_count, channel_count, dtype=torch.float64, row_count=13, vertex_count=9, long_row=6):
    """Return x, neighbours and weights. Row 5 has `long_row` entries, and the first and last are empty."""
    torch.manual_seed(0)
    lengths = torch.randint(0, 7, (row_count,))
    lengths[[0, -1]], lengths[5] = 0, long_row
    indptr = torch.cat([lengths[:1], lengths.cumsum(0)]).int()
    neighbours = Neighbours(indptr, torch.randint(vertex_count, (indptr[-1],), dtype=torch.int32))
    x = torch.randn(vertex_count, channel_count, dtype=dtype, requires_grad=True)
    return x, neighbours, torch.randn(indptr[-1], kernel_count, dtype=dtype, requires_grad=True)


def extract_reference(x, neighbours, weights):
    rows = zip(neighbours.indptr[:-1], neighbours.indptr[1:], strict=True)
    return torch.stack([weights[start:stop].T @ x[neighbours.indices[start:stop]] for start, stop in rows])


def run_both_passes(extract, x, neighbours, weights):
    out = extract(x, neighbours, weights)
    grad_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out.dtype)
    return out, *torch.autograd.grad(out, (x, weights), grad_out)


@ALL_BACKENDS
@pytest.mark.parametrize(
    ("kernel_count", "channel_count"), [(1, 1), (1, 48), (3, 5), (8, 16), (16, 64), (19, 37)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_backend_matches_reference(extract, kernel_count, channel_count, dtype):
    arguments = make_inputs(kernel_count, channel_count, dtype)
    torch.testing.assert_close(
        run_both_passes(extract, *arguments), run_both_passes(extract_reference, *arguments)
    )


@ALL_BACKENDS
@pytest.mark.parametrize("kernel_count", [1, 3])
def test_gradcheck(extract, kernel_count):
    x, neighbours, weights = make_inputs(kernel_count, 2)
    assert torch.autograd.gradcheck(
        lambda x, weights: extract(x, neighbours, weights), (x, weights), nondet_tol=1e-12
    )


@ALL_BACKENDS
def test_one_long_row_does_not_pad_the_others(extract):
    x, neighbours, weights = make_inputs(3, 5, row_count=300, long_row=1000)
    saved_sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved_sizes.append(t.numel()) or t, lambda t: t):
        actual = run_both_passes(extract, x, neighbours, weights)
    torch.testing.assert_close(actual, run_both_passes(extract_reference, x, neighbours, weights))
    assert max(saved_sizes) < 20 * len(weights)


def test_constant_weights_and_strided_input():
    x, neighbours, weights = make_inputs(8, 32)
    actual, expected = (
        f(x[:, ::2], neighbours, weights.detach()) for f in (extract_patches, extract_reference)
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_multithreaded_result_matches_reference(monkeypatch):
    monkeypatch.setattr(cpu_backend, "_MIN_MULTIPLICATIONS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    arguments = make_inputs(8, 16, row_count=200)
    torch.testing.assert_close(
        run_both_passes(extract_patches, *arguments), run_both_passes(extract_reference, *arguments)
    )


def test_autocast_rounds_only_the_sums():
    x, neighbours, weights = make_inputs(8, 32, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        actual = extract_patches(x, neighbours, weights)
    expected, grad_out = extract_reference(x, neighbours, weights), torch.randn_like(actual)
    assert actual.dtype == torch.bfloat16
    torch.testing.assert_close(actual.float(), expected, rtol=2**-8, atol=1e-6)
    torch.testing.assert_close(
        torch.autograd.grad(actual, (x, weights), grad_out),
        torch.autograd.grad(expected, (x, weights), grad_out.float()),
    )


def test_invalid_pattern_is_rejected():
    x, (indptr, indices), weights = make_inputs(8, 16)
    for neighbours in (
        (indptr, indices + 1),
        (indptr, indices - 1),
        (indptr[:5], indices),
        (indptr, indices[1:]),
    ):
        with pytest.raises(UsageError, match="must"):
            extract_patches(x, Neighbours(*neighbours), weights)


def test_gather_patches_selects_vertices():
    x, neighbours, weights = make_inputs(1, 4, row_count=12)
    matrix, vertices = SparseMatrix(*neighbours, weights[:, 0]), torch.tensor([3, 0, 3, 1])
    torch.testing.assert_close(matrix.gather_patches(x, 3, vertices), (matrix @ x).reshape(4, 12)[vertices])


# Tests named test_triton_* run on CUDA tensors, and in Triton's interpreter on CPU tensors.
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
TRITON_DEVICE = "cpu" if IS_INTERPRETED else "cuda"
needs_triton_device = (lambda test: test) if IS_INTERPRETED else needs_gpu


def import_triton_module(name):
    pytest.importorskip("triton")
    return import_module(f"shape_engine.train.layers.patches.{name}")


def extract_with_triton(x, neighbours, weights):
    arguments = (tensor.to(TRITON_DEVICE) for tensor in (x, *neighbours, weights))
    return import_triton_module("triton_kernels").extract_patches_triton(*arguments).cpu()


def extract_in_float64(x, neighbours, weights):
    return extract_reference(x.double(), neighbours, weights.double()).float()


def assert_relative_error(actual_tensors, expected_tensors, tolerance=1e-5):
    """The default tolerance is 30 times below the error of TF32."""
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert actual.shape == expected.shape
        assert (actual.cpu() - expected).norm() <= tolerance * expected.norm()


def test_kernels_pass_in_the_interpreter():
    pytest.importorskip("triton")
    # Triton reads the variable when it is imported, hence the subprocess.
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-k", "test_triton_", "-p", "no:cacheprovider"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


@pytest.mark.parametrize(
    ("module_name", "kernel_name", "constants"),
    [
        ("triton_kernels", "_gather_patches", {"CHANNEL_BLOCK": 64}),
        ("triton_kernels", "_scatter_gradients", {"CHANNEL_BLOCK": 64}),
        ("triton_kernels", "_multiply_sparse", {"ROW_BLOCK": 16, "CHANNEL_BLOCK": 16, "TRANSPOSE": False}),
        ("triton_kernels", "_multiply_sparse", {"ROW_BLOCK": 4, "CHANNEL_BLOCK": 64, "TRANSPOSE": True}),
        ("triton_gaussians", "_evaluate_gaussians", {"DIMENSIONS": 3}),
        ("triton_gaussians", "_accumulate_gradients", {"DIMENSIONS": 3}),
    ],
)
def test_kernels_compile_for_hopper_without_tf32(module_name, kernel_name, constants):
    kernel, triton = getattr(import_triton_module(module_name), kernel_name), import_module("triton")
    types = {"indptr": "*i64", "indices": "*i32", "out": "*bf16"} | dict.fromkeys(constants, "constexpr")
    signature = {
        name: types.get(name, "i32" if name.endswith("_count") else "*fp32") for name in kernel.arg_names
    }
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
    assert ".tf32" not in compiled.asm["ptx"]


@needs_triton_device
@pytest.mark.parametrize(
    ("kernel_count", "channel_count", "index_dtype"),
    [
        (1, 1, torch.int32),
        (1, 48, torch.int32),
        (1, 130, torch.int64),
        (3, 5, torch.int64),
        (16, 64, torch.int32),
        (19, 70, torch.int32),
    ],
)
@pytest.mark.parametrize("differentiated", [("x", "weights"), ("x",), ("weights",)], ids="+".join)
def test_triton_matches_reference(kernel_count, channel_count, index_dtype, differentiated):
    x, neighbours, weights = make_inputs(
        kernel_count, channel_count, torch.float32, row_count=21, long_row=150
    )
    neighbours = Neighbours(*(tensor.to(index_dtype) for tensor in neighbours))
    x.requires_grad_("x" in differentiated)
    weights.requires_grad_("weights" in differentiated)
    leaves = [tensor for tensor in (x, weights) if tensor.requires_grad]
    grad_out = torch.randn(21, kernel_count, channel_count)
    actual, expected = (
        extract(x, neighbours, weights) for extract in (extract_with_triton, extract_in_float64)
    )
    assert not actual[[0, -1]].any()
    assert_relative_error(
        (actual, *torch.autograd.grad(actual, leaves, grad_out)),
        (expected, *torch.autograd.grad(expected, leaves, grad_out)),
    )


@needs_triton_device
@pytest.mark.parametrize("kernel_count", [1, 8])
def test_triton_autocast_rounds_only_the_output(kernel_count):
    x, neighbours, weights = make_inputs(kernel_count, 32, torch.float32)
    leaves = (x, weights) if kernel_count > 1 else (x,)
    weights.requires_grad_(kernel_count > 1)
    with torch.autocast(TRITON_DEVICE, torch.bfloat16):
        actual = extract_with_triton(x, neighbours, weights)
    expected, grad_out = extract_in_float64(x, neighbours, weights), torch.randn_like(actual)
    assert actual.dtype == torch.bfloat16
    # The interpreter truncates to bfloat16, where a GPU rounds to nearest.
    torch.testing.assert_close(actual.float(), expected, rtol=2**-7 if IS_INTERPRETED else 2**-8, atol=1e-6)
    assert_relative_error(
        torch.autograd.grad(actual, leaves, grad_out), torch.autograd.grad(expected, leaves, grad_out.float())
    )


@needs_triton_device
@pytest.mark.parametrize("kernel_count", [1, 8])
def test_triton_accepts_strided_tensors(kernel_count):
    x, neighbours, weights = (
        move_to_device(item, TRITON_DEVICE) for item in make_inputs(16, 64, torch.float32)
    )
    arguments = x[:, ::2], neighbours, weights[:, :kernel_count]
    actual = import_triton_module("triton_kernels").extract_patches_triton(
        arguments[0], *neighbours, arguments[2]
    )
    expected = extract_in_float64(*arguments)
    assert_relative_error(
        (actual, *torch.autograd.grad(actual.sum(), (x, weights))),
        (tensor.cpu() for tensor in (expected, *torch.autograd.grad(expected.sum(), (x, weights)))),
    )


@needs_triton_device
@pytest.mark.parametrize("kernel_count", [1, 8])
@pytest.mark.parametrize("row_count", [0, 3])
def test_triton_accepts_a_pattern_without_entries(kernel_count, row_count):
    x = torch.randn(9, 32, requires_grad=True)
    neighbours = Neighbours(torch.zeros(row_count + 1).int(), torch.zeros(0).int())
    out = extract_with_triton(x, neighbours, torch.zeros(0, kernel_count))
    assert torch.equal(out, torch.zeros(row_count, kernel_count, 32))
    assert not torch.autograd.grad(out.sum(), x)[0].any()


@needs_triton_device
@pytest.mark.parametrize("kernel_count", [1, 8])
@pytest.mark.parametrize("invalid_index", [-1, 9])
def test_triton_returns_nan_for_an_index_out_of_range(kernel_count, invalid_index):
    x, (indptr, indices), weights = make_inputs(kernel_count, 32, torch.float32)
    indices[indptr[5]] = invalid_index
    out = extract_with_triton(x, Neighbours(indptr, indices), weights)
    assert out[5].isnan().all()
    assert out[torch.arange(13) != 5].isfinite().all()
    with pytest.raises(UsageError, match="one per entry of indices"):
        extract_with_triton(x, Neighbours(indptr, indices), weights[1:])


@needs_triton_device
@pytest.mark.parametrize(("kernel_count", "dimension_count"), [(1, 1), (8, 3), (16, 2), (19, 3)])
def test_triton_gaussian_weights_match_torch(kernel_count, dimension_count):
    torch.manual_seed(0)
    layer = train.MixtureConvolution(1, 1, kernel_count, dimension_count).double()
    layer.log_sigmas.data += 0.3 * torch.randn_like(layer.log_sigmas)
    terms = train.compute_gaussian_terms(torch.rand(300, dimension_count).double(), torch.rand(300).double())
    parameters, grad_out = (layer.means, layer.log_sigmas), torch.randn(300, kernel_count)
    arguments = (tensor.to(TRITON_DEVICE, torch.float32) for tensor in (terms, *parameters))
    actual = import_triton_module("triton_gaussians").compute_gaussian_weights(*arguments).cpu()
    expected = layer.compute_weights(terms).float()
    assert_relative_error(
        (actual, *torch.autograd.grad(actual, parameters, grad_out)),
        (expected, *torch.autograd.grad(expected, parameters, grad_out)),
    )


@needs_gpu
@pytest.mark.parametrize("kernel_count", [1, 16])
def test_cuda_matches_the_cpu_with_a_very_long_row(kernel_count):
    arguments = make_inputs(
        kernel_count, 64, torch.float32, row_count=7000, vertex_count=7000, long_row=100_000
    )
    assert_relative_error(
        run_both_passes(extract_on_cuda, *arguments), run_both_passes(extract_patches, *arguments), 1e-4
    )


@needs_gpu
@pytest.mark.parametrize("kernel_count", [1, 16])
def test_cuda_offsets_exceed_int32(kernel_count):
    if torch.cuda.mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GiB of free GPU memory")
    # The small make_inputs occupies the last rows of an x and an output that each exceed 2^31 elements.
    vertex_offset, row_offset = 2**31 // 64, 2**31 // (64 * kernel_count)
    x, neighbours, weights = make_inputs(kernel_count, 64, torch.float32)
    weights.requires_grad_(kernel_count > 1)
    leaves = (x, weights) if kernel_count > 1 else (x,)
    indptr = torch.nn.functional.pad(neighbours.indptr.cuda(), (row_offset, 0))
    large_x = torch.nn.functional.pad(x.cuda(), (0, 0, vertex_offset, 0))
    large_pattern = Neighbours(indptr, neighbours.indices.cuda() + vertex_offset)
    actual = extract_patches(large_x, large_pattern, weights.cuda())[row_offset:].cpu()
    expected, grad_out = extract_in_float64(x, neighbours, weights), torch.randn_like(actual)
    assert_relative_error(
        (actual, *torch.autograd.grad(actual, leaves, grad_out)),
        (expected, *torch.autograd.grad(expected, leaves, grad_out)),
    )
    del large_x, actual
    torch.cuda.empty_cache()


def build_layer_case(name):
    """Return a layer, and its arguments after x, for a shape of 24 vertices."""
    _, neighbours, weights = make_inputs(
        1, 1, torch.float32, row_count=24 * (1 if name == "mixture" else 6), vertex_count=24
    )
    matrix, rows = SparseMatrix(*neighbours, weights.detach()[:, 0]), torch.tensor([5, 0, 5, 23])
    terms = train.compute_gaussian_terms(torch.rand(len(weights), 3), torch.rand(len(weights)))
    spectrum = train.Spectrum(torch.linspace(0, 9, 10), torch.randn(24, 10), torch.rand(24))
    return {
        "mixture": (train.MixtureConvolution(32, 8), (neighbours, terms, rows)),
        "geodesic": (train.GeodesicConvolution(32, 8, 2, 3), (matrix, rows)),
        "patch": (train.PatchConvolution(32, 8, 6), (matrix, rows)),
        "spline": (train.SplineConvolution(32, 8, 5, 10.0), (spectrum,)),
    }[name]


@needs_gpu
@pytest.mark.parametrize("name", ["mixture", "geodesic", "patch", "spline"])
def test_cuda_graph_replays_a_layer(name):
    def run_step(layer, x, arguments):
        y = layer(x, *arguments)
        return y.detach(), *torch.autograd.grad(y.square().sum(), (x, *layer.parameters()))

    layer, arguments = build_layer_case(name)
    x = torch.randn(24, 32, device="cuda", requires_grad=True)
    cuda_case = copy.deepcopy(layer).cuda(), x, [move_to_device(argument, "cuda") for argument in arguments]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run_step(*cuda_case)
    with torch.cuda.graph(graph, stream=stream):
        actual = run_step(*cuda_case)
    for _ in range(2):
        new_x = torch.randn(24, 32, requires_grad=True)
        x.data.copy_(new_x.data)
        graph.replay()
        assert_relative_error(actual, run_step(layer, new_x, arguments), 1e-4)
