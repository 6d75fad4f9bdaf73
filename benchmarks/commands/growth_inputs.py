"""Inputs for `benchmarks.commands.growth`, created on first use, outside the timing."""

import resource
import time
from dataclasses import replace
from functools import cached_property, wraps
from itertools import count

import numpy as np
import torch
from scipy.spatial import ConvexHull

import shape_engine as se
from benchmarks.store import scaling as store_scaling
from shape_engine.match import Described, Spectrum, SurfaceMap
from shape_engine.store.manifest import make_constant_change
from shape_engine.train import SparseMatrix
from shape_engine.train.data.reader import InputReader
from shape_engine.train.models.factory import build_network, resolve_architecture
from tests.support.shapes import make_blob, write_off


class Clock:
    """CPU seconds of this process and its finished children, excluding the creation of inputs."""

    excluded_seconds = 0.0

    @classmethod
    def read(cls):
        return (
            time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cls.excluded_seconds
        )


def exclude_from_timing(function):
    @wraps(function)
    def call_untimed(*arguments):
        started, value = Clock.read(), function(*arguments)
        Clock.excluded_seconds += Clock.read() - started
        return value

    return call_untimed


def untimed_property(function):
    return cached_property(exclude_from_timing(function))


class Inputs:
    """Inputs that consist of `size` items of type `unit`. `base_size` is the smaller size that is timed."""

    base_size, unit = 1, ""

    def __init__(self, size, directory):
        self.size, self.directory, self._counter = size, directory, count()

    @property
    def next_index(self):
        return next(self._counter)

    @property
    def new_name(self):
        return f"new{self.next_index}"

    @property
    def output_path(self):
        return self.directory / self.new_name

    def __getitem__(self, name):
        return getattr(self, name)


