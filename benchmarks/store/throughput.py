"""Reading and writing a shape's operators through the store, against NumPy's .npz files."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import zarr

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting
from shape_engine.ops.core.normalization import Placement
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.ops.core.registry import parse_spec
from shape_engine.ops.core.result import Payload
from shape_engine.ops.core.spec import resolve_dependencies
from shape_engine.store.entry import Entry, StoredOperator
from shape_engine.store.manifest import make_constant_change
from shape_engine.store.objects import get_object_prefix
from shape_engine.store.store import open_store
from tests.support.shapes import make_blob

LARGE_SPECS = ["eigenbasis:k=128", "anisotropic:alpha=10,angles=8,k=64"]


def iter_variants(results, shape_count, rng):
    """Yield `shape_count` distinct copies of `results`, so that none is deduplicated or in the CPU cache."""
    for _ in range(shape_count):
        shifted = {}
        for spec, (arrays, attributes) in results.items():
            shift = rng.random()
            shifted[spec] = Payload(
                {name: array + shift if array.dtype.kind == "f" else array for name, array in arrays.items()},
                attributes,
            )
        yield shifted


def write_store(store, shape, shapes):
    with store.create_lease() as lease:
        writer, changes = store.open_writer(lease.id), {}
        base_entry = Entry(writer.put(shape.pack()))
        for shape_index, results in enumerate(shapes):
            keys = {spec: os.urandom(32).hex() for spec in results}
            stored = {
                str(spec): StoredOperator(1, key, writer.publish_result(key, results[spec])[0])
                for spec, key in keys.items()
            }
            changes[str(shape_index)] = make_constant_change(replace(base_entry, operators=stored))
        store.commit("d", changes, message="Benchmark", lease=lease)


def write_npz(directory, shapes):
    directory.mkdir()
    for shape_index, results in enumerate(shapes):
        with (directory / f"{shape_index}.npz").open("wb") as file:
            np.savez(
                file,
                **{
                    f"{index}{name}": array
                    for index, payload in enumerate(results.values())
                    for name, array in payload.arrays.items()
                },
            )
            file.flush()
            os.fsync(file.fileno())


def compare_with_npz(label, shape, spec_strings, shape_count, directory):
    operators = Operators(shape, Placement())
    specs = resolve_dependencies(map(parse_spec, spec_strings))
    shapes = list(
        iter_variants(
            {spec: operators.cleaned(spec).pack() for spec in specs}, shape_count, np.random.default_rng(0)
        )
    )
    output_paths = []

    def make_output_path(name):
        output_paths.append(Path(tempfile.mkdtemp(dir=directory), name))
        return output_paths[-1]

    write_seconds = measure_best_times(
        lambda: write_store(open_store(make_output_path("store"), create=True), shape, shapes),
        lambda: write_npz(make_output_path("npz"), shapes),
    )
    store, files = open_store(output_paths[-2]), sorted(output_paths[-1].iterdir())
    dataset = store.dataset("d")

    def read_store():
        for record in dataset.values():
            _ = [record.cleaned(spec) for spec in specs]

    def read_npz():
        for file in files:
            with np.load(file) as arrays:
                _ = dict(arrays)

    def read_zarr():
        for record in dataset.values():
            for stored in record.entry.operators.values():
                group = zarr.open_group(Path(store.url, get_object_prefix(stored.object.hash)), mode="r")
                _ = [array[...] for _, array in group.arrays()]

    store_seconds, npz_seconds = measure_best_times(read_store, read_npz, repeats=7)
    (zarr_seconds,) = measure_best_times(read_zarr, repeats=2)
    arrays = [array for payload in shapes[0].values() for array in payload.arrays.values()]
    times = [1000 * time / shape_count for time in (store_seconds, npz_seconds, zarr_seconds, *write_seconds)]
    print_row(
        label,
        len(arrays),
        sum(array.nbytes for array in arrays) / 1e6,
        *times[:2],
        npz_seconds / store_seconds,
        *times[2:],
    )


def main():
    print_setting("numpy", "zarr")
    header = [
        "Shape",
        "Arrays",
        "MB",
        "Read, ms",
        "np.load, ms",
        "Ratio",
        "zarr, ms",
        "Write, ms",
        "np.savez + fsync, ms",
    ]
    print_row(*header)
    print_row(*["---"] * len(header))
    faust = se.read(DATA / "faust_r" / "tr_reg_000.off")
    for case in [
        ("642 vertices, k=32", make_blob(subdivisions=3), ["eigenbasis:k=32"], 200),
        ("FAUST_r, k=128", faust, LARGE_SPECS[:1], 60),
        ("FAUST_r, k=128 and 8 anisotropic bases", faust, LARGE_SPECS, 20),
        ("40,962 vertices, k=128", make_blob(subdivisions=6), LARGE_SPECS[:1], 8),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            compare_with_npz(*case, directory)


if __name__ == "__main__":
    main()
