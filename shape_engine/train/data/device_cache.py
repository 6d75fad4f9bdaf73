"""A bounded cache of shapes on the training device, filled by background threads."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from ...errors import EngineError
from ...ops.core.arrays import Array
from .allocator import RingAllocator
from .packing import ShapePacker

# Beyond this fraction of pinned bytes, a search for a gap would often scan the whole cache in vain.
_MAX_PINNED_FRACTION = 0.9


class DeviceCache:
    """All shapes share one allocation, so their addresses are valid in a captured CUDA graph.

    A shape is pinned from `reserve` until `release`, and stays cached afterwards until its space is needed.

    Args:
        capacity: in bytes. It is raised to what two batches need, and lowered to what the whole set needs.
        batch_shape_count: the number of shapes in one call of `reserve`.
        reader_count: the number of threads that read from the store.

    Attributes:
        buffers: the allocation as rows of each array, as `ShapeBatch` takes them.
        transfer_count: the number of shapes that have been scheduled for reading.
    """

    def __init__(
        self,
        packer: ShapePacker,
        device: torch.device,
        capacity: int,
        batch_shape_count: int,
        reader_count: int,
    ) -> None:
        self._packer, self._byte_counts = packer, packer.byte_counts.tolist()
        # A batch's own cached shapes leave at most one more gap than their number, so a batch always fits.
        largest = sorted(self._byte_counts)[-batch_shape_count:]
        self.capacity = min(
            max(capacity, sum(largest) + (len(largest) + 1) * largest[-1]), sum(self._byte_counts)
        )
        zero_bytes = int(packer.row_bytes.max())
        memory = torch.empty(zero_bytes + self.capacity, dtype=torch.uint8, device=device)
        memory[:zero_bytes] = 0
        self.buffers = {
            name: memory[: len(memory) // size * size].view(template.dtype).view(-1, *template.shape[1:])
            for (name, template), size in zip(
                packer.row_templates.items(), packer.row_bytes.tolist(), strict=True
            )
        }
        self.transfer_count = 0
        self._extents: dict[int, Future[Array]] = {}
        self._pin_counts: Counter[int] = Counter()
        self._pinned_bytes = 0
        self._allocator = RingAllocator(
            zero_bytes, len(memory), self._pin_counts.__contains__, partial(_evict_shape, self._extents)
        )
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        # A new thread's current device is GPU 0, where every rank would otherwise create a context.
        select_gpu = (
            None if self._copy_stream is None else partial(torch.cuda.set_device, self._copy_stream.device)
        )
        self._executor = ThreadPoolExecutor(reader_count, "device-cache", select_gpu)

    def reserve(self, shape_indices: Sequence[int]) -> bool:
        """Pin the shapes and start reading those that are not cached. Return False if they do not fit yet."""
        is_only_batch = not self._pin_counts
        for index in shape_indices:
            self._pinned_bytes += 0 if index in self._pin_counts else self._byte_counts[index]
            self._pin_counts[index] += 1
        missing = [index for index in dict.fromkeys(shape_indices) if index not in self._extents]
        has_room = is_only_batch or self._pinned_bytes <= _MAX_PINNED_FRACTION * self.capacity
        if not missing or (has_room and all(map(self._start_transfer, missing))):
            return True
        self.release(shape_indices)
        return False

    def wait_for_extents(self, shape_indices: Sequence[int]) -> Array:
        """Return the (shapes, arrays, 2) `extents` of reserved shapes, once they are on the device."""
        return np.array([self._extents[index].result() for index in shape_indices])

    def release(self, shape_indices: Sequence[int]) -> None:
        """Unpin shapes. Work that reads them must already be queued on the device's current stream."""
        for index in shape_indices:
            self._pin_counts[index] -= 1
            if not self._pin_counts[index]:
                del self._pin_counts[index]
                self._pinned_bytes -= self._byte_counts[index]

    def close(self) -> None:
        """Cancel the transfers that have not started, and wait for the others."""
        self._executor.shutdown(cancel_futures=True)

    def _start_transfer(self, index: int) -> bool:
        byte_offset = self._allocator.allocate(index, self._byte_counts[index])
        if byte_offset is None:
            return False
        # Steps that are queued on the GPU may still read the shapes that were evicted.
        stream = self._copy_stream
        steps_done = torch.cuda.current_stream(stream.device).record_event() if stream is not None else None
        self._extents[index] = self._executor.submit(self._transfer, index, byte_offset, steps_done)
        self.transfer_count += 1
        return True

    def _transfer(self, index: int, byte_offset: int, steps_done: torch.cuda.Event | None) -> Array:
        arrays, packer = self._packer.read_arrays(index), self._packer
        if steps_done is not None:
            steps_done.synchronize()
        extents = []
        for (name, buffer), row_bytes, max_length in zip(
            self.buffers.items(), packer.row_bytes.tolist(), packer.max_lengths[index], strict=True
        ):
            array, first_row = arrays[name], -(-byte_offset // row_bytes)
            if len(array) > max_length or array.shape[1:] != buffer.shape[1:]:
                raise EngineError(
                    f"the input {name} of {packer.shapes[index].name} has the size {tuple(array.shape)}; "
                    f"expected at most {max_length} rows of size {tuple(buffer.shape[1:])}"
                )
            if self._copy_stream is None and buffer.is_cpu:
                # torch would start a team of OpenMP threads for each reader, to compete with the step's.
                buffer.numpy()[first_row : first_row + len(array)] = array.numpy()
            else:
                with torch.cuda.stream(self._copy_stream):
                    buffer[first_row : first_row + len(array)].copy_(array)
            extents.append((first_row, len(array)))
            byte_offset = (first_row + len(array)) * row_bytes
        return np.array(extents)


def _evict_shape(extents: dict[int, Future[Array]], index: int) -> None:
    """Not a method, since a reference cycle would keep the device memory until a garbage collection."""
    # After a failed reservation, an unpinned shape may still be in transfer.
    future = extents.pop(index)
    if not future.cancel():
        future.result()
