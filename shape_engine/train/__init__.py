"""Settings, data, layers, models, losses, tasks, the trainer and runs."""

import os

import lazy_loader

# By default torch's idle OpenMP threads spin for milliseconds, on cores that a preempted thread of the same
# team needs. The OpenMP runtimes read these variables once, when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")

# The names are listed in __init__.pyi and imported on first use, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
