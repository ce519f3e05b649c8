"""numba compilation, and multithreading whose results do not depend on the thread count."""

import functools
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any
lazy import hashlib
lazy from concurrent.futures import ThreadPoolExecutor

lazy import numba
lazy import threadpoolctl
lazy from numba.core.runtime import rtsys

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# The imports through which a kernel can reach another file's constants and compiled functions.
_KERNEL_IMPORT = re.compile(
    rb"^from (mlbench(?:\.geometry|_plugins)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE
)

_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def compile_kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile `function` with `numba.njit` and a disk cache. Use as a decorator, with or without `options`.

    numba invalidates its cache by the function's own file only, yet compiles in the constants and
    functions of other files, so the hashes of the imported modules are added to its source stamp.
    """
    if function is None:
        return functools.partial(compile_kernel, **options)
    kernel = numba.njit(function, cache=True, nogil=True, **options)
    if numba.extending.is_jitted(kernel):
        cache = kernel._cache
        cache.load_overload = functools.partial(_load_cached_overload, cache)
        if hashes := _hash_imported_modules(function.__module__):
            cache._cache_file._source_stamp = (cache._cache_file._source_stamp, hashes)
    return kernel


def _load_cached_overload(cache: Any, signature: Any, context: Any) -> Any:
    """Replace numba's `Cache.load_overload`, which imports the compiler's implementations first.

    Cached machine code needs only numba's runtime, and the compiler loads the rest after a cache miss.
    """
    rtsys.initialize(context)
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)
    return None


@functools.cache
def _hash_imported_modules(module_name: str) -> dict[str, bytes]:
    """Return the source hash of each numerical module that `module_name` imports, directly or not."""
    hashes: dict[str, bytes] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name in hashes or not (path := getattr(sys.modules.get(name), "__file__", None)):
            continue
        source = Path(path).read_bytes()
        hashes[name] = hashlib.sha256(source).digest()
        for origin, members in _KERNEL_IMPORT.findall(source):
            submodules = [origin + b"." + member for member in re.findall(rb"\w+", members)]
            pending_names += map(bytes.decode, [origin, *submodules])
    hashes.pop(module_name, None)
    return hashes


def get_thread_count() -> int:
    """Return the number of threads that the running stage may use."""
    limit = _thread_limit.get()
    if limit is not None:
        return limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit `map_blocks` to `thread_count` threads within the context."""
    token = _thread_limit.set(thread_count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@functools.cache
def _get_blas_controller() -> Any:
    """Return the cached controller of the loaded BLAS libraries."""
    import scipy.linalg  # noqa: F401  (threadpoolctl detects SciPy's separate BLAS only once it is loaded)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> Any:
    """Return a context with one BLAS thread, so that rounding does not depend on the thread count."""
    controller = _get_blas_controller()
    if all(library.num_threads == 1 for library in controller.lib_controllers):
        return nullcontext()  # as in most workers, where setting the limit would slow short stages
    return controller.limit(limits=1)


def map_blocks[Result](function: Callable[[int, int], Result], count: int, block_size: int) -> list[Result]:
    """Call `function(start, stop)` on each block of `range(count)` and return the results in order.

    The blocks run on the stage's threads, and their bounds do not depend on the thread count.
    """

    def run_block(start: int) -> Result:
        with limit_threads(1):
            return function(start, min(start + block_size, count))

    starts = range(0, count, block_size)
    worker_count = min(get_thread_count(), len(starts))
    with limit_blas_threads():
        if worker_count <= 1:
            return [run_block(start) for start in starts]
        with ThreadPoolExecutor(worker_count) as pool:
            return list(pool.map(run_block, starts))


def map_lazily[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computing one item per thread at a time."""

    def map_batch(batch: tuple[Item, ...]) -> list[Result]:
        return map_blocks(lambda index, _: function(batch[index]), len(batch), 1)

    for batch in itertools.batched(items, get_thread_count(), strict=False):
        yield from map_batch(batch)


@contextmanager
def run_in_background(function: Callable[[], object] | None) -> Iterator[None]:
    """Call `function` concurrently with the context, and wait for it at the end. With one thread, skip it."""
    if function is None or get_thread_count() == 1:
        yield
        return
    # The BLAS limit is global, so threads that set and restore it would race.
    with limit_blas_threads(), ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, function)
        yield
        future.result()
