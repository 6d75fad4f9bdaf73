"""MoNet on bodies 0-79, scored before refinement on test shapes in shuffled order and on remeshed copies."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from tests.support.shapes import apply_random_transform, write_off

TRAIN_COUNT = 80
# Only the scores on the reference shape are reported. This many pairs include every test shape.
PAIR_COUNT = 40


def write_bodies(directory):
    """Write the bodies with label sidecar files. Test shapes are rotated and have shuffled vertices."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(sorted((DATA / "bodies").glob("*.ply"))):
        shape = se.read(path)
        if index < TRAIN_COUNT:
            labels = np.arange(len(shape.vertices))
            shutil.copyfile(path, directory / path.name)
        else:
            shape, labels = apply_random_transform(shape, seed=index)
            write_off(directory / f"{path.stem}.off", shape)
        np.savetxt(directory / f"{path.stem}.txt", labels, "%d")


def measure_monet(directory, steps):
    """Train MoNet for `steps` steps, and print its accuracy on the reference shape."""
    options = {"store": directory / "shapes.store", "workers": 1}
    write_bodies(directory / "bodies")
    split = f"train=0:{TRAIN_COUNT},test={TRAIN_COUNT}:100"
    se.api.ingest(directory / "bodies", "bodies", labels="txt", split=split, **options)
    se.api.derive("deform", "bodies", "deformed", splits="train", copies=6, strength=(0.3, 1), **options)
    datasets, run_directory = ["bodies", "deformed"], directory / "runs" / "monet"
    run = se.api.train(datasets, run_directory, model="monet", steps=steps, resume=True, **options)
    se.api.derive("remesh", "bodies", "remeshed", splits="test", **options)
    print(f"{run.metrics['steps']} steps\n")
    print_row("Test shapes", "Exact", "Within 4 cm", "Mean error x100")
    print_row(*["---"] * 4)
    for name, dataset in ("shuffled", "bodies"), ("remeshed", "remeshed"):
        evaluation = se.api.evaluate(
            run, dataset, store=options["store"], refine="none", pairs=PAIR_COUNT, within=0.04
        )
        scores = evaluation.summary()["reference"]
        print_row(
            f"{scores['shapes']} {name}",
            f"{scores['exact']:.2%}",
            f"{scores['within']:.2%}",
            scores["mean_geodesic_error"],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--out", type=Path, help="keep the store and the run here; a rerun resumes from them")
    arguments = parser.parse_args()
    print_setting("torch")
    with TemporaryDirectory() as temporary_directory:
        measure_monet((arguments.out or Path(temporary_directory)).resolve(), arguments.steps)
