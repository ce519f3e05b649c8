"""Concurrent execution of independent built-in stages, so that one's serial sections leave no core idle."""

from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.plugins.registry import BUILT_IN_PACKAGE
from mlbench.pipeline.stages import Stage
from mlbench.runtime.parallel import get_thread_count, limit_blas_threads

# Smaller data mostly holds the GIL. On larger data, the stages' peak memory would add up, and Ctrl-C would
# wait long for the background threads.
_MIN_POINTS = 5_000
_MAX_POINTS = 100_000
_MAX_ELEMENTS = 10_000_000
# These issue no warnings, whose location would be lost on another thread.
_BACKGROUND_KINDS = ("dimension", "shared", "metric")


def select_overlapping_stages(stages: list[Stage], values: Mapping[Stage, Any]) -> list[Stage]:
    """Return those of `stages` (in topological order) that may run concurrently, given the known `values`."""
    selected: list[Stage] = []
    for stage in stages:
        if (
            _is_thread_safe(stage)
            and all(parent in values or parent in selected for parent in stage.parents.values())
            and _is_suitable_data(values[stage.parents["data"]])
        ):
            selected.append(stage)
    has_background = any(stage.kind in _BACKGROUND_KINDS for stage in selected)
    return selected if has_background and len(selected) > 1 and get_thread_count() > 1 else []


def run_overlapping_stages(stages: list[Stage], run_stage: Callable[[Stage], None]) -> None:
    """Call `run_stage` on each of `stages`, from `select_overlapping_stages`, after its parents."""
    if not stages:
        return
    pending, running = list(stages), dict[Future[None], Stage]()
    # The BLAS limit is global, so threads that set and restore it would race.
    with limit_blas_threads(), ThreadPoolExecutor(len(stages)) as pool:
        while pending or running:
            for future in [future for future in running if future.done()]:
                future.result()
                del running[future]
            unfinished = {*pending, *running.values()}
            ready = [stage for stage in pending if unfinished.isdisjoint(stage.parents.values())]
            if stage := min(ready, key=lambda stage: stage.kind not in _BACKGROUND_KINDS, default=None):
                pending.remove(stage)
                if stage.kind in _BACKGROUND_KINDS:
                    running[pool.submit(copy_context().run, run_stage, stage)] = stage
                else:
                    run_stage(stage)
            else:
                wait(running, return_when=FIRST_COMPLETED)


def _is_thread_safe(stage: Stage) -> bool:
    """Return whether `stage` runs only mlbench's own code, and uses no threaded BLAS."""
    if stage.bound_plugin is None:
        return stage.kind == "dimension"
    plugin = stage.bound_plugin.plugin
    is_built_in = plugin.function.__module__.startswith(f"{BUILT_IN_PACKAGE}.") and not plugin.requires
    return is_built_in and stage.kind in ("neighbors", "kernel", "shared", "metric")


def _is_suitable_data(data: Dataset) -> bool:
    return (
        data.manifold is None  # its methods may be the user's code
        and data.distance not in ("manhattan", "precomputed")
        and isinstance(data.points, np.ndarray)
        and _MIN_POINTS <= data.n <= _MAX_POINTS
        and data.points.size <= _MAX_ELEMENTS
    )
