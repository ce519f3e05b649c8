"""Execution of stages: resolve a plugin's inputs, call it and validate its output."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.graph import Affinity, Graph
from mlbench.core.neighbor_requirements import NeighborRequirements, compute_min_k
from mlbench.core.outputs import Denoised, Embedding
from mlbench.core.plugins.kinds import TEST_PREFIX
from mlbench.core.recording import collect_recorded_values, record
from mlbench.core.spectral import MAX_CANDIDATES, Operator, Spectrum
from mlbench.core.transforms import MAP_KEY, Transform, apply_transform, get_map_name
from mlbench.errors import InputError, NeedMoreCandidates
from mlbench.geometry.distances.dimension import estimate_data_dimension
from mlbench.geometry.distances.dispatch import create_distances, require_dense_points
from mlbench.geometry.distances.neighbor_cache import attach_neighbor_cache, clear_neighbor_cache
from mlbench.pipeline.holdout import join_coordinates
from mlbench.pipeline.inputs import validate_intrinsic_dim
from mlbench.pipeline.memory import validate_stage_memory
from mlbench.pipeline.orientation import add_default_guide, orient_symmetric_axes
from mlbench.pipeline.out_of_sample import adapt_transform, map_test_rows, select_distinct_columns
from mlbench.pipeline.overlap import run_overlapping_stages, select_overlapping_stages
from mlbench.pipeline.read_only import make_read_only
from mlbench.pipeline.sampling import create_rng, create_sample
from mlbench.pipeline.stage_sizes import KnownSizes, measure_sizes, merge_sizes
from mlbench.pipeline.stages import UNSPLIT_PREFIX, Stage, StageKind, sort_topologically
from mlbench.pipeline.validate_outputs import (
    validate_affinity,
    validate_denoised,
    validate_embedding,
    validate_graph,
    validate_scores,
    validate_selection,
)

Parents = Mapping[str, Any]


def execute_stage(stage: Stage, parents: Parents, is_timed: bool = True) -> tuple[Any, dict[str, Any]]:
    """Run `stage` on the values of its `parents`. Return its value and the choices that it recorded."""
    validate_stage_memory(stage, _measure_inputs(parents.values()))
    with collect_recorded_values() as chosen:
        # Fresh containers, so that not even `matrix.setdiag(1)` reaches another stage's input.
        inputs = make_read_only(dict(parents))
        # A method's recorded time includes the dimension estimate, so that must not reuse a metric's search.
        uses_cache = (
            not is_timed if stage.kind == "dimension" else stage.kind in ("neighbors", "shared", "metric")
        )
        if uses_cache and not inputs["data"].is_graph:
            attach_neighbor_cache(inputs["data"].distinct.distances, parents["data"])
        value = make_read_only(_RUNNERS[stage.kind](stage, inputs))
    if stage.kind == "manifold":
        chosen = {f"manifold.{name}": choice for name, choice in chosen.items()}
        return value, chosen | describe_duplicates(value)
    if stage.kind == "dimension":
        return value, {"intrinsic_dim": value} | chosen
    prefix = (
        stage.bound_plugin.plugin.name
        if stage.bound_plugin and stage.kind in ("metric", "shared")
        else stage.kind
    )
    chosen = {f"{prefix}.{name}": choice for name, choice in chosen.items()}
    if isinstance(value, Embedding) and value.map_name is not None:
        chosen[MAP_KEY] = value.map_name
    return value, chosen


def describe_duplicates(data: Dataset) -> dict[str, int]:
    """Return the entry of `chosen` that counts the merged rows, or no entry if there are none."""
    return {"manifold.duplicates": data.duplicate_count} if data.duplicate_count else {}


def evaluate_stages(
    targets: list[Stage], known_values: Mapping[Stage, Any]
) -> tuple[dict[Stage, Any], dict[str, Any]]:
    """Run `targets` and their ancestors in this process. Return all values and recorded choices."""
    values, choices = dict(known_values), {}
    stages = [stage for stage in sort_topologically(*targets) if stage not in values]
    for stage in stages:
        validate_stage_memory(stage, _measure_inputs(map(values.get, stage.parents.values())))

    def run_stage(stage: Stage) -> None:
        import_requirements(stage)
        parents = {name: values[parent] for name, parent in stage.parents.items()}
        values[stage], choices[stage] = execute_stage(stage, parents, is_timed=False)

    try:
        run_overlapping_stages(select_overlapping_stages(stages, values), run_stage)
        for stage in [stage for stage in stages if stage not in values]:
            run_stage(stage)
    finally:
        clear_neighbor_cache()  # the caller may modify its array before the next call
    return values, {name: choice for stage in stages for name, choice in choices[stage].items()}


def import_requirements(stage: Stage) -> None:
    """Import the modules that the stage's plugin declares in `requires`."""
    if stage.bound_plugin is not None:
        for module in stage.bound_plugin.plugin.requires:
            importlib.import_module(module)


