import os

import hypothesis
import numpy as np
import pytest
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from mlbench.core.plugins import registry

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    # Idle BLAS and OpenMP threads would busy-wait on the other test processes' cores.
    os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")


def pytest_xdist_auto_num_workers():
    return os.process_cpu_count() + 1  # tests wait for servers, timeouts and each other's compilation


@pytest.fixture(scope="session", autouse=True)
def compile_each_kernel_once(tmp_path_factory, worker_id):
    """Make a test process wait for a kernel that another is compiling, and then load it from the cache."""
    base_directory, compile_signature = tmp_path_factory.getbasetemp(), Dispatcher.compile
    lock_directory = base_directory if worker_id == "master" else base_directory.parent

    def compile_under_lock(kernel, signature):
        name = f"{kernel.py_func.__module__}.{kernel.py_func.__name__}"
        if not name.startswith("mlbench.geometry."):
            return compile_signature(kernel, signature)
        # numba's lock comes first, so a process takes file locks only from caller to callee.
        with global_compiler_lock, FileLock(lock_directory / f"{name}.lock", is_singleton=True):
            return compile_signature(kernel, signature)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Dispatcher, "compile", compile_under_lock)
        yield


@pytest.fixture(autouse=True)
def unregister_test_plugins():
    with registry.isolate_registrations():
        yield


@pytest.fixture
def square():
    """300 uniform points in the unit square."""
    return np.random.default_rng(0).random((300, 2))
