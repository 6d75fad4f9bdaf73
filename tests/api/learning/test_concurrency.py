import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from shape_engine import Shape, api
from shape_engine.api.learning.concurrency import map_pair
from shape_engine.errors import EngineError
from tests.support.shapes import make_blob, write_off


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        yield
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {2}


def test_small_shapes_run_concurrently_and_large_ones_sequentially():
    small, large = make_blob(0, 1), Shape(np.random.default_rng(0).random((60_000, 3)))
    assert len(set(map_pair(lambda _: threading.get_ident(), small, small))) == 2
    assert len(set(map_pair(lambda _: threading.get_ident(), small, large))) == 1


def test_depth_image_size_is_its_pixel_count_not_its_file_size(tmp_path):
    depths = np.random.default_rng(0).integers(1000, 1010, (480, 640), np.uint16)
    Image.fromarray(depths).save(scan := tmp_path / "scan.png")
    assert len(set(map_pair(lambda _: threading.get_ident(), scan, scan))) == 1


def test_overlapping_calls_restore_the_blas_thread_count():
    small, both_entered, first_exited = make_blob(0, 1), threading.Barrier(2, timeout=30), threading.Event()
    first_entered = threading.Event()

    def run_first(shape):
        if shape is small:
            first_entered.set()
            both_entered.wait()

    def run_second(shape):
        if shape is small:
            both_entered.wait()
            first_exited.wait(30)

    with threadpool_limits(4, "blas"), ThreadPoolExecutor(2) as pool:
        pool.submit(map_pair, run_first, small, make_blob(1, 1)).add_done_callback(
            lambda _: first_exited.set()
        )
        first_entered.wait(30)
        pool.submit(map_pair, run_second, small, make_blob(1, 1)).result()
        assert {
            pool_info["num_threads"] for pool_info in threadpool_info() if pool_info["user_api"] == "blas"
        } == {4}


def test_concurrent_match_equals_single_threaded_match():
    shapes = make_blob(0, 2), make_blob(1, 2)
    concurrent_map = api.match(*shapes, "wks")
    with threadpool_limits(1, "blas"):
        np.testing.assert_array_equal(api.match(*shapes, "wks"), concurrent_map)


def test_error_names_the_second_file(tmp_path):
    (tmp_path / "b.off").write_text("")
    with pytest.raises(EngineError, match=r"b\.off: the file is empty"):
        api.match(write_off(tmp_path / "a.off", make_blob(0, 1)), tmp_path / "b.off", "wks")
