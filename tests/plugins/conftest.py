import pytest

from mlbench.runtime.parallel import limit_blas_threads


@pytest.fixture(autouse=True)
def use_one_blas_thread():
    """The reference computations are small, and BLAS threads busy-wait while other tests use the cores."""
    with limit_blas_threads():
        yield
