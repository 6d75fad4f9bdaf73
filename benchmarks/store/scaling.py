"""Opening a dataset to read one shape, and committing one more, as the dataset grows."""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace

from benchmarks.harness import get_peak_megabytes, print_row, print_setting
from shape_engine import Shape, api
from shape_engine.ops.core.operator_cache import Operators
from shape_engine.ops.core.registry import parse_spec
from shape_engine.ops.core.spec import resolve_dependencies
from shape_engine.store.entry import Entry, StoredOperator
from shape_engine.store.manifest import make_constant_change
from shape_engine.store.store import open_store
from tests.support.shapes import make_blob

BATCH_SIZE = 2000
TRIAL_COUNT = 101
SHAPE = make_blob(subdivisions=1)
SPECS = resolve_dependencies([parse_spec("eigenbasis:k=4")])


def add_shapes(store, indices, results):
    """Commit one distinct shape for each of `indices`. All the entries list the operators in `results`."""
    with store.create_lease() as lease:
        writer, changes = store.open_writer(lease.id), {}
        for index in indices:
            entry = Entry(writer.put(Shape(SHAPE.vertices + index, SHAPE.faces).pack()), split="train")
            stored = {
                spec_string: replace(result, key=entry.shape.hash) for spec_string, result in results.items()
            }
            changes[f"shape {index}"] = make_constant_change(replace(entry, operators=stored))
        store.commit("d", changes, message="Benchmark", lease=lease)


def build_store(url, size):
    """Grow the dataset "d" at `url` to `size` shapes, and return the shared operators by spec string."""
    store, operators = open_store(url, create=True), Operators(SHAPE)
    with store.create_lease() as lease:
        results = {
            str(spec): StoredOperator(1, "", store.open_writer(lease.id).put(operators.cleaned(spec).pack()))
            for spec in SPECS
        }
    for start in range(len(store.dataset("d")) if store.list_datasets() else 0, size, BATCH_SIZE):
        add_shapes(store, range(start, min(start + BATCH_SIZE, size)), results)
    return results


def read_shape(url, index):
    record = open_store(url).dataset("d")[f"shape {index}"]
    return record.shape, [record.cleaned(spec) for spec in SPECS]


def measure_milliseconds(job, *arguments):
    start_time = time.perf_counter()
    job(*arguments)
    return 1000 * (time.perf_counter() - start_time)


def measure_latencies(urls, results):
    """Return the median read and commit times by size, reopening the store and interleaving the sizes."""
    read_times, commit_times = {size: [] for size in urls}, {size: [] for size in urls}
    for trial in range(TRIAL_COUNT):
        for size, url in urls.items():
            read_times[size].append(measure_milliseconds(read_shape, url, trial * size // TRIAL_COUNT))
            index = len(open_store(url).dataset("d"))
            commit_times[size].append(
                measure_milliseconds(
                    lambda url, index: add_shapes(open_store(url), [index], results), url, index
                )
            )
    return [
        {size: statistics.median(times) for size, times in samples.items()}
        for samples in (read_times, commit_times)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 100_000])
    parser.add_argument("--keep", metavar="DIRECTORY", help="keep the stores here, and reuse them")
    options = parser.parse_args()
    sizes = options.sizes
    with tempfile.TemporaryDirectory() as directory:
        urls = {size: f"{options.keep or directory}/{size}" for size in sizes}
        for size, url in urls.items():
            results = build_store(url, size)
        read_times, commit_times = measure_latencies(urls, results)
        print_setting("numpy")
        header = ["Shapes", "Open and read one, ms", "Ratio", "Open and commit one more, ms", "Ratio"]
        print_row(*header)
        print_row(*["---"] * len(header))
        for size in sizes:
            print_row(
                f"{size:,}",
                read_times[size],
                read_times[size] / read_times[sizes[0]],
                commit_times[size],
                commit_times[size] / commit_times[sizes[0]],
            )
        names_seconds = (
            measure_milliseconds(lambda: open_store(urls[sizes[-1]]).dataset("d").names("train")) / 1000
        )
        show_seconds = measure_milliseconds(lambda: api.show("d", store=urls[sizes[-1]])) / 1000
        print(f"\nAt {sizes[-1]:,} shapes: naming a split {names_seconds:.1f} s, show {show_seconds:.1f} s.")
        print(f"Peak memory: {get_peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main()
