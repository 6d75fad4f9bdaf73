import pytest

# tests/conftest.py skips these tests where there is no GPU.
needs_gpu = pytest.mark.gpu
