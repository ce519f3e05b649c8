"""A trial's settings as a graph of stages, which contains only the stages that a plugin requests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from mlbench.core.manifold import Manifold, Source
from mlbench.core.neighbor_requirements import DEFAULT_K, UNCONSTRAINED_K, compute_min_k
from mlbench.core.plugins.contract import BoundPlugin, Plugin
from mlbench.core.plugins.kinds import KINDS, NONE, SAMPLING_KEYS, PluginKind
from mlbench.errors import InputError
from mlbench.pipeline.settings import Settings

INITIAL_CANDIDATES = 20
DEFAULT_ARRAY_DIM = 2
UNSPLIT_PREFIX = "unsplit."  # of a metric's parents that cover both the training and the test rows

StageKind = PluginKind | Literal["dimension", "given"]

# The stage that provides each input which is neither a plain value nor dependent on the requesting kind.
_PROVIDERS: dict[str, StageKind] = {
    "data": "manifold",
    "graph": "neighbors",
    "affinity": "kernel",
    "denoised": "denoise",
}


@dataclass(frozen=True, eq=False)
class Stage:
    """One computation. Its result depends on nothing but these fields and its code.

    `kind` is a plugin kind, "shared", "dimension" (the estimate) or "given" (a caller's array).
    """

    kind: StageKind
    bound_plugin: BoundPlugin | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    parents: Mapping[str, Stage] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.kind if self.bound_plugin is None else str(self.bound_plugin.plugin)


@dataclass(frozen=True)
class Pipeline:
    sample: Stage
    embedding: Stage  # the last stage that changes the coordinates
    metrics: Mapping[str, Stage]  # those that apply
    config: Mapping[str, Any]  # flat, with only the keys that the trial uses


def sort_topologically(*stages: Stage) -> Iterator[Stage]:
    """Yield `stages` and their ancestors in topological order, each once."""
    visited: set[Stage] = set()

    def visit(stage: Stage) -> Iterator[Stage]:
        if stage not in visited:
            visited.add(stage)
            for parent in stage.parents.values():
                yield from visit(parent)
            yield stage

    for stage in stages:
        yield from visit(stage)


def build_sample_stage(choice: BoundPlugin, scalars: Mapping[str, Any]) -> Stage:
    """Build the manifold stage. A data source uses no sampling key, but a subset of a file uses the seed."""
    if issubclass(choice.plugin.function, Source):  # type: ignore[arg-type]
        is_sampled = choice.parameters.get("sample_size") is not None and choice.plugin.name == "file"
        values = {"seed": scalars["seed"]} if is_sampled or scalars["seed"] < 0 else {}
        if scalars["tuning_fraction"] is not None:
            values["tuning_fraction"] = scalars["tuning_fraction"]
        return Stage("manifold", choice, values)
    keys = ["n", "seed", *SAMPLING_KEYS]
    if scalars["lift"] != "fourier":
        keys.remove("lift_scale")
        if scalars["ambient_dim"] is None:
            keys.remove("lift")
    elif scalars["ambient_dim"] is None:
        raise InputError("lift=fourier needs `ambient_dim`, the dimension to lift into. Add ambient_dim=64.")
    return Stage("manifold", choice, {key: scalars[key] for key in keys})


def build_pipeline(
    settings: Settings,
    sample: Stage | None = None,
    manifold: Manifold | None = None,
    embedding: Stage | None = None,
) -> Pipeline:
    """Build the stages of a trial. A caller that already has the data or the embedding passes its stage."""
    if sample is None:
        choice = settings.groups["manifold"]
        assert choice is not None
        sample, instance = build_sample_stage(choice, settings.scalars), choice()
        manifold = None if isinstance(instance, Source) else instance
        if (test_fraction := settings.scalars["test_fraction"]) is not None:
            split_values = {"seed": settings.scalars["seed"], "test_fraction": test_fraction}
            training = replace(sample, values={**sample.values, **split_values})
            return _PipelineBuilder(settings, training, manifold, embedding, sample).build_pipeline()
    return _PipelineBuilder(settings, sample, manifold, embedding).build_pipeline()


class _UnusedStageError(Exception):
    """A metric requests a stage that the method did not use."""


class _PipelineBuilder:
    def __init__(
        self,
        settings: Settings,
        sample: Stage,
        manifold: Manifold | None,
        embedding: Stage | None,
        unsplit_sample: Stage | None = None,
    ) -> None:
        self.unsplit_builder = (
            None if unsplit_sample is None else _PipelineBuilder(settings, unsplit_sample, manifold, None)
        )
        self.settings = settings
        self.stages: dict[Any, Stage] = {"manifold": sample}
        self.final_stage = embedding
        self.is_scoring = False
        self.scalars = dict(settings.scalars)
        if manifold is not None:
            self.scalars["intrinsic_dim"] = self.scalars["intrinsic_dim"] or manifold.intrinsic_dim
        self.scalars["dim"] = self.scalars["dim"] or (DEFAULT_ARRAY_DIM if manifold is None else manifold.dim)

    def build_pipeline(self) -> Pipeline:
        final_stage = self.final_stage or self._build_method_stages()
        config = self._build_config(final_stage)
        self.final_stage, self.is_scoring = final_stage, True
        metrics = {}
        for choice in self.settings.metrics:
            try:
                metrics[choice.plugin.name] = self._build_metric_stage(choice)
            except _UnusedStageError:
                continue
        return Pipeline(self.stages["manifold"], final_stage, metrics, config)

    def _build_metric_stage(self, choice: BoundPlugin) -> Stage:
        stage, unsplit_builder = self._build_stage("metric", choice), self.unsplit_builder
        if unsplit_builder is None or "test_rows" not in choice.plugin.inputs:
            return stage
        unsplit_builder.final_stage, unsplit_builder.is_scoring = self.final_stage, True
        try:
            parents = unsplit_builder._build_stage("metric", choice).parents
        except _UnusedStageError:  # such as the graph, which has no test rows
            return stage
        unsplit_parents = {
            UNSPLIT_PREFIX + name: parent for name, parent in parents.items() if name != "embedding"
        }
        assert self.final_stage is not None
        return replace(stage, parents={**stage.parents, "embedding": self.final_stage, **unsplit_parents})

    def _build_method_stages(self) -> Stage:
        method, selector, refiner = (
            self.settings.groups[key] for key in ("embedding", "selection", "refinement")
        )
        assert method is not None
        dim = self.scalars["dim"]
        if method.plugin.spectral and selector is not None:
            candidates = INITIAL_CANDIDATES
            while candidates <= dim:
                candidates *= 2
            solve = self._build_stage("embedding", method, {"candidates": candidates})
            # A selection receives the solve stage's inputs, so that it can solve again for more candidates.
            solve_inputs = {f"solve.{name}": parent for name, parent in solve.parents.items()}
            self.final_stage = self._build_stage(
                "selection", selector, {"dim": dim}, {"solve": solve, **solve_inputs}
            )
        else:
            self.final_stage = self._build_stage("embedding", method, {"dim": dim})
        if refiner is not None and not method.plugin.control:
            self.final_stage = self._build_stage("refinement", refiner, {}, {"embedding": self.final_stage})
        return self.final_stage

    def _get_or_build_stage(self, kind: StageKind) -> Stage:
        if kind not in self.stages:
            choice = self.settings.groups.get(kind)
            if self.is_scoring or choice is None:
                raise _UnusedStageError
            implicit_inputs: tuple[str, ...] = {"neighbors": ("points",), "kernel": ("graph",)}.get(kind, ())
            values = self._collect_graph_requirements(choice) if kind == "neighbors" else {}
            if "local_degree" in values:
                implicit_inputs += ("intrinsic_dim",)
            self.stages[kind] = self._build_stage(kind, choice, values, implicit_inputs=implicit_inputs)
        return self.stages[kind]

    def _collect_graph_requirements(self, search: BoundPlugin) -> dict[str, Any]:
        """Return the method's requirements that can change the graph. Equal ones share a graph stage."""
        method, refinement = (self.settings.groups[kind] for kind in ("embedding", "refinement"))
        assert method is not None
        plugin, values = method.plugin, dict[str, Any]()
        if plugin.allow_disconnected and (refinement is None or refinement.plugin.allow_disconnected):
            values["allow_disconnected"] = True
        if "requirements" not in search.plugin.inputs or search.parameters.get("k", "auto") != "auto":
            return values
        if (default_k := plugin.default_k) is not None:
            return values | {
                "default_k": int(default_k(method.parameters) if callable(default_k) else default_k)
            }
        # The search for short circuits assumes the union of the lists, and the mutual graph is far sparser.
        min_k = DEFAULT_K if search.parameters["symmetrize"] == "mutual" else 1
        if plugin.local_degree and self.scalars["intrinsic_dim"] is None:
            values["local_degree"] = plugin.local_degree
        elif plugin.local_degree:
            min_k = max(min_k, compute_min_k(plugin.local_degree, self.scalars["intrinsic_dim"]))
        return values | {"min_k": min_k} if min_k > UNCONSTRAINED_K else values

    def _build_stage(
        self,
        kind: StageKind,
        choice: BoundPlugin,
        values: Mapping[str, Any] | None = None,
        parents: Mapping[str, Stage] | None = None,
        implicit_inputs: tuple[str, ...] = (),
        requesting_kind: str | None = None,
    ) -> Stage:
        requesting_kind = requesting_kind or kind
        values = dict(values or {})
        parents = {"data": self.stages["manifold"], **(parents or {})}
        for name in (*implicit_inputs, *choice.inputs):
            if name == "rng":
                # A score depends on the data alone, so that `score` and a study agree.
                values["seed"] = 0 if requesting_kind == "metric" else self.scalars["seed"]
            elif name in ("dim", "intrinsic_dim") and self.scalars[name] is not None:
                values[name] = self.scalars[name]
            elif name == "intrinsic_dim":
                estimate = Stage("dimension", parents={"data": parents["data"]})
                parents[name] = self.stages.setdefault("dimension", estimate)
            elif name in ("graph_points", "graph_distances"):
                if "denoise" in self.stages:
                    parents["denoised"] = self.stages["denoise"]
            elif name in ("points", "distances"):
                if requesting_kind not in ("metric", "denoise") and self.settings.groups.get("denoise"):
                    parents["denoised"] = self._get_or_build_stage("denoise")
                    values["denoised_points"] = True
            elif name in _PROVIDERS:
                parents[name] = self._get_or_build_stage(_PROVIDERS[name])
            elif name in ("coordinates", "embedding"):
                assert self.final_stage is not None
                parents["embedding"] = self.final_stage
            elif name not in KINDS[requesting_kind].inputs:
                parents[name] = self._get_or_build_shared_stage(choice.plugin, name, requesting_kind)
        return Stage(kind, choice, values, parents)

    def _get_or_build_shared_stage(self, plugin: Plugin, name: str, requesting_kind: str) -> Stage:
        shared = plugin.find_shared_stage(name)
        if shared is None:
            raise InputError(f"{plugin} asks for `{name}`, which is not a shared function. Define it.")
        if (shared, requesting_kind) not in self.stages:
            self.stages[shared, requesting_kind] = self._build_stage(
                "shared", BoundPlugin(shared, {}), requesting_kind=requesting_kind
            )
        return self.stages[shared, requesting_kind]

    def _build_config(self, final_stage: Stage) -> dict[str, Any]:
        used_stages = list(sort_topologically(final_stage))
        plugins_by_kind: dict[str, BoundPlugin | None] = {
            stage.kind: stage.bound_plugin for stage in used_stages
        }
        method = plugins_by_kind.get("embedding")
        is_applicable = {
            "denoise": any(
                stage.bound_plugin and {"points", "distances"} & {*stage.bound_plugin.inputs}
                for stage in used_stages
            ),
            "selection": method is not None and method.plugin.spectral,
            "refinement": method is not None and not method.plugin.control,
        }
        config: dict[str, Any] = {}
        for kind in KINDS:
            if choice := plugins_by_kind.get(kind):
                config[kind] = choice.plugin.name
                config.update({f"{kind}.{name}": value for name, value in choice.parameters.items()})
            elif is_applicable.get(kind):
                config[kind] = NONE
        used_keys = {"dim", "intrinsic_dim", *(key for stage in used_stages for key in stage.values)}
        return config | {
            key: value for key, value in self.scalars.items() if key in used_keys and value is not None
        }