class VertexInputs(Inputs):
    """Two bumpy ellipsoids that correspond by vertex index."""

    base_size, unit = 2000, "vertices"

    @untimed_property
    def shapes(self):
        height, angle = np.linspace(-1, 1, self.size + 2)[1:-1], np.arange(self.size) * np.pi * (3 - 5**0.5)
        sphere = np.column_stack([*np.sqrt(1 - height**2) * [np.cos(angle), np.sin(angle)], height])
        frequencies, faces = 2.2 * np.random.default_rng(0).normal(size=(3, 6)), ConvexHull(sphere).simplices
        radii = [
            1 + 0.07 * np.sin(sphere @ frequencies + np.arange(6) + shift).sum(axis=1) for shift in (0, 0.1)
        ]
        return [se.Shape(sphere * radius[:, None] * [1, 0.8, 0.6], faces) for radius in radii]

    @untimed_property
    def files(self):
        return [
            write_off(self.directory / f"{name}.off", shape)
            for name, shape in zip("ab", self.shapes, strict=True)
        ]

    @untimed_property
    def store(self):
        se.api.ingest(
            self.files, "d", store=self.directory / "store", labels="identity", ops="wks", workers=1
        )
        return self.directory / "store"

    @untimed_property
    def record(self):
        return se.open(self.store).dataset("d")["a"]

    @untimed_property
    def run(self):
        return ShapeInputs.shared.run

    @untimed_property
    def loaded_run(self):
        return se.load_run(self.run)

    @untimed_property
    def pair(self):
        caches = [se.ops.Operators(shape, se.ops.Placement("area")) for shape in self.shapes]
        return [Described(ops.cleaned(se.ops.CleanedSurface()), ops, ops["wks"].values) for ops in caches]

    @untimed_property
    def surfaces(self):
        return [shape.surface for shape in self.pair]

    @untimed_property
    def spectra(self):
        return [Spectrum.from_basis(shape.operators["eigenbasis"]) for shape in self.pair]

    @untimed_property
    def bases(self):
        """The source's 60 eigenvectors, the target's, and the source's mass."""
        return *(spectrum.truncate(60).vectors for spectrum in self.spectra), self.spectra[0].mass

    @untimed_property
    def compute_surface_map(self):
        """The identity map, with a fifth of its matches replaced at random."""
        rng = np.random.default_rng(0)
        targets = np.where(rng.random(self.size) < 0.2, rng.permutation(self.size), np.arange(self.size))
        return SurfaceMap(targets, np.ones(self.size, np.float32))

    @untimed_property
    def matrix(self):
        return se.match.functional_map(self.surface_map.targets, *self.bases)[:20, :20]

    @untimed_property
    def matches(self):
        return se.match.sparse_matches(*self.surface_map, *self.surfaces)

    @untimed_property
    def labels(self):
        return [se.compute(shape, "laplacian").stiffness.power(2) for shape in self.shapes]

    @untimed_property
    def x(self):
        return torch.rand(self.size, 32, requires_grad=True)

    @untimed_property
    def spectrum(self):
        return se.train.Spectrum(*(torch.tensor(part, dtype=torch.float32) for part in self.spectra[0]))

    @exclude_from_timing
    def make_sparse_matrix(self, rows_per_vertex=1):
        """Return a matrix with 8 entries per row, in the columns near that row's vertex."""
        rows = self.size * rows_per_vertex
        indices = (torch.arange(rows)[:, None] // rows_per_vertex + torch.arange(8)) % self.size
        return SparseMatrix(8 * torch.arange(rows + 1), indices.ravel(), torch.rand(8 * rows))

    @exclude_from_timing
    def make_network(self, model):
        """Return the model's untrained network, and its inputs."""
        reader = InputReader.from_model(model)
        inputs = reader(self.pair[0].operators)
        architecture = resolve_architecture(se.train.Architecture(model), reader.specs, "descriptor")
        return build_network(architecture, inputs["features"].shape[1]), inputs


class ShapeInputs(Inputs):
    """Labelled files of 162 vertices, and a store of them with the default model's operators."""

    base_size, unit, shared = 12, "shapes", None

    @untimed_property
    def files(self):
        for seed in range(self.size):
            write_off(self.directory / "files" / f"{seed}.off", make_blob(seed, 2))
        return self.directory / "files"

    @untimed_property
    def store(self):
        split = (
            f"train=0:{self.size - 4},val={self.size - 4}:{self.size - 2},test={self.size - 2}:{self.size}"
        )
        options = {"labels": "identity", "split": split, "models": "default", "workers": 1}
        se.api.ingest(self.files, "d", store=self.directory / "store", **options)
        return self.directory / "store"

    @untimed_property
    def dataset(self):
        return se.open(self.store).dataset("d")

    @untimed_property
    def classified_dataset(self):
        store = se.open(self.store)
        changes = {
            name: make_constant_change(replace(entry, category=str(int(name) % 4)))
            for name, entry in self.dataset.iter_entries()
        }
        store.commit("classed", changes, message="Classes")
        return store.dataset("classed")

    @untimed_property
    def run(self):
        if self is not ShapeInputs.shared:
            return ShapeInputs.shared.run
        se.api.train("d", self.directory / "run", store=self.store, steps=5, refine="none")
        return self.directory / "run"


class StepInputs(Inputs):
    """Training steps on the shared store."""

    base_size, unit = 2, "steps"

    @untimed_property
    def store(self):
        return ShapeInputs.shared.store


class EntryInputs(Inputs):
    """A dataset of tiny shapes, for commands that read no arrays or only move them."""

    base_size, unit = 300, "entries"

    @untimed_property
    def store(self):
        store_scaling.build_store(self.directory / "store", self.size)
        return self.directory / "store"

    @property
    @exclude_from_timing
    def new_branch(self):
        se.api.branch("d", name := self.new_name, store=self.store)
        return name

    @property
    @exclude_from_timing
    def merge_arguments(self):
        """The arguments that merge two branches, each of which has removed a tenth of the shapes."""
        ours, theirs = self.new_branch, self.new_branch
        se.api.rm(f"d@{ours}", "*1", store=self.store)
        se.api.rm(f"d@{theirs}", "*2", store=self.store)
        return f"d@{theirs} --into {ours}"


class CommitInputs(Inputs):
    """A history in which each commit adds one shape."""

    base_size, unit = 30, "commits"

    @untimed_property
    def store(self):
        results, store = (
            store_scaling.build_store(self.directory / "store", 1),
            se.open(self.directory / "store"),
        )
        for index in range(1, self.size):
            store_scaling.add_shapes(store, [index], results)
        return self.directory / "store"


class NoInputs(Inputs):
    """For commands that take no input."""
