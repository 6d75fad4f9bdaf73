"""Where compiled kernels are cached, when they are recompiled, and the notice about compiling."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.support.clusters import ROOT

KERNEL_MODULE = "from shape_engine.ops.core.jit import kernel\n{}\n@kernel()\ndef {}():\n    return {}\n"
CALL_KERNEL = "from outer import outer; print(outer(), bool(outer.stats.cache_hits))"
NOTICE = b"Compiling numerical kernels"
# No process publishes a cache file until all of them have read the cache and compiled.
SYNCHRONIZE_SAVES = """
import glob, os, time

def wait_and_replace(source, target, replace=os.replace):
    open(f"ready-{{os.getpid()}}", "w").close()
    deadline = time.monotonic() + 120
    while len(glob.glob("ready-*")) < {} and time.monotonic() < deadline:
        time.sleep(0.01)
    replace(source, target)

os.replace = wait_and_replace
"""


@pytest.fixture
def run_script(tmp_path):
    """Run a script beside `outer`, a kernel that uses a kernel and a constant from other files.

    The default script prints the kernel's value and whether it was loaded from the cache.
    """
    (tmp_path / "inner.py").write_text(KERNEL_MODULE.format("", "inner", 1))
    (tmp_path / "sizes.py").write_text("SIZE = 10")
    imports = "from inner import inner\nfrom sizes import SIZE"
    (tmp_path / "outer.py").write_text(KERNEL_MODULE.format(imports, "outer", "inner() + SIZE"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "TMPDIR": str(tmp_path),
        "PYTHONPATH": str(ROOT),
    }

    def run(script=CALL_KERNEL, stderr=None):
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(
            command, cwd=tmp_path, env=environment, stderr=stderr, text=True
        ).strip()

    return run


@pytest.fixture
def terminal():
    """The file descriptor of a pseudo-terminal, and a function that returns its unread output."""
    if not hasattr(os, "openpty"):
        pytest.skip("requires a pseudo-terminal")
    reader, writer = os.openpty()
    os.set_blocking(reader, False)

    def read_output():
        with suppress(BlockingIOError):
            return os.read(reader, 4096)
        return b""

    yield writer, read_output
    os.close(writer)
    os.close(reader)


def test_read_only_install_uses_the_user_cache_and_logs_one_notice(run_script, terminal, tmp_path):
    # A regular file at the directory's path makes it unwritable, even for root.
    (tmp_path / "__pycache__").touch()
    stderr, read_output = terminal
    assert (run_script(stderr=stderr), read_output().count(NOTICE)) == ("11 False", 1)
    assert (run_script(stderr=stderr), read_output()) == ("11 True", b"")
    assert any(tmp_path.glob("cache/numba/*/outer.*.nbc"))


def test_processes_that_share_a_terminal_log_one_notice(run_script, terminal):
    stderr, read_output = terminal
    start_child = f"import subprocess, sys; subprocess.run([sys.executable, '-B', '-c', {CALL_KERNEL!r}])"
    assert run_script(f"from inner import inner; inner(); {start_child}", stderr) == "11 False"
    assert read_output().count(NOTICE) == 1


def test_other_numba_functions_log_no_notice(run_script, terminal):
    stderr, read_output = terminal
    assert run_script("import numba, outer; print(numba.njit(lambda: 3)())", stderr) == "3"
    assert read_output() == b""


def test_no_notice_is_logged_without_a_terminal(run_script):
    assert run_script(stderr=subprocess.STDOUT) == "11 False"


def test_kernels_run_without_a_writable_cache_directory(run_script, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "cache").touch()
    assert run_script() == "11 False"


def test_corrupt_cache_file_is_a_miss_and_is_replaced(run_script, tmp_path):
    assert run_script() == "11 False"
    for path in tmp_path.glob("__pycache__/*.nb?"):
        content = path.read_bytes()
        # One kernel's files are truncated, and the other's have zeros in their machine code.
        is_truncated = path.name.startswith("inner")
        path.write_bytes(content[:50] if is_truncated else content[:200] + bytes(400) + content[600:])
    assert [run_script(), run_script()] == ["11 False", "11 True"]


def test_cache_that_becomes_unwritable_is_ignored(run_script):
    replace_cache = "import outer, shutil; shutil.rmtree('__pycache__'); open('__pycache__', 'w').close()"
    assert run_script(f"{replace_cache}; {CALL_KERNEL}") == "11 False"


def test_concurrent_signatures_and_cpus_each_load_their_own_code(run_script, tmp_path):
    source = KERNEL_MODULE.format("", "double", "2 * value").replace("double()", "double(value)")
    (tmp_path / "double.py").write_text(source)
    call = "from double import double; print(double({}), bool(double.stats.cache_hits))"
    generic_cpu = "import os; os.environ.update(NUMBA_CPU_NAME='generic', NUMBA_CPU_FEATURES='')"
    scripts = [call.format(1), call.format(0.25), f"{generic_cpu}; {call.format(1)}"]
    with ThreadPoolExecutor(len(scripts)) as pool:
        outputs = pool.map(run_script, [SYNCHRONIZE_SAVES.format(len(scripts)) + item for item in scripts])
        assert list(outputs) == ["2 False", "0.5 False", "2 False"]
    assert list(map(run_script, scripts)) == ["2 True", "0.5 True", "2 True"]


def test_changing_an_imported_kernel_or_constant_invalidates_the_cache(run_script, tmp_path):
    assert run_script() == "11 False"
    (tmp_path / "inner.py").write_text(KERNEL_MODULE.format("", "inner", 2))
    assert run_script() == "12 False"
    (tmp_path / "sizes.py").write_text("SIZE = 20")
    assert run_script() == "22 False"
