"""Pairs a second of the batched models against geomfum's DiffusionNet, on one pair of FAUST_r scans."""

from pathlib import Path
from tempfile import TemporaryDirectory

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from benchmarks.training.device import iter_settings
from benchmarks.training.rates import measure_diffusion_net, measure_training

MODELS = "landmarks", "diffusion", "diffusionnet"


def measure_models(store):
    files = [DATA / "faust_r" / f"tr_reg_{index:03}.off" for index in (12, 57)]
    se.api.ingest(files, "pair", store=store, labels="vts", models=MODELS, workers=1)
    print_setting("torch", "geomfum")
    print_row("On", "geomfum's DiffusionNet", *(f"`{model}`" for model in MODELS))
    print_row(*["---"] * (2 + len(MODELS)))
    for setting in iter_settings():
        peer = measure_diffusion_net(se.open(store).dataset("pair"), 1, 2, 10).pairs_per_second
        rates = [measure_training("pair", store, 10, 30, model=model)[0].pairs_per_second for model in MODELS]
        print_row(setting, peer, *(f"{rate:.3g} ({rate / peer:.1f}x)" for rate in rates))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        measure_models(Path(scratch) / "shapes.store")
