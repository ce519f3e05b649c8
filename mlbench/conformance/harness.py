"""The test harness: a known sample, and minimal stages that run before and after the plugin under test."""

from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlbench.conformance.violations import Check, ContractViolation
from mlbench.core.dataset import Dataset, sample_dataset
from mlbench.core.graph import Affinity, Graph
from mlbench.core.manifold import Bounds, Manifold
from mlbench.core.outputs import Denoised, Embedding
from mlbench.core.plugins.contract import BoundPlugin, Plugin
from mlbench.core.spectral import Operator
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.settings import Settings, bind_plugin, bind_scalars
from mlbench.pipeline.stages import Stage, build_pipeline, sort_topologically
from mlbench.validation import Array

TOLERANCE = 1e-3
_SIDES = np.array([1.6, 1.0])


@dataclass(frozen=True)
class SampleSpec:
    """The parameters of a test sample, and the requested embedding dimension."""

    n: int = 300
    dim: int = 2
    ambient_dim: int | None = None
    noise: float = 0.005
    scale: float = 1.0
    shift: float = 0.0
    jitter: float = 0.0

    def create_dataset(self) -> Dataset:
        base = sample_dataset(
            _BentRectangle(), self.n, "uniform", self.noise, self.ambient_dim, np.random.default_rng(0)
        )
        jitter = np.random.default_rng(1).normal(scale=self.jitter, size=base.points.shape)
        return Dataset.of(
            (base.points + jitter) * self.scale + self.shift,
            coordinates=base.coordinates,
            coordinate_names=base.coordinate_names,
            manifold=_BentRectangle(self.scale, self.shift),
            rotation=base.rotation,
        )


DATA_TRANSFORMS = {
    "multiplied by 1e-6": {"scale": 1e-6},
    "multiplied by 1e6": {"scale": 1e6},
    "moved by 1e8": {"shift": 1e8},
}


def get_invariance_remedy(transform: dict[str, float]) -> str:
    """Return the advice for a plugin whose output changes under the transform."""
    if "shift" in transform:
        return "Centre the points first, and take distances from differences."
    return "Derive every length and tolerance from the data, such as from its neighbour distances."


@dataclass
class _BentRectangle(Manifold):
    """A rectangle bent around a cylinder."""

    scale: float = 1.0
    shift: float = 0.0

    @cached_property
    def bounds(self) -> Bounds:
        return [(0.0, side) for side in _SIDES]

    def embed(self, coordinates: Array) -> Array:
        along, across = coordinates.T
        return np.column_stack([np.sin(along), across, np.cos(along)]) * self.scale + self.shift

    def jacobian(self, coordinates: Array) -> Array:
        return (
            Manifold.jacobian(_BentRectangle(), coordinates) * self.scale
        )  # the shift would cancel differences

    def chart(self, coordinates: Array) -> Array:
        return coordinates * self.scale

    def geodesic(self, start: Array, end: Array) -> Array:
        return np.linalg.norm(start - end, axis=1) * self.scale

    def spectrum(self, count: int) -> Array:
        along, across = ((np.pi * np.arange(count + 1) / side / self.scale) ** 2 for side in _SIDES)
        return np.sort(np.add.outer(along, across), axis=None)[1 : count + 1]


def _build_eigenmap(points: Array, affinity: Affinity) -> Operator:
    degrees = affinity.matrix.sum(axis=1)
    return Operator(sparse.diags_array(degrees) - affinity.matrix, degrees)


def _embed_by_pca(points: Array, affinity: Affinity, dim: int) -> Embedding:
    centered = points - points.mean(axis=0)
    coordinates = centered @ np.linalg.svd(centered, full_matrices=False)[2][:dim].T
    coordinates *= np.sign(coordinates[0])
    return Embedding(coordinates, coordinates.var(axis=0) ** -1.0, tuple(range(1, dim + 1)), True)


