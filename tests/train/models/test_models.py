import json
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import shape_engine as se
from shape_engine.cli.main import main
from shape_engine.errors import ShapeError, UsageError
from shape_engine.ops.core.normalization import Placement
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.ops.geometry.raster import triangulate_scan
from shape_engine.train import Architecture
from shape_engine.train.config.presets import PRESETS
from shape_engine.train.models.factory import build_network, get_network_class, resolve_architecture
from tests.support.shapes import apply_random_transform, make_blob, make_tetrahedron

LEARNED = [name for name, preset in PRESETS.items() if preset.is_trainable and name != "forest"]
CUSTOM_MODULE = """
from shape_engine.train import MixtureConvolution, TensorNetwork, charts_of

class Net(TensorNetwork):
    def __init__(self, specs, channels, *, outputs, kernels=4):
        super().__init__()
        self.outputs = outputs
        self.convolution = MixtureConvolution(channels, outputs, kernels)

    def forward(self, inputs, rows=None):
        y = self.convolution(inputs["features"], *charts_of(inputs))
        return y if rows is None else y[rows]
"""


def make_scan():
    rows, columns = np.indices((12, 10)).reshape(2, -1)
    vertices = np.column_stack([columns, rows, np.sin(rows / 3) * np.cos(columns / 2)])
    return se.Shape(vertices, pixels=np.column_stack([rows, columns]), viewpoint=[4, 5, 30])


@cache
def get_operators(name):
    mesh = make_blob(subdivisions=2)
    shapes = {
        "blob": mesh,
        "moved": apply_random_transform(mesh, scale=37)[0],
        "cloud": se.Shape(mesh.vertices),
        "tiny": make_tetrahedron(),
        "scan": triangulate_scan(make_scan()),
        "coloured": se.Shape(mesh.vertices, mesh.faces, colours=abs(mesh.vertices) / 2),
    }
    return Operators(shapes[name], Placement())


def compute_inputs(architecture, shape):
    results = {role: get_operators(shape).cleaned(spec) for role, spec in architecture.get_specs().items()}
    return get_network_class(architecture).inputs(results)


def build_model(architecture, task="descriptor", shape="blob"):
    """Return the network, rebuilt from JSON as a saved run does it, and its inputs."""
    torch.manual_seed(0)
    saved = json.dumps(asdict(resolve_architecture(architecture, architecture.get_specs(), task)))
    architecture = Architecture(**json.loads(saved))
    inputs = compute_inputs(architecture, shape)
    network = build_network(architecture, inputs["features"].shape[1])
    network.calibrate([inputs])
    return network.eval(), inputs


def make_stack(layers, **options):
    return Architecture("stack", network={"layers": layers, **options})


@pytest.mark.parametrize("name", LEARNED)
def test_every_weight_of_a_preset_gets_a_gradient(name):
    task = PRESETS[name].tasks[0]
    network, inputs = build_model(Architecture(name), task, "scan" if name == "depth-cnn" else "blob")
    rows = torch.tensor([7, 100, 7, 0, 31])
    with torch.no_grad():
        all_rows = network(inputs)
    assert all_rows.shape == (len(inputs["features"]), network.outputs)
    selected_rows = network(inputs, rows)
    torch.testing.assert_close(selected_rows, all_rows[rows], atol=1e-4, rtol=1e-4)
    (selected_rows * torch.randn_like(selected_rows)).sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in network.parameters())


@pytest.mark.parametrize(
    "name", ["landmarks", "diffusion", "diffusionnet", "scnn", "chebnet", "lscnn2", "gcnn2", "acnn", "monet"]
)
def test_mixed_precision_clouds_and_tiny_shapes(name):
    network, inputs = build_model(Architecture(name))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = network(inputs).float()
    rounded.sum().backward()
    assert (rounded - network(inputs)).norm() < 0.05 * rounded.norm()
    for shape, count in ("cloud", 162), ("tiny", 4):
        features = network(compute_inputs(Architecture(name), shape))
        assert len(features) == count
        assert features.isfinite().all()


