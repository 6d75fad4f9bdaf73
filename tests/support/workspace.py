"""A directory with a store, and the commands on it, for tests of splits and lineage on tiny shapes."""

from itertools import count, islice

import shape_engine as se
from shape_engine.train import LabelStream, PairStream, ShapeDataset
from tests.support.shapes import make_blob, write_off

CHEAP_MODEL = {"model": "stack", "inputs": ["hks:k=8"], "steps": 2, "points": 16, "refine": "none"}


class Workspace:
    """Runs each command on one store and one cluster."""

    def __init__(self, directory, scheduler):
        self.directory, self.store = directory, directory / "store"
        self.options = {"store": self.store, "scheduler": scheduler}
        self._run_indices = count()

    def write_blobs(self, directory, seeds, pattern="blob{}.off", subdivisions=1):
        """Write one blob for each of `seeds`, and return their directory."""
        for seed in seeds:
            write_off(self.directory / directory / pattern.format(seed), make_blob(seed, subdivisions))
        return self.directory / directory

    def ingest(self, sources, dataset="d", **options):
        """Ingest, and assert that no shape fails."""
        report = se.api.ingest(sources, dataset, **self.options, **options)
        assert not report.failures
        return report

    def derive(self, dataset="d", to="copies", **options):
        """Derive noisy copies, and assert that none fails."""
        report = se.api.derive("noise", dataset, to, **self.options, **options)
        assert not report.failures
        return report

    def train(self, datasets, **settings):
        """Train for two steps in a new directory."""
        output_directory = self.directory / f"run{next(self._run_indices)}"
        return se.api.train(
            datasets, output_directory, device="cpu", **self.options, **CHEAP_MODEL | settings
        )

    def evaluate(self, run, dataset=None, **options):
        return se.api.evaluate(run, dataset, store=self.store, device="cpu", **options)

    def open_dataset(self, name="d"):
        return se.open(self.store).dataset(name)

    def get_splits(self, name="d"):
        """Return the stored split of each shape."""
        return {shape_name: record.split for shape_name, record in self.open_dataset(name).items()}

    def sample_pairs(self, *names, pair_count=200):
        """Return the distinct pairs of shape hashes that a stream over these datasets yields."""
        stream = PairStream(list(map(self.open_dataset, names)), _read_hash, points=4, prefetch=0)
        return {(pair.first["hash"], pair.second["hash"]) for pair in islice(stream, pair_count)}

    def sample_names(self, *names):
        """Return the names of the shapes that a stream over these datasets yields."""
        stream = LabelStream(list(map(self.open_dataset, names)), _read_hash, points=4, prefetch=0)
        return {sample.names[0] for sample in islice(stream, 100)}

    def list_training_names(self, name):
        return ShapeDataset(self.open_dataset(name), split="train").names


def _read_hash(record):
    return {"hash": record.entry.shape.hash}
