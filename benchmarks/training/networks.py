"""Each preset's network, forward and backward on one shape for 1,024 points, as in a training step."""

import sys

import torch

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting
from shape_engine.ops.core.normalization import Placement
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.train.config.presets import PRESETS
from shape_engine.train.models.factory import build_network, get_network_class, resolve_architecture

ON_MESHES = [
    name
    for name, preset in PRESETS.items()
    if preset.is_trainable and name not in ("forest", "depth-cnn", "stack")
]


def measure(name, operators):
    architecture, task = se.train.Architecture(name), PRESETS[name].tasks[0]
    specs = architecture.get_specs()
    inputs = get_network_class(architecture).inputs(
        {role: operators.cleaned(spec) for role, spec in specs.items()}
    )
    network = build_network(resolve_architecture(architecture, specs, task), inputs["features"].shape[1])
    network.calibrate([inputs])
    rows = torch.randperm(len(inputs["features"]))[:1024]

    def step(halved):
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            features = network(inputs, rows)
        features.float().square().mean().backward()

    times = measure_best_times(lambda: step(True), lambda: step(False))
    weights = sum(parameter.numel() for parameter in network.parameters())
    print_row(f"`{name}`", task, f"{weights:,}", *(f"{1e3 * seconds:.0f}" for seconds in times))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_setting("torch")
    print_row("Model", "Task", "Weights", "bfloat16, ms", "float32, ms")
    print_row(*["---"] * 5)
    scan = Operators(se.read(DATA / "faust_r" / "tr_reg_000.off"), Placement())
    for model in sys.argv[1:] or ON_MESHES:
        measure(model, scan)