@pytest.mark.parametrize(
    "name",
    ["landmarks", "diffusionnet", "scnn-spline", "chebnet", "lscnn2", "gcnn2", "add2", "acnn", "monet"],
)
def test_preset_is_invariant_to_pose_scale_and_vertex_order(name):
    network, inputs = build_model(Architecture(name))
    expected = network(inputs)[apply_random_transform(make_blob(subdivisions=2))[1]]
    assert (network(compute_inputs(Architecture(name), "moved")) - expected).norm() < 1e-3 * expected.norm()


def test_task_sets_outputs_unless_overridden():
    widths = [build_model(Architecture("gcnn2"), task)[0].outputs for task in PRESETS["gcnn2"].tasks]
    assert widths == [16, 256, 8]
    assert build_model(Architecture("gcnn2", network={"outputs": 5}), "correspondence")[0].outputs == 5


def test_a_resolved_architecture_ignores_later_defaults():
    first = resolve_architecture(Architecture("monet"), Architecture("monet").get_specs(), "correspondence")
    assert resolve_architecture(first, first.get_specs(), "descriptor") == first


@pytest.mark.parametrize("name", ["landmarks", "diffusion", "diffusionnet", "monet"])
def test_inputs_are_selectable(name):
    input_specs = ("coordinates", "normals", "colours", "hks:count=2", "hks:count=3", "shot:bins=2")
    network, inputs = build_model(Architecture(name, input_specs), shape="coloured")
    assert inputs["features"].shape == (162, 3 + 3 + 3 + 2 + 3 + 64)
    assert network(inputs).isfinite().all()


@pytest.mark.parametrize("name", ["hks", "wks", "shot"])
def test_fixed_descriptors_are_the_operators_values(name):
    network, inputs = build_model(Architecture(name))
    np.testing.assert_array_equal(network(inputs), get_operators("blob")[name].values)
    assert not list(network.parameters())


def test_osd_is_linear_in_the_geometry_vectors():
    network, inputs = build_model(Architecture("osd"))
    first, second = inputs["features"][:2, None]
    mean, *ends = (network({"features": x}) for x in ((first + second) / 2, first, second))
    torch.testing.assert_close(mean, sum(ends) / 2)


def test_stack_requests_the_operators_of_its_layers():
    architecture = make_stack(["fc8", "2[ LN + Cheb8 ]", "gc 4, amp, DO(0.5)", "MC"], outputs=3)
    assert list(architecture.get_specs()) == ["input1.hks", "input2.wks", "laplacian", "geodesic", "charts"]
    network, inputs = build_model(architecture)
    assert network(inputs).shape == (162, 3)
    assert sum(isinstance(module, se.train.ChebyshevConvolution) for module in network.modules()) == 2


def test_residual_block_adds_its_input():
    (plain, inputs), (doubled, _) = build_model(make_stack("FC4")), build_model(make_stack("FC4 + 2[SC]"))
    torch.testing.assert_close(doubled(inputs), 4 * plain(inputs))


@pytest.mark.parametrize(
    ("make_architecture", "message"),
    [
        (lambda: make_stack("FC16 + Rleu"), "unknown layer 'Rleu'"),
        (lambda: make_stack(""), "expected at least one layer"),
        (lambda: make_stack("[FC16"), "unclosed"),
        (lambda: make_stack("FC16]"), "unexpected"),
        (lambda: make_stack("FC0"), "width 0; expected an integer"),
        (lambda: make_stack("ReLU3"), "argument 3; expected none"),
        (lambda: make_stack("DO"), "probability None; expected one below 1"),
        (lambda: make_stack("999[FC]"), "repeat count is 999"),
        (lambda: make_stack("[" * 9), "nest 9 deep"),
        (lambda: make_stack("FC8 + [FC4]"), "outputs 4 channels at level 0; expected 8 channels"),
        (lambda: make_stack("LN + [FC48]"), "expected a width first"),
        (lambda: make_stack("GC4"), "AMP or SC"),
        (lambda: make_stack("GC4 + FC"), "AMP or SC"),
        (lambda: make_stack("AMP"), "from GC or ASF"),
        (lambda: make_stack("ASF4 + SC"), "anisotropic-geometry-vectors"),
        (lambda: make_stack("Pool"), "an Unpool for each Pool"),
        (lambda: make_stack("Unpool"), "expected a Pool before"),
        (lambda: make_stack("Pool + MC + Unpool"), "put Unpool before"),
        (lambda: make_stack("Pool + Pool + Pool"), "levels=3"),
        (lambda: make_stack("FC", kernel=3), "Did you mean 'kernels'"),
        (lambda: make_stack("FC", outputs="8"), "is '8'; expected a positive integer"),
        (lambda: make_stack("Spline", splines=2), "at least 4"),
        (lambda: Architecture("diffusionnet", network={"dropout": 1.5}), "below 1"),
        (lambda: Architecture("monnet"), "Did you mean 'monet'"),
        (lambda: Architecture("monet", ["eigenbasis"]), "expected per-vertex values"),
        (lambda: Architecture("monet", operators={"chart": "charts"}), "Did you mean 'charts'"),
        (lambda: Architecture("monet", operators={"charts": "hks"}), "is hks; expected charts"),
        (lambda: Architecture("no_such_module.Net"), "cannot import"),
        (lambda: Architecture("json.JSONDecoder"), "not a subclass"),
    ],
)
def test_invalid_architecture_is_rejected_before_computing_operators(make_architecture, message):
    with pytest.raises(UsageError, match=message):
        resolve_architecture(architecture := make_architecture(), architecture.get_specs(), "descriptor")


