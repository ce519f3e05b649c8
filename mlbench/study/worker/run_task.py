"""Run one task in a worker, and convert its result or exception into an `Outcome`."""

import contextlib
import functools
import importlib
import io
import pickle
import pkgutil
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import asdict, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from numba.core import entrypoints
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
lazy from joblib.externals.loky import get_reusable_executor

from mlbench import geometry
from mlbench.core.dataset import Dataset
from mlbench.core.manifold import Source
from mlbench.core.plugins.loader import (
    has_changed_sources,
    register_module_sources,
    unregister_module_sources,
)
from mlbench.core.plugins.numba_cache import install_cache_locator
from mlbench.core.plugins.registry import ENTRY_POINT_GROUP
from mlbench.errors import InputError, MemoryLimitError
from mlbench.pipeline.execute import execute_stage, import_requirements
from mlbench.pipeline.stage_sizes import measure_output_sizes
from mlbench.pipeline.stages import Stage
from mlbench.runtime.buffer_pool import buffer_pool
from mlbench.runtime.cache_directories import set_temporary_directory
from mlbench.store.arrays import CorruptFileError, read_value, write_value
from mlbench.store.records import StageRecord
from mlbench.study.messages import Outcome, Task
from mlbench.study.planning.cache import write_stage_file
from mlbench.study.planning.input_files import compute_path_hash, replace_paths, write_content
from mlbench.study.worker.installation import CacheKeyMismatchError, validate_installation
from mlbench.study.worker.isolation import derive_global_seed, isolate_global_state, reset_module_rngs
from mlbench.study.worker.provenance import build_environment
from mlbench.study.worker.resource_monitor import ResourceMonitor

_MAX_CACHED_BYTES = 256_000_000
_MAX_CACHED_INPUTS = 32
_MAX_ERROR_LENGTH = 2000
# Stage code imports these and `geometry` lazily, so that `plan` starts quickly.
# They must not load on a stage's clock.
_PRELOADED_MODULES = (
    "scipy.sparse.csgraph",
    "scipy.sparse.linalg",
    "scipy.spatial.distance",
    "numba.np.arrayobj",
)

_input_cache: dict[str, tuple[Any, int]] = {}  # values and byte counts, most recently used last


@functools.cache
def preload_libraries() -> None:
    """Load what most stages need, without starting a thread, so that the process may fork."""
    geometry_modules = pkgutil.walk_packages(geometry.__path__, f"{geometry.__name__}.")
    for module in (*_PRELOADED_MODULES, *(module.name for module in geometry_modules)):
        importlib.import_module(module)
    # Or each worker would do these for its first kernel.
    rtsys.initialize(cpu_target.target_context)
    entrypoints.init_all()
    install_cache_locator(ENTRY_POINT_GROUP)


def serve_tasks(connection: Connection, log_path: Path) -> NoReturn:
    """Send the outcome of each task that arrives on `connection`, and log to `log_path`."""
    preload_libraries()
    set_temporary_directory(log_path.parent)
    buffer_pool.is_enabled = True
    monitor = ResourceMonitor(log_path)
    while True:
        connection.send(_run_task(connection.recv(), monitor))


def _run_task(task: Task, monitor: ResourceMonitor) -> Outcome:
    """Run `task` and return its outcome. No exception propagates."""
    monitor.reset_log()
    try:
        return _execute_task(task, monitor)
    except BaseException as error:  # even sys.exit in a plugin fails only that stage
        is_input_error = isinstance(error, InputError)
        message = (
            str(error)
            if isinstance(error, InputError | CacheKeyMismatchError)
            else f"{type(error).__name__}: {error}"
        )
        if isinstance(error, MemoryError):
            message = f"ran out of memory ({message.rstrip(': ')}). Use fewer points, or fewer `jobs`."
        return Outcome(
            task.key,
            "refused" if is_input_error else "failed",
            error=(message if task.label in message else f"{task.label}: {message}")[:_MAX_ERROR_LENGTH],
            traceback="" if is_input_error else traceback.format_exc(),
            warnings=monitor.warnings,
            is_final=is_input_error and not isinstance(error, MemoryLimitError),
        )


