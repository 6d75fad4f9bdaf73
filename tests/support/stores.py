"""Small entries for store tests, and functions that inspect or corrupt a store."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from shape_engine import Shape
from shape_engine.ops.core.result import Field, Payload
from shape_engine.store.entry import Entry, StoredOperator
from shape_engine.store.maintenance.verification import Verifier
from shape_engine.store.manifest import make_constant_change
from shape_engine.store.objects import get_object_prefix
from shape_engine.store.refs import list_dataset_names

FORMAT_1 = Path(__file__).parents[1] / "store" / "format-1"


def make_cloud(number):
    """Return a cloud of four points that encodes the integer `number`."""
    return Shape(np.eye(4, 3) + number)


def read_numbers(dataset):
    """Return the number that each shape of `dataset` encodes, by name. See `make_cloud`."""
    return {name: int(record.shape.vertices[3, 0]) for name, record in dataset.items()}


def put_shapes(store, numbers, dataset="d", branch="main", **entry_fields):
    """Commit `make_cloud(number)` under each name in `numbers`, and return the head. None removes a shape."""
    with store.create_lease() as lease:
        writer, changes = store.open_writer(lease.id), {}
        for name, number in numbers.items():
            entry = None if number is None else Entry(writer.put(make_cloud(number).pack()), **entry_fields)
            changes[name] = make_constant_change(entry)
        return store.commit(dataset, changes, message=f"Put {numbers}", branch=branch, lease=lease)


def put_operator(store, name, spec, values):
    """Commit `values` as the result of `spec` on the shape `name` of "d", which must have its inputs."""
    entry = store.dataset("d")[name].entry
    with store.create_lease() as lease:
        ref = store.open_writer(lease.id).put(Field(np.array(values)).pack())
        operators = {**entry.operators, str(spec): StoredOperator(spec.version, entry.compute_key(spec), ref)}
        change = make_constant_change(replace(entry, operators=operators))
        return store.commit("d", {name: change}, message="Put", lease=lease)


def make_payload(seed=0):
    """Return a payload with one random float32 array of shape (50, 3)."""
    return Payload({"values": np.random.default_rng(seed).random((50, 3), np.float32)}, {"seed": seed})


def get_chunk_path(ref):
    """Return the path of the first chunk of the object `ref`."""
    name, layout = next((name, layout) for name, layout in ref.arrays.items() if all(layout["shape"]))
    return f"{get_object_prefix(ref.hash)}/{name}/c{'.0' * len(layout['shape'])}"


def flip_bit(store, path, offset=0):
    """Invert one bit of the byte at `offset` in the file `path`."""
    content = bytearray(store.backend.read(path))
    content[offset] ^= 4
    store.backend.write({path: [bytes(content)]})


def find_corruption(store):
    """Verify every dataset, and return the corrupt items."""
    return Verifier(store).run(list_dataset_names(store.backend)).damage


def list_paths(store, *directories):
    """Return the sorted paths of all the files below `directories`."""
    return sorted(info.path for directory in directories for info in store.backend.walk(directory))


def count_objects(store):
    """Return the number of object directories in a store on disk."""
    return len(list(Path(store.url).glob("objects/*/*")))
