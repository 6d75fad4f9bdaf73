"""Placing variable-sized blocks in a fixed range of bytes, evicting the oldest first."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple


class _Block(NamedTuple):
    key: int
    start: int
    stop: int


class RingAllocator:
    """A cursor moves around the range [start, stop), evicting the blocks in its way and skipping pinned ones.

    Args:
        is_pinned: whether the block of a key must stay.
        evict: called with the key of each block that is removed.
    """

    def __init__(
        self, start: int, stop: int, is_pinned: Callable[[int], bool], evict: Callable[[int], object]
    ) -> None:
        self._start, self._stop, self._is_pinned, self._evict = start, stop, is_pinned, evict
        self._cursor = start
        # In the order in which the cursor will reach them.
        self._blocks: deque[_Block] = deque()

    def allocate(self, key: int, size: int) -> int | None:
        """Return the byte offset of a new block, or None if no gap between pinned blocks has `size` bytes."""
        wrap_count = 0
        while wrap_count < 2:
            ahead = self._blocks[0] if self._blocks and self._blocks[0].start >= self._cursor else None
            if (ahead.start if ahead else self._stop) - self._cursor >= size:
                self._blocks.append(_Block(key, self._cursor, self._cursor + size))
                self._cursor += size
                return self._cursor - size
            if ahead is None:
                self._cursor, wrap_count = self._start, wrap_count + 1
            elif self._is_pinned(ahead.key):
                self._cursor = ahead.stop
                self._blocks.rotate(-1)
            else:
                self._evict(self._blocks.popleft().key)
        return None
