"""When the Triton kernels are used. This module does not need Triton."""

import logging
from functools import cache
from importlib.util import find_spec
from subprocess import CalledProcessError

import torch
from torch import Tensor

_MIN_COMPUTE_CAPABILITY = (8, 0)


def can_use_triton(x: Tensor) -> bool:
    """Return whether `x` is float32 on a GPU that Triton supports, and atomic sums are permitted."""
    is_eligible = x.is_cuda and x.dtype == torch.float32 and not torch.are_deterministic_algorithms_enabled()
    return is_eligible and _is_triton_available(x.get_device())


@cache
def _is_triton_available(device_index: int) -> bool:
    if (
        find_spec("triton") is None
        or torch.cuda.get_device_capability(device_index) < _MIN_COMPUTE_CAPABILITY
    ):
        return False
    try:
        from triton.runtime import driver

        # This builds Triton's driver module, which needs a C compiler and Python's headers.
        driver.active.get_current_target()
    except (ImportError, RuntimeError, OSError, CalledProcessError) as error:
        logging.getLogger(__name__).warning("Triton cannot start, so patch layers use torch: %s", error)
        return False
    return True