def _measure_inputs(values: Iterable[Any]) -> KnownSizes:
    return merge_sizes(map(measure_sizes, values))


def _resolve_input(name: str, stage: Stage, parents: Parents) -> Any:
    data: Dataset = parents["data"]
    if name == "rng":
        return create_rng(stage.values["seed"], stage.kind)
    if name == "data":
        return data.distinct
    if name in ("distances", "graph_distances"):
        is_denoised = (
            "denoised" in parents if name == "graph_distances" else stage.values.get("denoised_points")
        )
        if is_denoised:
            return create_distances(parents["denoised"].points, data.distance)
        return data.distinct.distances
    if name in ("points", "graph_points"):
        assert stage.bound_plugin is not None
        distances = _resolve_input(name.replace("points", "distances"), stage, parents)
        return require_dense_points(
            distances, stage.label, "distances" not in stage.bound_plugin.plugin.inputs
        )
    if name == "test_rows":
        return parents.get(name)
    if name == "multiplicities":
        return data.multiplicities
    if name == "requirements":
        min_k = stage.values.get("min_k", 1)
        if "local_degree" in stage.values:
            min_k = max(min_k, compute_min_k(stage.values["local_degree"], parents["intrinsic_dim"]))
        return NeighborRequirements(min_k, stage.values.get("default_k"))
    if name == "coordinates":
        return data.to_distinct(parents["embedding"].coordinates)
    if name == "embedding":
        return replace(parents[name], coordinates=_resolve_input("coordinates", stage, parents))
    return stage.values[name] if name in stage.values else parents[name]


def _call_plugin(stage: Stage, parents: Parents) -> Any:
    assert stage.bound_plugin is not None
    data: Dataset = parents["data"].distinct
    validate_intrinsic_dim(stage.values.get("intrinsic_dim"), data.points.shape[1])
    return stage.bound_plugin(
        **{name: _resolve_input(name, stage, parents) for name in stage.bound_plugin.inputs}
    )


def _run_dimension_estimate(stage: Stage, parents: Parents) -> int:
    estimate = estimate_data_dimension(parents["data"].distinct.distances)
    if estimate.status != "resolved":
        record(intrinsic_dim_status=estimate.status)
    return estimate.value


def _run_denoiser(stage: Stage, parents: Parents) -> Denoised:
    return validate_denoised(_call_plugin(stage, parents), parents["data"], stage.label)


def _run_neighbor_search(stage: Stage, parents: Parents) -> Graph:
    assert stage.bound_plugin is not None
    options = stage.bound_plugin.parameters
    distances = _resolve_input("distances", stage, parents)
    return validate_graph(
        _call_plugin(stage, parents),
        distances,
        options["symmetrize"],
        options["connect"],
        stage.label,
        stage.values.get("allow_disconnected", False),
    )


def _run_kernel(stage: Stage, parents: Parents) -> Affinity:
    return validate_affinity(_call_plugin(stage, parents), parents["graph"], stage.label)


def _run_embedding(stage: Stage, parents: Parents) -> Embedding | Spectrum:
    assert stage.bound_plugin is not None
    if "candidates" in stage.values:
        return _solve_candidates(stage, parents, stage.values["candidates"])
    dim = _validate_dim(stage, parents)
    if stage.bound_plugin.plugin.spectral:
        output = _solve_operator(stage, parents, dim).embedding(tuple(range(1, dim + 1)))
    else:
        output = _call_plugin(stage, parents)
    embedding = validate_embedding(
        output, parents["data"], None if stage.bound_plugin.plugin.control else dim, stage.label
    )
    embedding = replace(embedding, transform=_adapt_transform(embedding.transform, stage, parents))
    return map_test_rows(orient_symmetric_axes(embedding, parents["data"]), parents["data"])


def _adapt_transform(transform: Transform | None, stage: Stage, parents: Parents) -> Transform | None:
    assert stage.bound_plugin is not None
    is_denoised = any(ancestor.kind == "denoise" for ancestor in sort_topologically(stage))
    return adapt_transform(transform, parents["data"], stage.bound_plugin.plugin.inputs, is_denoised)


