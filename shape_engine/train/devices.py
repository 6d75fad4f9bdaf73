"""Selecting the device and the precision, and moving tensors there."""

import logging
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from ..errors import UsageError

_logger = logging.getLogger(__name__)
_DEVICE_ERRORS = RuntimeError, AssertionError, ImportError


def select_device(name: str | None) -> torch.device:
    """Return the named device, or else CUDA if it works. A GPU that cannot be used is logged with the cause.

    Raises:
        UsageError: if the named device cannot be used.
    """
    if name is None:
        return _find_default_device()
    try:
        return _probe_device(name)
    except _DEVICE_ERRORS as error:
        raise UsageError(f"cannot use the device {name!r}: {summarize_error(error)}") from None


def get_device_name(device: torch.device) -> str:
    """Return the GPU's model name, or else the device as it is written in `device=`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)


def summarize_error(error: BaseException) -> str:
    """Return the first line of an error from torch, whose further lines are debugging advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware multiplies in bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def move_to_device[T](value: T, device: torch.device) -> T:
    """Return `value` with its tensors, also those inside dicts and named tuples, on `device`."""
    return _map_tensors(value, lambda tensor: tensor.to(device))


def make_background_copier[T](device: torch.device) -> Callable[[T], T]:
    """Return `move_to_device` for prefetching threads. It copies to a GPU while that computes."""
    if device.type != "cuda":
        return lambda value: move_to_device(value, device)
    compute_stream, copy_stream = torch.cuda.current_stream(device), torch.cuda.Stream(device)

    def copy_tensor(tensor: Tensor) -> Tensor:
        if tensor.layout != torch.strided:
            # A custom network's sparse input can neither be pinned nor change streams.
            with torch.cuda.stream(compute_stream):
                return tensor.to(device)
        copied = tensor.pin_memory().to(device, non_blocking=True)
        # Otherwise the allocator could reuse the memory while the compute stream still reads it.
        copied.record_stream(compute_stream)
        return copied

    def copy_value(value: T) -> T:
        with torch.cuda.device(device), torch.cuda.stream(copy_stream):
            copied = _map_tensors(value, copy_tensor)
        copy_stream.synchronize()
        return copied

    return copy_value


def _probe_device(name: str) -> torch.device:
    device = torch.device(name)
    torch.zeros(1, device=device)
    return device


@cache
def _find_default_device() -> torch.device:
    if torch.cuda.is_available() or _has_nvidia_gpu():
        try:
            return _probe_device("cuda")
        except _DEVICE_ERRORS as error:
            _logger.warning(
                "Using the CPU, because torch %s cannot use this machine's GPU: %s",
                torch.__version__,
                summarize_error(error),
            )
    return torch.device("cpu")


def _has_nvidia_gpu() -> bool:
    """PyPI's torch is a CUDA build even on machines without a GPU, so the build says nothing."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def _map_tensors[T](value: T, function: Callable[[Tensor], Tensor]) -> T:
    mapped: Any = value
    if isinstance(value, Tensor):
        mapped = function(value)
    elif isinstance(value, dict):
        mapped = {name: _map_tensors(item, function) for name, item in value.items()}
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        mapped = type(value)(*(_map_tensors(item, function) for item in value))
    return cast(T, mapped)
