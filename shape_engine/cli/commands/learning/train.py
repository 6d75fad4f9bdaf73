"""The `train` command."""

from typing import Any

import click

from .... import api
from ... import options
from ...decorators import make_command
from ...output import print_json, run_with_progress


@make_command("engine train --dataset faust --steps 1000 --out runs/faust")
@click.option(
    "--dataset", required=True, multiple=True, metavar="DATASET[@REF]", help="Repeat it to train on several."
)
@click.option("--out", required=True, metavar="RUN", help="A new directory for the run.")
@click.option("--model", metavar="MODEL", help="One of `engine models`. Default: landmarks.")
@click.option(
    "--task", metavar="TASK", help="descriptor, correspondence or retrieval. Default: the model's first."
)
@click.option("--input", "inputs", multiple=True, metavar="SPEC", help="Replace the model's input features.")
@click.option("--loss", metavar="infonce|siamese", help="For descriptors. Default: infonce.")
@click.option(
    "--augment",
    type=int,
    metavar="COPIES",
    help="Also train on deformed, remeshed and partial copies of each shape; 12 gives one of each kind.",
)
@click.option("--batch", type=int, help="Samples per step. Default: 1 on a CPU, up to 16 on a GPU.")
@click.option("--refine", metavar="METHOD", help="The run's refinement. Default: the best on validation.")
@click.option("--tensorboard", is_flag=True, default=None, help="Also log for TensorBoard.")
@click.option("--steps", type=int, help="The number of optimizer steps. Default: 2000.")
@click.option("--minutes", type=float, help="Train for this long.")
@click.option("--seed", type=int, help="The seed of the initial weights and of sampling. Default: 0.")
@click.option("--config", type=click.Path(exists=True, dir_okay=False), help="A TOML file of settings.")
@click.option("--resume", is_flag=True, help="Continue from the last checkpoint in RUN.")
@options.device_option
@options.cluster_options
def train(as_json: bool, **arguments: Any) -> None:
    """Train a model, first computing any missing operators."""
    from ....evaluation.registry import format_primary_metrics

    run = run_with_progress(api.train, **arguments)
    if not run.metrics:
        # Under torchrun, only the main process has metrics.
        return
    if as_json:
        source = run.config.sources[0]
        print_json({"run": run.directory, "dataset": source.dataset, "commit": source.commit, **run.metrics})
        return
    steps, seconds, device = (run.metrics[name] for name in ("steps", "seconds", "device"))
    click.echo(f"Trained {steps} steps in {seconds:.0f} s on {device}; the run is in {run.directory}")
    for label, text in format_primary_metrics(run.metrics.get("validation", {})).items():
        click.echo(f"{label} on the validation split: {text}")
    if run.refinement != "none":
        click.echo(f"Matches will be refined with {run.refinement}")
