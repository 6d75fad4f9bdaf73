import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from shape_engine.store.backends.disk_cache import DiskCache


def test_size_bound_holds_under_concurrent_writers(tmp_path):
    def fill_cache(writer_index):
        cache = DiskCache(tmp_path, 100_000)
        for index in range(20):
            cache.put(f"{writer_index}/{index}", bytes(8000))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill_cache, range(4)))
    sizes = [path.stat().st_size for path in tmp_path.glob("??/*")]
    assert 50_000 < sum(sizes) <= 100_000
    # Each file occupies two blocks of 4096 bytes.
    assert int((tmp_path / "used").read_bytes()) == 8192 * len(sizes)


def test_least_recently_read_files_are_evicted(tmp_path):
    cache = DiskCache(tmp_path, 100_000)
    cache.put("frequent", b"kept")
    for index in range(30):
        for path in tmp_path.glob("??/*"):
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.get("frequent", lambda file: file.read()) == b"kept"
        cache.put(str(index), bytes(8000))
    with pytest.raises(KeyError):
        cache.get("0", lambda file: file.read())