def _denoise_trivially(points: Array) -> Denoised:
    return Denoised(points, np.tile(np.eye(points.shape[1], 2), (len(points), 1, 1)))


def prepare_stage(
    choice: BoundPlugin, spec: SampleSpec, host: BoundPlugin | None = None
) -> tuple[Stage, dict[Stage, Any]]:
    """Return the plugin's stage and the values of its ancestors. `host` is the embedding to run it with."""
    kind = choice.plugin.kind
    groups = {name: bind_plugin(name, None) for name in ("neighbors", "kernel")} | dict.fromkeys(
        ("denoise", "selection", "refinement")
    )
    method = _build_eigenmap if kind == "selection" else _embed_by_pca
    groups["embedding"] = host or BoundPlugin(
        Plugin("embedding", "host", method, spectral=kind == "selection"), {}
    )
    if kind == "metric":
        groups["denoise"] = BoundPlugin(Plugin("denoise", "host", _denoise_trivially), {})
    settings = Settings(
        {**groups, kind: choice}, bind_scalars({"dim": spec.dim}), [choice] if kind == "metric" else []
    )
    data = spec.create_dataset()
    pipeline = build_pipeline(settings, Stage("given"), data.manifold)
    stage = next(
        ancestor
        for ancestor in sort_topologically(pipeline.embedding, *pipeline.metrics.values())
        if ancestor.bound_plugin is choice
    )
    return stage, evaluate_stages(list(stage.parents.values()), {pipeline.sample: data})[0]


def run_plugin(choice: BoundPlugin, spec: SampleSpec, host: BoundPlugin | None = None) -> Any:
    stage, values = prepare_stage(choice, spec, host)
    return evaluate_stages([stage], values)[0][stage]


def copy_arrays(value: Any) -> list[Array]:
    """Return a copy of every array and number within a stage's value."""
    if isinstance(value, Graph):
        return copy_arrays([value.indptr, value.indices, value.distances, value.matrix])
    if sparse.issparse(value):
        return [value.toarray()]
    if is_dataclass(value):
        return copy_arrays([getattr(value, field.name) for field in fields(value)])
    if isinstance(value, dict | list | tuple):
        return [
            part
            for item in (value.values() if isinstance(value, dict) else value)
            for part in copy_arrays(item)
        ]
    return [np.array(value)] if isinstance(value, np.ndarray | float | int) else []


def are_identical(first: list[Array], second: list[Array]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second, strict=True))


class PluginHarness:
    """The checks that apply to every kind of stage, for one plugin."""

    def __init__(self, choice: BoundPlugin, spec: SampleSpec) -> None:
        self.choice, self.spec = choice, spec
        self.plugin = choice.plugin
        self.baseline: Any = None  # the output on `spec`, once the first check has run
        self._inputs_unchanged_by_run = True

    def run_with(self, **changes: Any) -> Any:
        return run_plugin(self.choice, replace(self.spec, **changes))

    def list_common_checks(self) -> list[Check]:
        return [
            Check("runs, and returns finite output of the right shape", self._check_output, required=True),
            Check("leaves its inputs unchanged", self._check_inputs_unchanged),
            Check("gives the same result for the same seed", self._check_determinism, required=True),
        ]

    def _check_output(self) -> None:
        stage, values = prepare_stage(self.choice, self.spec)
        before = copy_arrays(values)
        self.baseline = evaluate_stages([stage], values)[0][stage]
        self._inputs_unchanged_by_run = are_identical(before, copy_arrays(values))

    def _check_inputs_unchanged(self) -> None:
        if not self._inputs_unchanged_by_run:
            raise ContractViolation("It modified an input, which other trials share. Work on a copy.")

    def _check_determinism(self) -> None:
        if not are_identical(copy_arrays(self.baseline), copy_arrays(self.run_with())):
            raise ContractViolation(
                "Two equal calls gave different output. Ask for the input `rng` and take every random number "
                "from it, the start vector of an iterative solver (v0) and a library's random_state included."
            )
