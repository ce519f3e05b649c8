"""Memory estimates of stages, and their validation against the machine's limit."""

import functools
from typing import Any, NamedTuple

from mlbench.core.neighbor_requirements import DEFAULT_K
from mlbench.core.plugins.contract import BoundPlugin
from mlbench.core.plugins.stage_memory import StageSizes
from mlbench.geometry.eigen.solver_memory import estimate_solver_memory
from mlbench.pipeline.stage_sizes import KnownSizes, compute_size_bounds, find_search_stage
from mlbench.pipeline.stages import DEFAULT_ARRAY_DIM, INITIAL_CANDIDATES, Stage, StageKind
from mlbench.runtime.memory import fits_in_memory, require_memory

_INTERPRETER_BYTES = 250_000_000  # a worker with NumPy, SciPy, numba and the compiled kernels
_LIBRARY_BYTES = 200_000_000  # the modules in a plugin's `requires`
_BYTES_PER_CONTENT_BYTE = 3
# The kinds that a caller's arrays stand for, by input name.
_GIVEN_KINDS: dict[str, StageKind] = {"data": "manifold", "solve.data": "manifold", "embedding": "embedding"}


class MemoryEstimate(NamedTuple):
    """The peak bytes of a stage with its inputs. `minimum` can refuse it, and `expected` schedules it."""

    minimum: int
    expected: int  # includes the interpreter, as the recorded peak does


def estimate_stage_memory(stage: Stage, known: KnownSizes) -> MemoryEstimate | None:
    """Estimate the memory of `stage` from the `known` sizes of its inputs, or None if its data is unread.

    For a manifold stage, `known` has the sizes of its sample or, for a data source, `content_bytes`.
    """
    if "n" in known:
        return _estimate_between(stage, *compute_size_bounds(stage, known))
    if "content_bytes" in known:
        return MemoryEstimate(0, _INTERPRETER_BYTES + _BYTES_PER_CONTENT_BYTE * known["content_bytes"])
    return None


def validate_stage_memory(stage: Stage, known: KnownSizes) -> None:
    """Raise `MemoryLimitError` if the minimum memory of `stage` exceeds the machine's limit."""
    estimate = estimate_stage_memory(stage, known)
    if estimate is not None and not fits_in_memory(estimate.minimum):
        sizes = compute_size_bounds(stage, known)[0]
        require_memory(estimate.minimum, f"{stage.label} on {sizes.n:,} points", _choose_remedy(stage, sizes))


def get_interpreter_bytes(bound_plugin: BoundPlugin | None) -> int:
    """Return the part of a stage's expected memory that does not depend on its data."""
    return _INTERPRETER_BYTES + (_LIBRARY_BYTES if bound_plugin and bound_plugin.plugin.requires else 0)


def _choose_remedy(stage: Stage, sizes: StageSizes) -> str:
    """Name the setting whose default value would let `stage` fit, or else give the plugin's remedy."""

    def can_fit_with(**changes: Any) -> bool:
        reduced = sizes._replace(**changes)
        return fits_in_memory(_estimate_between(stage, reduced, reduced).minimum)

    if sizes.dim > DEFAULT_ARRAY_DIM and can_fit_with(
        dim=DEFAULT_ARRAY_DIM, eigenvector_count=DEFAULT_ARRAY_DIM
    ):
        return f"Lower dim={sizes.dim}."
    if sizes.eigenvector_count > INITIAL_CANDIDATES and can_fit_with(eigenvector_count=INITIAL_CANDIDATES):
        return (
            f"The selection asks for {sizes.eigenvector_count} candidates. Lower `dim`, or use fewer points."
        )
    search = find_search_stage(stage)
    if search and search.bound_plugin and can_fit_with(neighbor_count=DEFAULT_K):
        key = "neighbors.radius" if "radius" in search.bound_plugin.parameters else "neighbors.k"
        return f"Lower {key}, which gives each point {sizes.neighbor_count:,.0f} neighbours."
    return (stage.bound_plugin and stage.bound_plugin.plugin.remedy) or "Use fewer points or dimensions."


def _estimate_between(stage: Stage, lower: StageSizes, upper: StageSizes) -> MemoryEstimate:
    kinds = {
        parent: _GIVEN_KINDS[name] if parent.kind == "given" else parent.kind
        for name, parent in stage.parents.items()
    }
    solver = stage.parents["solve"].bound_plugin if "solve" in stage.parents else None
    return _estimate_range(stage.kind, stage.bound_plugin, solver, tuple(kinds.values()), lower, upper)


