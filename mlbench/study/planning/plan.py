"""Trials as one graph of keyed stages. Stages with equal keys are merged, in any request order."""

import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from mlbench.core.plugins import registry
from mlbench.errors import InputError
from mlbench.pipeline.stage_sizes import KnownSizes, merge_sizes, predict_sample_sizes, predict_sampling_sizes
from mlbench.pipeline.stages import Stage, build_pipeline, sort_topologically
from mlbench.store.records import StageRecord, TuningOutcome
from mlbench.study.config.expressions import select_tied_expressions
from mlbench.study.config.sweep import TrialRequest
from mlbench.study.messages import InputFile, Outcome
from mlbench.study.planning.code_hash import CodeIndex, PluginCode
from mlbench.study.planning.hashing import hash_json
from mlbench.study.planning.input_files import InputFileIndex, build_key_parameters
lazy from mlbench.io.content_size import estimate_content_bytes

TRIAL_DIGITS = 16
VERSION_DIGITS = 12


class NodeState(enum.Enum):
    PENDING = enum.auto()
    COMPUTED = enum.auto()  # it has a record, although its output file may have been deleted
    FAILED = enum.auto()


@dataclass(eq=False)
class Node:
    """A stage with its cache key. Its `state` changes only through `set_result` and `set_failure`."""

    stage: Stage
    key: str
    code: PluginCode
    files: Mapping[str, InputFile]
    parents: Mapping[str, Node]
    record: StageRecord | None = None
    scores: Mapping[str, float] | None = None
    sizes: KnownSizes | None = None  # of its output; predicted for a sample until it is drawn
    source_sizes: KnownSizes | None = None  # of what a manifold stage samples or reads
    failure: Outcome | None = None

    @property
    def state(self) -> NodeState:
        """A computed node stays computed, even if a rerun to restore its output file fails."""
        if self.record is not None:
            return NodeState.COMPUTED
        return NodeState.PENDING if self.failure is None else NodeState.FAILED

    @property
    def trial_failure(self) -> Outcome | None:
        """The outcome that fails the trials of this node, if any."""
        return self.failure if self.state is NodeState.FAILED else None

    def set_result(
        self,
        record: StageRecord | None,
        scores: Mapping[str, float] | None = None,
        sizes: KnownSizes | None = None,
    ) -> None:
        """Store a computed or cached result. An existing record is kept, with its original timing."""
        self.record = self.record or record
        self.scores = self.scores if scores is None else scores
        self.sizes = sizes or self.sizes

    def set_failure(self, failure: Outcome | None) -> None:
        """Store why the stage cannot run, so that it is not scheduled again in this run."""
        self.failure = failure

    @property
    def sample(self) -> Node:
        return self.parents.get("data", self)

    @property
    def input_sizes(self) -> KnownSizes:
        """The sizes of its inputs that are known so far, for its memory estimate."""
        return self.source_sizes or merge_sizes(parent.sizes for parent in self.parents.values())


@dataclass(eq=False)
class Trial:
    study: str
    config: Mapping[str, Any]
    nodes: Sequence[Node]  # from the sample to the embedding
    metrics: Mapping[str, Sequence[Node]]  # the nodes that each metric adds, its own last
    framework_digest: str = ""  # of the code that runs every stage
    search: str = ""
    tuning: TuningOutcome | None = None

    @functools.cached_property
    def id(self) -> str:
        return compute_trial_id(self.config, self.search)

    @functools.cached_property
    def code_version(self) -> str:
        return _compute_version(self.nodes)

    @property
    def request(self) -> str:
        return hash_json([self.nodes[-1].key, *sorted(nodes[-1].key for nodes in self.metrics.values())])

    @property
    def all_nodes(self) -> list[Node]:
        return list(
            dict.fromkeys([*self.nodes, *(node for nodes in self.metrics.values() for node in nodes)])
        )

    def compute_metric_version(self, metric: str) -> str:
        metric_node = self.metrics[metric][-1]
        assert metric_node.stage.bound_plugin is not None
        return _compute_version(_collect_shared_nodes(metric_node), metric_node.stage.bound_plugin.parameters)


# Store format 1 lacks these parameters. Left out of the id, they do not double the rows of a rerun study.
_OMITTED_LIFT_DEFAULT = ("lift", "rotation")
_OMITTED_FILE_DEFAULTS = (
    ("manifold.distance", "auto"),
    *((f"manifold.{name}", None) for name in ("target", "periods", "preprocess", "sample_size")),
)


def compute_trial_id(config: Mapping[str, Any], search: str = "") -> str:
    """Return the id of the trial with the flat `config`, whose parameters the search `search` chose."""
    tagged_config = {**config, "search": search} if search else dict(config)
    for key, value in config.items():
        kind, _, name = key.partition(".")
        is_file_default = config.get(kind) == "file" and (key, value) in _OMITTED_FILE_DEFAULTS
        is_tear_default = config.get(kind) == "isometric" and (key, value) == ("refinement.tear", False)
        if is_file_default or is_tear_default or (key, value) == _OMITTED_LIFT_DEFAULT:
            del tagged_config[key]
        elif (
            name
            and kind in config
            and (parameter := registry.find_plugin(kind, config[kind]).parameters.get(name))
        ):
            tagged_config[key] = parameter.tag_numeric_types(value)
    return hash_json(_canonicalize(tagged_config))[:TRIAL_DIGITS]