def _solve_candidates(stage: Stage, parents: Parents, count: int) -> Spectrum:
    """Solve for a selection, which may run in another process and so cannot call the transform."""
    spectrum, data = _solve_operator(stage, parents, count), parents["data"]
    transform = _adapt_transform(spectrum.transform, stage, parents)
    if transform is None or data.test_points is None:
        return replace(spectrum, transform=transform)
    vectors = apply_transform(
        transform, select_distinct_columns(data, data.test_points), len(spectrum.values)
    )
    return replace(spectrum, transform=transform, test_vectors=vectors, map_name=get_map_name(transform))


def _solve_operator(stage: Stage, parents: Parents, count: int) -> Spectrum:
    operator = _call_plugin(stage, parents)
    if not isinstance(operator, Operator):
        raise InputError(f"{stage.label} is declared spectral=True, so it must return an mlbench.Operator.")
    return add_default_guide(operator, parents["data"]).solve(min(count, parents["data"].distinct.n - 1))


def _run_selection(stage: Stage, parents: Parents) -> Embedding:
    dim, spectrum = _validate_dim(stage, parents), parents["solve"]
    max_count = min(MAX_CANDIDATES, parents["data"].distinct.n - 1)
    while True:
        candidate_count = len(spectrum.values)
        try:
            output = _call_plugin(
                stage, {**parents, "eigenvalues": spectrum.values, "eigenvectors": spectrum.vectors}
            )
            break
        except NeedMoreCandidates:
            if candidate_count >= max_count:
                raise InputError(
                    f"{stage.label} found no {dim} independent directions among {candidate_count} "
                    "eigenvectors. Lower `dim`, use more points, or use a method that preserves distances."
                ) from None
        solve_stage = stage.parents["solve"]
        solve_inputs = {name: parents[f"solve.{name}"] for name in solve_stage.parents}
        spectrum = make_read_only(_solve_candidates(solve_stage, solve_inputs, 2 * candidate_count))
    selected = validate_selection(output, dim, candidate_count, stage.label)
    record(selected=selected, candidates=candidate_count)
    embedding = validate_embedding(spectrum.embedding(selected), parents["data"], dim, stage.label)
    return map_test_rows(embedding, parents["data"])


def _run_refinement(stage: Stage, parents: Parents) -> Embedding:
    initial: Embedding = parents["embedding"]
    refined = validate_embedding(
        _call_plugin(stage, parents), parents["data"], initial.coordinates.shape[1], stage.label
    )
    # The method's own map leads to the initial coordinates, so it does not apply to the refined ones.
    transform = _adapt_transform(refined.transform, stage, parents)
    embedding = replace(
        initial,
        coordinates=refined.coordinates,
        axes=refined.axes,
        seam=refined.seam,
        transform=transform,
        test_coordinates=None,
    )
    return map_test_rows(embedding, parents["data"])


def _validate_dim(stage: Stage, parents: Parents) -> int:
    dim, n = stage.values["dim"], parents["data"].distinct.n
    if dim >= n:
        raise InputError(f"dim={dim} needs more than {dim} distinct points, and there are {n}. Lower `dim`.")
    return dim


def _run_metric(stage: Stage, parents: Parents) -> dict[str, float]:
    assert stage.bound_plugin is not None
    declarations = stage.bound_plugin.plugin.scores
    scores = validate_scores(_call_plugin(stage, parents), declarations, stage.label)
    unsplit = {
        name.removeprefix(UNSPLIT_PREFIX): parents[name]
        for name in parents
        if name.startswith(UNSPLIT_PREFIX)
    }
    if not unsplit:
        return scores
    unsplit["embedding"] = Embedding(join_coordinates(parents["data"], parents["embedding"]))
    unsplit["test_rows"] = np.flatnonzero(unsplit["data"].to_distinct(parents["data"].is_test))
    test_scores = validate_scores(_call_plugin(stage, make_read_only(unsplit)), declarations, stage.label)
    return scores | {TEST_PREFIX + name: value for name, value in test_scores.items()}


_RUNNERS: dict[StageKind, Callable[[Stage, Parents], Any]] = {
    "manifold": lambda stage, _: create_sample(stage),
    "dimension": _run_dimension_estimate,
    "denoise": _run_denoiser,
    "neighbors": _run_neighbor_search,
    "kernel": _run_kernel,
    "embedding": _run_embedding,
    "selection": _run_selection,
    "refinement": _run_refinement,
    "shared": _call_plugin,
    "metric": _run_metric,
}
