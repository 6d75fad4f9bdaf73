import os

import pytest

# No test may look for cloud credentials on the network, or touch the user's own store.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# The tests run side by side, and threads that spin while they wait for a core slow them all.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("ENGINE_STORE", None)
pytest_plugins = ["tests.support.blobs", "tests.support.s3_server", "tests.support.mixed_shapes"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
