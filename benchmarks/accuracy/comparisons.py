"""The comparisons of Boscaini 2017, chapters 7 and 8, with every model on one small budget.

Runs and scores are kept in --out, so an interrupted command resumes.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import shape_engine as se
from benchmarks.harness import BODY_SETS, print_row, print_setting

# Four poses of each of eight subjects to train on, and five of each of the other two to test on.
TRAIN = sorted(10 * subject + (4 * subject + pose) % 10 for subject in range(8) for pose in range(4))
TEST = [80, 82, 84, 86, 88, 91, 93, 95, 97, 99]
PAIR_COUNT = 20
# The training dataset and the test dataset of each column.
DATASET_PAIRS = ("faust", "faust"), ("faust", "bodies"), ("bodies", "bodies"), ("bodies", "faust")
# The thesis compares descriptors by these curves.
CURVES = {"CMC at 50": ("cmc", 50), "ROC at 5%": ("roc", 0.05)}
DESCRIPTORS = (
    "hks wks osd fc1 scnn scnn-spline chebnet lscnn1 lscnn2 gcnn1 gcnn2 add1 add2 add3 madd1 madd2 madd3 "
    "diffusionnet diffusion landmarks"
)
CORRESPONDENCE = "forest gcnn3 acnn monet landmarks"
RETRIEVAL = "hks wks osd gcnn-retrieval"
DERIVED = {
    "clouds": ({}, "forest madd4 monet"),
    "cuts": ({"copies": 2}, "forest acnn-partial"),
    "holes": ({"copies": 2}, "forest acnn-partial"),
    "range-maps": ({"up": "y", "views": 5}, "depth-cnn depth-cnn+shot monet"),
}


class Comparisons:
    """Trains models for `steps` steps and prints tables. A non-empty `model_filter` restricts the models."""

    def __init__(self, output_directory, steps, model_filter=()):
        self.steps, self.model_filter = steps, model_filter
        self.runs_directory, self.store = output_directory / str(steps), output_directory / "shapes.store"

    def select_models(self, models):
        """Return the names in the space-separated `models` that pass the filter."""
        return [model for model in models.split() if not self.model_filter or model in self.model_filter]

    def ingest_bodies(self, name, dataset=None, indices=(*TRAIN, *TEST), **options):
        """Ingest the shapes at `indices` of `BODY_SETS[name]`, split into TRAIN and TEST by default."""
        paths, label_options = BODY_SETS[name]
        options = options or {"split": f"train=0:{len(TRAIN)},test={len(TRAIN)}:{len(indices)}"}
        files = [paths[index] for index in indices]
        assert not se.api.ingest(
            files, dataset or name, store=self.store, **label_options, **options
        ).failures

    def evaluate_model(self, model, task, train_dataset, test_dataset=None, **settings):
        """Train `model`, which is NAME or NAME+INPUT, and return its evaluation summary, cached on disk.

        Maps are not refined, and the test scores are not used for model selection.
        """
        name, _, input_spec = model.partition("+")
        run = self.runs_directory / f"{task}-{train_dataset}-{model}"
        summary_path = run.with_name(f"{run.name}-on-{test_dataset or train_dataset}.json")
        if not summary_path.exists():
            inputs = (input_spec,) if input_spec else ()
            settings |= {"model": name, "task": task, "steps": self.steps, "inputs": inputs}
            se.api.train(train_dataset, run, store=self.store, resume=True, refine="none", **settings)
            pairs = None if task == "retrieval" else PAIR_COUNT
            result = se.api.evaluate(
                run, test_dataset or train_dataset, store=self.store, pairs=pairs, curves=task == "descriptor"
            )
            summary_path.write_text(json.dumps(result.summary()))
        return json.loads(summary_path.read_text())

    def compare_across_datasets(self, task, models):
        """Print the errors of `models` for each combination of training and test dataset."""
        curves = CURVES if task == "descriptor" else {}
        print_header(
            task.capitalize(), "FAUST_r", "FAUST_r to bodies", "bodies", "bodies to FAUST_r", *curves
        )
        for model in self.select_models(models):
            settings, model_name = {}, model
            if model == "wks":
                model_name = "wks+wks:count=16"
            elif task == "descriptor" and model != "hks":
                settings = {"network": {"outputs": 16}}
            scores = [
                self.evaluate_model(model_name, task, *datasets, **settings) for datasets in DATASET_PAIRS
            ]
            curve_values = (format_curve_value(scores[0], *point) for point in curves.values())
            print_row(model, *map(format_errors, scores), *curve_values)

    def compare_retrieval(self):
        """Print the mean average precision of retrieving FAUST_r's shapes by subject."""
        rows = (
            f"tr_reg_{index:03},{index // 10},{'train' if index % 10 < 5 else 'test'}\n"
            for index in range(100)
        )
        table = self.runs_directory / "subjects.csv"
        table.write_text("name,class,split\n" + "".join(rows))
        self.ingest_bodies("faust", "subjects", range(100), metadata=table)
        print_header("Retrieval by subject", "Mean average precision")
        for model in self.select_models(RETRIEVAL):
            print_row(model, self.evaluate_model(model, "retrieval", "subjects")["mean_average_precision"])

    def compare_on_derived(self):
        """Print the correspondence errors on each DERIVED dataset."""
        print_header("Derived from FAUST_r", "Model", "Error against the reference shape")
        for kind, (parameters, models) in DERIVED.items():
            assert not se.api.derive(kind, "faust", kind, store=self.store, **parameters).failures
            for model in self.select_models(models):
                summary = self.evaluate_model(model, "correspondence", kind)
                print_row(kind, model, format_errors(summary["reference"]))


def print_header(*cells):
    """Start a Markdown table."""
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_errors(summary):
    """Format the mean geodesic error, with the symmetric one in parentheses."""
    return f"{summary['mean_geodesic_error']:.1f} ({summary['symmetric_geodesic_error']:.1f})"


def format_curve_value(summary, name, x):
    """Format the value at `x` of the curve `name`, in the symmetric setting."""
    curve = summary["curves"][name]["symmetric"]
    return f"{np.interp(x, curve['x'], curve['y']):.0%}"


if __name__ == "__main__":
    tables = ["descriptor", "correspondence", "retrieval", "derived"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--models", nargs="+", default=(), help="restrict the tables to these models")
    parser.add_argument("--out", type=Path, default=Path("runs/comparisons"))
    options = parser.parse_args()
    print_setting("torch")
    comparisons = Comparisons(options.out, options.steps, options.models)
    comparisons.runs_directory.mkdir(parents=True, exist_ok=True)
    for name in BODY_SETS:
        comparisons.ingest_bodies(name)
    for table in options.tables:
        if table in ("descriptor", "correspondence"):
            comparisons.compare_across_datasets(
                table, DESCRIPTORS if table == "descriptor" else CORRESPONDENCE
            )
        elif table == "retrieval":
            comparisons.compare_retrieval()
        else:
            comparisons.compare_on_derived()
