import os
import subprocess
import sys

import pytest
import torch

from shape_engine.errors import UsageError
from shape_engine.train import devices

CPU_SECONDS_WHILE_IDLE = """
import time
import shape_engine as se

se.train.Network
import torch

torch.set_num_threads(2)
x, start = torch.ones(100_000), time.process_time()
for _ in range(200):
    x.add_(1)
    time.sleep(0.003)
print(time.process_time() - start)
"""


@pytest.fixture
def unusable_gpu(monkeypatch):
    def fail_probe(name):
        raise RuntimeError("The NVIDIA driver on your system is too old\nFurther advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_probe_device", fail_probe)
    monkeypatch.setattr(devices.shutil, "which", lambda _: "nvidia-smi")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._find_default_device.cache_clear()
    yield
    devices._find_default_device.cache_clear()


def test_a_gpu_that_torch_cannot_use_is_reported_with_the_cause(unusable_gpu, caplog):
    assert devices.select_device(None).type == "cpu"
    assert "cannot use this machine's GPU: The NVIDIA driver on your system is too old" in caplog.text
    with pytest.raises(UsageError, match=r"device 'cuda': The NVIDIA driver on your system is too old$"):
        devices.select_device("cuda")


def test_a_gpu_that_the_user_has_hidden_is_not_reported(unusable_gpu, caplog, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.select_device(None).type == "cpu" and not caplog.text


def test_idle_threads_sleep_instead_of_spinning():
    prefixes = "OMP_", "GOMP_", "KMP_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    output = subprocess.check_output([sys.executable, "-c", CPU_SECONDS_WHILE_IDLE], env=environment)
    # A spinning thread would use most of the 0.6 s in which the main thread sleeps.
    assert float(output) < 0.15