@functools.lru_cache(maxsize=1024)  # the trials of a sweep repeat a few plugins and sizes
def _estimate_range(
    kind: StageKind,
    bound_plugin: BoundPlugin | None,
    solver: BoundPlugin | None,
    input_kinds: tuple[StageKind, ...],
    lower: StageSizes,
    upper: StageSizes,
) -> MemoryEstimate:
    """Estimate a stage between two bounds on its sizes. `solver` is the embedding that a selection calls."""
    expected = 0.0
    # The solver's route changes with the dimension, so the largest one is not always the costliest.
    for graph_dim in range(lower.graph_dim, upper.graph_dim + 1):
        sizes = upper._replace(graph_dim=graph_dim)
        expected = max(expected, _estimate_memory(kind, bound_plugin, input_kinds, sizes)[1])
        if solver and bound_plugin:
            doubled = sizes._replace(eigenvector_count=_predict_candidate_count(bound_plugin, sizes))
            expected = max(expected, _estimate_memory("embedding", solver, input_kinds, doubled)[1])
    minimum = _estimate_memory(kind, bound_plugin, input_kinds, lower)[0]
    return MemoryEstimate(int(minimum), int(expected) + get_interpreter_bytes(bound_plugin))


def _predict_candidate_count(selection: BoundPlugin, sizes: StageSizes) -> int:
    """Return the count after one doubling, or the selection's own. Later ones are checked as they start."""
    requested_count = selection.parameters.get("candidates")
    count = max(2 * sizes.eigenvector_count, requested_count if isinstance(requested_count, int) else 0)
    return min(count, sizes.n - 1)


def _estimate_memory(
    kind: StageKind, bound_plugin: BoundPlugin | None, input_kinds: tuple[StageKind, ...], sizes: StageSizes
) -> tuple[float, float]:
    """Return the minimum and expected bytes of a stage's inputs and work."""
    minimum, expected = _estimate_default_work(kind, sizes)
    if bound_plugin is not None:
        if bound_plugin.plugin.spectral:
            row_entry_count = 1.2 * sizes.neighbor_count + 1
            solver_bytes = estimate_solver_memory(
                sizes.n, row_entry_count, sizes.eigenvector_count, sizes.graph_dim
            )
            minimum, expected = max(minimum, solver_bytes[0]), max(expected, solver_bytes[1])
        declared = bound_plugin.estimate_memory(sizes)
        minimum, expected = max(minimum, declared[0]), max(expected, declared[1])
        if "points" in bound_plugin.inputs:  # sparse data is made dense, after a check of its own
            expected += 2 * max(8 * sizes.n * sizes.column_count - sizes.data_bytes, 0)
    if "denoise" in input_kinds:  # a denoiser may also return tangent frames
        expected += sizes.intrinsic_dim * _estimate_output("denoise", sizes)
    input_bytes = sum(_estimate_output(input_kind, sizes) for input_kind in input_kinds)
    return input_bytes + minimum, input_bytes + expected


def _estimate_output(kind: StageKind, sizes: StageSizes) -> float:
    """Return the bytes of the value of a stage of `kind`."""
    match kind:
        case "manifold":
            return sizes.data_bytes
        case "denoise":
            return 8 * sizes.n * sizes.column_count
        case "neighbors" | "kernel":
            return 12 * sizes.n * sizes.neighbor_count
        case "embedding" | "selection" | "refinement":
            return 8 * sizes.n * sizes.eigenvector_count
    return 0


def _estimate_default_work(kind: StageKind, sizes: StageSizes) -> tuple[float, float]:
    """Return the bytes that any plugin of `kind` needs with the checks of its output, and typical bytes."""
    n, edge_count, coordinate_bytes = sizes.n, sizes.n * sizes.neighbor_count, 8 * sizes.n * sizes.dim
    match kind:
        case "manifold":
            return sizes.data_bytes, 3 * sizes.data_bytes + 50 * n * sizes.intrinsic_dim
        case "denoise":  # the points and their tangent frames, working copies, and the local fits
            point_bytes = _estimate_output(kind, sizes)
            return point_bytes, 3 * point_bytes * (
                1 + sizes.intrinsic_dim
            ) + 100_000 * sizes.column_count + 1000 * n
        case "neighbors":
            return 16 * edge_count, 40 * edge_count + sizes.data_bytes + 200 * n
        case "kernel":
            return 36 * edge_count, 75 * edge_count
    return coordinate_bytes, 3 * coordinate_bytes + 60 * edge_count + sizes.data_bytes + 300 * n