@dataclass
class Planner:
    codes: CodeIndex = field(default_factory=CodeIndex)
    used_keys: set[str] = field(default_factory=lambda: {"name", "metrics"})  # by any trial so far
    # By study and trial id, the expressions in n of each distinct request so far.
    expressions: dict[tuple[str, str], list[dict[str, str]]] = field(default_factory=dict)
    # A node lives as long as an unfinished trial needs it, so a long sweep does not fill the parent.
    _nodes: WeakValueDictionary[str, Node] = field(default_factory=WeakValueDictionary)
    _files: InputFileIndex = field(default_factory=InputFileIndex)

    def merge_requests(
        self, requests: Iterable[TrialRequest], identities: list[tuple[str, str]] | None = None
    ) -> dict[tuple[str, str], TrialRequest]:
        """Validate and merge `requests`. Return them by (study, trial id), grouped by sample.

        The key of each request is appended to `identities`, if given.
        """
        merged: dict[tuple[str, str], TrialRequest] = {}
        by_sample: dict[str, list[tuple[str, str]]] = {}
        validated: set[Any] = set()
        for request in requests:
            settings = request.settings
            pipeline = build_pipeline(settings.replace_metrics(()))
            for choice in (
                *(stage.bound_plugin for stage in sort_topologically(pipeline.embedding)),
                *settings.metrics,
            ):
                if choice is not None and choice not in validated:
                    validated.add(choice)
                    self.codes.get_code(choice.plugin)
                    self._files.find_files(Stage(choice.plugin.kind, choice))
            self.used_keys.update(pipeline.config)
            identity, sample = (
                (request.study, compute_trial_id(pipeline.config, request.search)),
                pipeline.sample,
            )
            if identities is not None:
                identities.append(identity)
            if request.expressions is not None:
                tied = select_tied_expressions(request.expressions, pipeline.config)
                if tied not in self.expressions.setdefault(identity, []):
                    self.expressions[identity].append(tied)
            if identity not in merged:
                by_sample.setdefault(f"{id(sample.bound_plugin)} {sample.values}", []).append(identity)
            merged[identity] = _merge_metrics(merged.get(identity, request), request)
        return {identity: merged[identity] for group in by_sample.values() for identity in group}

    def plan_trial(self, request: TrialRequest) -> Trial:
        pipeline = build_pipeline(request.settings)
        nodes: dict[Stage, Node] = {}
        for stage in sort_topologically(pipeline.embedding, *pipeline.metrics.values()):
            nodes[stage] = self._get_or_create_node(
                stage, {name: nodes[ancestor] for name, ancestor in stage.parents.items()}
            )
        method = dict.fromkeys(nodes[stage] for stage in sort_topologically(pipeline.embedding))
        metrics = {
            name: [nodes[ancestor] for ancestor in sort_topologically(stage) if nodes[ancestor] not in method]
            for name, stage in pipeline.metrics.items()
        }
        return Trial(
            request.study,
            pipeline.config,
            list(method),
            metrics,
            self.codes.get_code(None).digest,
            request.search,
            request.tuning,
        )

    def _get_or_create_node(self, stage: Stage, parents: Mapping[str, Node]) -> Node:
        code = self.codes.get_code(stage.bound_plugin.plugin if stage.bound_plugin else None)
        files = self._files.find_files(stage)
        parameters = build_key_parameters(stage, files)
        keys = {name: parent.key for name, parent in parents.items()}
        key = hash_json([stage.label, code.digest, _canonicalize(parameters), stage.values, keys])
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(stage, key, code, files, parents)
            if stage.kind == "manifold":
                _predict_sizes(node)
        return node


def _predict_sizes(node: Node) -> None:
    """Set the sizes of the manifold stage `node` that are known before it runs."""
    if "n" in node.stage.values and node.stage.bound_plugin:
        manifold = node.stage.bound_plugin()
        node.sizes = predict_sample_sizes(node.stage, manifold)
        node.source_sizes = predict_sampling_sizes(node.stage, manifold)
    else:
        node.source_sizes = {"content_bytes": sum(map(_estimate_input_bytes, node.files.values()))}


@functools.lru_cache(maxsize=64)  # the trials of a sweep repeat a few files
def _estimate_input_bytes(file: InputFile) -> int:
    return estimate_content_bytes(file.path)


def _merge_metrics(first: TrialRequest, second: TrialRequest) -> TrialRequest:
    if first.settings.metrics is second.settings.metrics:
        return first
    metrics = {metric.plugin.name: metric for metric in first.settings.metrics}
    for metric in second.settings.metrics:
        if metrics.setdefault(metric.plugin.name, metric).parameters != metric.parameters:
            raise InputError(
                f"One trial asks for {metric.plugin} with two settings, and its scores would clash. "
                "Give each sweep line its own `name`."
            )
    return replace(first, settings=first.settings.replace_metrics(list(metrics.values())))


def _collect_shared_nodes(node: Node) -> list[Node]:
    """Return `node` and its ancestors that are shared stages."""
    shared = [parent for parent in node.parents.values() if parent.stage.kind == "shared"]
    return [node, *(ancestor for parent in shared for ancestor in _collect_shared_nodes(parent))]


def _compute_version(nodes: Iterable[Node], parameters: Any = None) -> str:
    parts = {part for node in nodes for part in (node.code.digest, *(f.digest for f in node.files.values()))}
    return hash_json([sorted(parts), _canonicalize(parameters)])[:VERSION_DIGITS]


def _canonicalize(value: Any) -> Any:
    """Convert integral floats in `value` to integers, so that 1.0 and 1 have the same hash."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {key: _canonicalize(item) for key, item in value.items()}
    return [_canonicalize(item) for item in value] if isinstance(value, list) else value
