"""Random ingests, re-splits, derivations, runs and evaluations, compared with a model of dictionaries."""

import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

import shape_engine as se
from shape_engine.errors import EngineError
from shape_engine.train.data.shape_set import ShapeSet
from tests.support.shapes import make_blob, write_off

SPLITS = ["train", "train", "val", "test", "test"]


class StateMachine:
    """The model has each shape's blob seed, split and label version, and each copy's parent at the time."""

    def __init__(self, workspace, seed, sampled_refs):
        self.workspace, self.rng, self.sampled_refs = workspace, random.Random(seed), sampled_refs
        self.directory = workspace.directory / "shapes"
        self.seeds, self.splits, self.label_versions = {}, {}, Counter()
        # By dataset and name, the ingested ancestor of a copy and that ancestor's label version.
        self.copies = {}
        self.runs, self.outcomes = [], Counter()
        for split in "train", "train", "val", "val", "test", "test":
            self.add_shape(split)

    def run_step(self):
        weights = {
            self.add_shape: 1,
            self.add_duplicate: 1,
            self.repeat_with_ranges: 1,
            self.reassign_splits: 3,
            self.correct_labels: 1,
            self.derive_copies: 3,
            self.train_run: 4,
            self.evaluate_run: 3,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()
        assert self.workspace.get_splits() == self.splits

    def write_shape(self, name, seed):
        path = write_off(self.directory / f"{name}.off", make_blob(seed, 1))
        np.savetxt(path.with_suffix(".txt"), np.roll(np.arange(42), self.label_versions[name]), "%d")
        return path

    def make_name(self):
        return f"s{self.rng.randrange(10**6):06}"

    def add_shape(self, split=None):
        name, seed, split = self.make_name(), len(self.seeds), split or self.rng.choice(SPLITS)
        self.workspace.ingest(self.write_shape(name, seed), labels="txt", split=f"{split}=:")
        self.seeds[name], self.splits[name] = seed, split

    def add_duplicate(self):
        original = self.rng.choice(sorted(self.seeds))
        split = self.rng.choice(sorted({*SPLITS} - {self.splits[original]}))
        path = self.write_shape(self.make_name(), self.seeds[original])
        assert se.api.ingest(path, "d", split=f"{split}=:", **self.workspace.options).failures
        path.unlink()

    def repeat_with_ranges(self):
        with suppress(EngineError):
            self.workspace.ingest(self.directory, split="train=0:2,val=2:4,test=4:")

    def reassign_splits(self):
        self.splits = dict(
            zip(self.splits, self.rng.sample([*self.splits.values()], len(self.splits)), strict=True)
        )
        table = self.workspace.directory / "splits.csv"
        table.write_text("name,split\n" + "".join(f"{name},{split}\n" for name, split in self.splits.items()))
        # A merge changes the parents without the ingest that updates their copies.
        branch = self.rng.choice([None, self.make_name()])
        self.workspace.ingest(self.directory, metadata=table, reassign_splits=True, branch=branch)
        if branch:
            se.api.merge(f"d@{branch}", store=self.workspace.store)

    def correct_labels(self):
        name = self.rng.choice(sorted(self.seeds))
        self.label_versions[name] += 1
        self.workspace.ingest(self.write_shape(name, self.seeds[name]))

    def get_current_shapes(self, dataset):
        """Return the ingested ancestor of each shape that is not stale."""
        if dataset == "d":
            return {name: name for name in self.seeds}
        copies = self.copies.get(dataset, {}).items()
        return {name: root for name, (root, version) in copies if version == self.label_versions[root]}

    def derive_copies(self):
        source, target = self.rng.choice(
            [("d", "copies"), ("copies", "nested")] if self.copies else [("d", "copies")]
        )
        splits = self.rng.choice([["train"], ["test", "val"], list({*SPLITS})])
        parents = {
            name: root
            for name, root in self.get_current_shapes(source).items()
            if self.splits[root] in splits
        }
        if parents:
            self.workspace.derive(
                source, target, splits=sorted({self.splits[root] for root in parents.values()})
            )
            children = {
                f"{name}_noise_0": (root, self.label_versions[root]) for name, root in parents.items()
            }
            self.copies.setdefault(target, {}).update(children)

    def list_shapes(self, dataset, split):
        return {
            name: root
            for name, root in self.get_current_shapes(dataset).items()
            if self.splits[root] == split
        }

    def train_run(self):
        available = [name for name in ["d", *self.copies] if len(self.list_shapes(name, "train")) > 1]
        datasets = self.rng.sample(available, self.rng.randint(1, len(available)))
        self.sampled_refs.clear()
        run = self.workspace.train(datasets)
        expected = {(dataset, name) for dataset in datasets for name in self.list_shapes(dataset, "train")}
        assert {(ref.source.dataset.name, ref.name) for ref in self.sampled_refs} == expected
        splits = [self.list_shapes(dataset, split) for dataset in datasets for split in ("train", "val")]
        self.runs.append((run, {root for shapes in splits for root in shapes.values()}))
        self.outcomes["trained on copies"] += datasets != ["d"]

    def evaluate_run(self):
        if not self.runs:
            return
        run, used = self.rng.choice(self.runs[-2:])
        dataset = self.rng.choice(
            [name for name in ["d", *self.copies] if len(self.list_shapes(name, "test")) > 1]
        )
        shapes = self.list_shapes(dataset, "test")
        if used & set(shapes.values()):
            with pytest.raises(EngineError, match=r"the run was (trained|validated) on"):
                self.workspace.evaluate(run, dataset)
            self.outcomes["rejected"] += 1
        else:
            scores = self.workspace.evaluate(run, dataset).scores
            assert {name for score in scores for name in (score.source, score.target)} == set(shapes)
            self.outcomes["scored"] += 1


@pytest.mark.parametrize("seed", range(2))
def test_no_held_out_shape_or_stale_copy_is_trained_on(workspace, seed, monkeypatch):
    sampled_refs, read_example = [], ShapeSet.read_example

    def record_shape_set(shapes, *arguments):
        # Every training example is read through this method, from a set whose shapes can all be sampled.
        sampled_refs.extend(shapes)
        return read_example(shapes, *arguments)

    monkeypatch.setattr(ShapeSet, "read_example", record_shape_set)
    machine = StateMachine(workspace, seed, sampled_refs)
    for _ in range(40):
        machine.run_step()
    assert set(+machine.outcomes) == {"trained on copies", "rejected", "scored"}
