import gc
import threading
import weakref
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shape_engine as se
from shape_engine.train.data.allocator import RingAllocator
from shape_engine.train.data.batch import ShapeBatch
from shape_engine.train.data.batch_loader import iter_batches
from shape_engine.train.data.device_cache import DeviceCache
from shape_engine.train.data.packing import ShapePacker
from shape_engine.train.data.samplers import PairSampler
from shape_engine.train.data.windows import SamplingConfig
from shape_engine.train.loop import device_defaults
from shape_engine.train.loop.distributed import DistributedContext
from tests.support.mixed_shapes import make_step

CPU = torch.device("cpu")


def make_packer(store, datasets):
    step = make_step(store, datasets)
    return ShapePacker(step.shapes, step.task.network, step.config.make_reader())


@given(st.lists(st.tuples(st.integers(1, 30), st.booleans()), max_size=60))
def test_blocks_never_overlap_pinned_ones_stay_and_allocation_fails_only_without_a_gap(requests):
    blocks, pinned = {}, set()
    allocator = RingAllocator(10, 110, pinned.__contains__, blocks.pop)
    for key, (size, should_pin) in enumerate(requests):
        bounds = [10, *sorted(bound for other in pinned for bound in blocks[other]), 110]
        offset = allocator.allocate(key, size)
        assert (offset is not None) == (max(np.diff(bounds)[::2]) >= size)
        if offset is None:
            pinned.pop()
            continue
        blocks[key] = offset, offset + size
        if should_pin:
            pinned.add(key)
        assert all(a[1] <= b[0] for a, b in pairwise([(0, 10), *sorted(blocks.values()), (110, 111)]))


@pytest.mark.parametrize("batch_size", [1, 2])
def test_every_batch_reads_its_own_shapes_from_a_cache_that_keeps_evicting(mixed_store, batch_size):
    packer = make_packer(mixed_store, ["blobs", "parts", "clouds", "tiny"] * 3)
    sampler, cache = (
        PairSampler(packer.shapes, SamplingConfig()),
        DeviceCache(packer, CPU, 0, 2 * batch_size, 4),
    )
    assert cache.capacity < packer.byte_counts.sum() / 3
    for step, batch in enumerate(iter_batches(sampler, cache, batch_size, 0, 40)):
        table = torch.from_numpy(batch.table)
        shapes = ShapeBatch(cache.buffers, table[:, 1:].unflatten(1, (-1, 2)), table[:, 0], {})
        indices = sampler.sample_shapes(step * batch_size + np.arange(batch_size))[0].ravel()
        for row, index in enumerate(indices):
            assert packer.shapes[index].vertex_count <= batch.padded_vertex_count
            for name, expected in packer.read_arrays(index).items():
                actual = shapes.gather(name, torch.arange(len(expected) + 2))[row]
                assert torch.equal(actual[:-2], expected) and not actual[-2:].any()
    assert cache.transfer_count > len(packer.shapes)


def test_with_windows_a_transfer_serves_many_samples_and_precedes_its_first_use(mixed_store, monkeypatch):
    packer, reuse = make_packer(mixed_store, ["blobs"] * 50), 20
    sampler = PairSampler(packer.shapes, SamplingConfig(window_size=8, reuse=reuse))
    cache = DeviceCache(packer, CPU, packer.byte_counts.sum() // 10, 4, 2)
    read_arrays, reader_threads, transfer_counts = packer.read_arrays, set(), []
    monkeypatch.setattr(
        packer, "read_arrays", lambda i: reader_threads.add(threading.get_ident()) or read_arrays(i)
    )
    steps_per_window = 8 * reuse // 2
    for _ in iter_batches(sampler, cache, 2, 0, 25 * steps_per_window):
        transfer_counts.append(cache.transfer_count)
    assert transfer_counts[-1] == len(packer.shapes) == 200
    assert all(transfer_counts[index * steps_per_window - 20] >= 8 * (index + 1) for index in range(1, 25))
    assert threading.get_ident() not in reader_threads


def test_a_read_error_reaches_the_trainer(mixed_store, monkeypatch):
    step = make_step(mixed_store)

    def fail_read(_):
        raise se.EngineError("cannot read the shape")

    monkeypatch.setattr(ShapePacker, "read_arrays", lambda _, index: fail_read(index))
    with pytest.raises(se.EngineError, match="cannot read the shape"):
        next(step.iter_batches(0))


def test_training_streams_from_s3_as_from_a_disk(mixed_store, s3_bucket):
    se.api.copy("blobs", s3_bucket, store=mixed_store)
    remote, local = (make_step(store, ["blobs"], cache_megabytes=0) for store in (s3_bucket, mixed_store))
    assert (remote.settings.window, local.settings.window) == (64, None)
    losses = [
        [
            step.run(batch, index, 1e-3).samples[0].item()
            for index, batch in enumerate(islice(step.iter_batches(0), 5))
        ]
        for step in (remote, local)
    ]
    assert losses[0] == losses[1]


@pytest.fixture
def resolve_gpu_settings(mixed_store, monkeypatch):
    def resolve_settings(free_megabytes, **overrides):
        step = make_step(mixed_store, ["blobs"] * 50, **overrides)
        monkeypatch.setattr(device_defaults, "get_free_memory", lambda _: free_megabytes << 20)
        context = DistributedContext(torch.device("cuda"))
        return device_defaults.apply_device_defaults(step.config, step.shapes, context, overrides).settings

    return resolve_settings


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, (16, 6e-3)), ({"batch": 1}, (1, 3e-3)), ({"learning_rate": 1e-3}, (16, 1e-3))],
)
def test_a_large_gpu_gets_a_batch_and_a_learning_rate_unless_they_are_set(
    resolve_gpu_settings, overrides, expected
):
    settings = resolve_gpu_settings(80_000, **overrides)
    assert (settings.batch, settings.learning_rate, settings.window) == (*expected, None)


def test_a_small_gpu_gets_a_smaller_batch_and_windows_that_cover_the_dataset(
    resolve_gpu_settings, mixed_store
):
    short, medium, long = (resolve_gpu_settings(100, steps=steps) for steps in (10, 2000, 50_000))
    assert 1 < short.batch < 16
    cache_bytes = device_defaults.get_cache_capacity(short, torch.device("cuda"))
    assert (
        cache_bytes / 2
        < 2 * short.window * make_packer(mixed_store, ["blobs"]).byte_counts.max()
        < cache_bytes
    )
    assert (short.reuse, medium.reuse, long.reuse) == (4, 2000 * medium.batch // 200, 64)


def test_training_frees_its_cache_without_a_garbage_collection(mixed_store, tmp_path, monkeypatch):
    caches, initialize = weakref.WeakSet(), DeviceCache.__init__
    monkeypatch.setattr(
        DeviceCache, "__init__", lambda *arguments: caches.add(arguments[0]) or initialize(*arguments)
    )
    cache_counts = []
    gc.disable()
    try:
        options = {"store": mixed_store, "model": "diffusion", "steps": 2}
        se.api.train("blobs", tmp_path, progress=lambda *_: cache_counts.append(len(caches)), **options)
        assert (max(cache_counts), len(caches)) == (1, 0)
    finally:
        gc.enable()