def test_quantized_default_accepts_the_unquantized_kind(monkeypatch):
    preset = replace(PRESETS["diffusion"], operators={"spectra": "anisotropic-int8"})
    monkeypatch.setitem(PRESETS, "diffusion", preset)
    for kind in ("anisotropic", "anisotropic-int8"):
        assert Architecture("diffusion", operators={"spectra": kind}).get_specs()["spectra"].kind == kind
    with pytest.raises(UsageError, match=r"is eigenbasis; expected anisotropic-int8 or anisotropic$"):
        Architecture("diffusion", operators={"spectra": "eigenbasis"}).get_specs()


def test_depth_is_measured_from_the_camera():
    distances = np.linalg.norm(make_scan().vertices - [4, 5, 30], axis=1)
    surface, depth = get_operators("scan")["surface"], get_operators("scan")["depth"].values[:, 0]
    np.testing.assert_allclose(
        depth, (distances - np.median(distances)) * surface.scale / surface.unit, atol=1e-6
    )
    with pytest.raises(ShapeError, match="no pixels"):
        get_operators("blob")["depth"]


def test_custom_module_trains_from_a_config_file(blob_store, blob_files, tmp_path, monkeypatch):
    (tmp_path / "custom_net.py").write_text(CUSTOM_MODULE)
    config = tmp_path / "custom.toml"
    config.write_text(
        'model = "custom_net.Net"\ninputs = ["hks"]\nrefine = "none"\n'
        '[network]\noutputs = 5\n[operators]\ncharts = "charts"'
    )
    monkeypatch.syspath_prepend(tmp_path)
    se.api.copy("blobs", tmp_path / "store", store=blob_store)
    se.api.train("blobs", tmp_path / "run", store=tmp_path / "store", config=config, steps=3)
    assert se.load_run(tmp_path / "run").describe(se.read(blob_files[0])).shape == (642, 5)

    del sys.modules["custom_net"]
    with pytest.raises(UsageError, match="trusted=True"):
        se.load_run(tmp_path / "run").describe(se.read(blob_files[0]))
    assert "custom_net" not in sys.modules
    assert se.load_run(tmp_path / "run", trusted=True).task.network.outputs == 5


def test_engine_models_lists_every_preset_with_its_operators():
    models = {
        model["name"]: model for model in json.loads(CliRunner().invoke(main, ["models", "--json"]).stdout)
    }
    assert list(models) == list(PRESETS)
    assert models["gcnn1"]["operators"] == {"geodesic": "geodesic-patches"}
    assert "needs geometry-vectors  geodesic-patches" in CliRunner().invoke(main, ["models"]).stdout
    assert "FC16 + ReLU + LWFT" in CliRunner().invoke(main, ["models", "lscnn2"]).stdout
    assert CliRunner().invoke(main, ["models", "lscnn3"]).exit_code == 2


def test_listing_models_needs_no_torch():
    script = "import sys, shape_engine as se; se.api.models(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