def _execute_task(task: Task, monitor: ResourceMonitor) -> Outcome:
    validate_installation(task)
    if has_changed_sources(task.modules):  # a cluster's worker outlives an edit
        unregister_module_sources()
        _input_cache.clear()
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)  # joblib's processes have the old code
    register_module_sources(task.modules)
    with isolate_global_state():
        stage: Stage = pickle.loads(task.stage)
        import_requirements(stage)
    reset_module_rngs(task.modules)
    _evict_inputs(set(task.inputs))
    parents = {}
    for name, key in task.parents.items():
        try:
            parents[name] = _load_input(key, task.inputs[key], stage.parents[name])
        except CorruptFileError:
            return Outcome(task.key, "damaged", corrupt_input_key=key)
    with (
        _provide_input_files(stage, task) as stage,
        isolate_global_state(derive_global_seed(stage)),
        monitor.monitor_stage(task.timeout, task.threads),
    ):
        value, chosen = execute_stage(stage, parents)

    environment = build_environment(task.environment)
    name = stage.bound_plugin.plugin.name if stage.bound_plugin else ""
    record = StageRecord(
        task.key,
        stage.kind,
        name,
        task.code,
        monitor.seconds,
        monitor.peak_memory,
        chosen,
        monitor.warnings,
        environment.digest,
    )
    if stage.kind == "metric":
        return Outcome(task.key, "ok", record, environment, scores=value)
    outcome = Outcome(task.key, "ok", record, environment, sizes=measure_output_sizes(value))
    header = {"record": asdict(record), "sizes": outcome.sizes}
    if task.output is None:
        buffer = io.BytesIO()
        write_value(buffer, value, header)
        return replace(outcome, content=buffer.getvalue())
    try:
        write_stage_file(task.output, lambda file: write_value(file, value, header))
    except OSError as error:
        return Outcome(task.key, "unwritable", error=error.strerror or str(error))
    return outcome


def _load_input(key: str, source: Path | bytes, stage: Stage) -> Any:
    if key not in _input_cache:
        value = read_value(source if isinstance(source, Path) else io.BytesIO(source))
        if isinstance(value, Dataset) and stage.bound_plugin is not None:
            manifold = stage.bound_plugin()
            value = replace(value, manifold=None if isinstance(manifold, Source) else manifold)
        try:
            _input_cache[key] = (value, source.stat().st_size if isinstance(source, Path) else len(source))
        except FileNotFoundError:
            return value
    _input_cache[key] = _input_cache.pop(key)
    return _input_cache[key][0]


def _evict_inputs(required_keys: set[str]) -> None:
    """Evict least recently used inputs, except `required_keys`, until the cache is within its limits."""
    evictable_keys = [key for key in _input_cache if key not in required_keys]
    while (
        len(evictable_keys) > _MAX_CACHED_INPUTS
        or sum(_input_cache[key][1] for key in evictable_keys) > _MAX_CACHED_BYTES
    ):
        del _input_cache[evictable_keys.pop(0)]


@contextlib.contextmanager
def _provide_input_files(stage: Stage, task: Task) -> Iterator[Stage]:
    """Yield `stage` with local paths to its input files. On exit, verify their hashes."""
    with contextlib.ExitStack() as stack:
        paths = {name: file.path for name, file in task.files.items()}
        for name, file in task.files.items():
            if file.content is not None and stage.bound_plugin is not None:
                paths[name] = write_content(file, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                parameters = replace_paths(stage.bound_plugin.parameters, {name: paths[name]})
                stage = replace(stage, bound_plugin=replace(stage.bound_plugin, parameters=parameters))
        try:
            yield stage
        finally:
            for name, file in task.files.items():
                if not paths[name].exists() or compute_path_hash(paths[name]) != file.digest:
                    raise CacheKeyMismatchError(
                        f"{file.path.name} changed during the run. Run the same command again."
                    )
