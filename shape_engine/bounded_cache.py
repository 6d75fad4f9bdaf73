"""A least-recently-used cache with a size limit in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class BoundedCache[T]:
    """A thread-safe cache that evicts the least recently used values.

    Args:
        capacity: The maximum total size in bytes.
        size: Returns the size of a value in bytes, which must not change while it is cached.

    Attributes:
        used: The total size of the cached values in bytes.
    """

    def __init__(self, capacity: int, size: Callable[[T], int]) -> None:
        self.capacity = capacity
        self.used = 0
        self._get_size = size
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """Return the value of `key`, loading it on a miss. A value larger than `capacity` is not retained.

        Args:
            key: Identifies the value.
            load: Called without the lock, so threads that miss concurrently may each call it.
        """
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = load()
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self.used += self._get_size(value)
            while self.used > self.capacity:
                self.used -= self._get_size(self._values.popitem(last=False)[1])
        return value
