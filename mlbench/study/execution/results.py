"""Convert a finished trial into a `Result` for the store."""

from collections.abc import Iterable
from dataclasses import astuple, replace
from typing import Any, cast

from mlbench.core.plugins.citations import build_citation
from mlbench.store.records import Evaluation, Result, StageRecord, Status
from mlbench.study.messages import Outcome
from mlbench.study.planning.hashing import hash_module
from mlbench.study.planning.plan import VERSION_DIGITS, Node, Trial


def build_result(trial: Trial, environment: str) -> Result:
    """Return the result of `trial`. `environment` is the digest to record if no embedding was computed."""
    nodes = trial.all_nodes
    failures = [node.trial_failure for node in nodes if node.trial_failure]
    # Report the first failure up to the embedding. Among metrics, a retryable failure precedes a final one.
    cause = next((node.trial_failure for node in trial.nodes if node.trial_failure), None)
    cause = cause or min(failures, key=lambda failure: failure.is_final, default=Outcome("", "ok"))
    sample, embedding = trial.nodes[0], trial.nodes[-1]
    method = next(node.stage.bound_plugin for node in trial.nodes if node.stage.kind == "embedding")
    assert method is not None
    scored = [
        name for name, metric_nodes in trial.metrics.items() if all(node.record for node in metric_nodes)
    ]
    return Result(
        study=trial.study,
        trial=trial.id,
        code_version=trial.code_version,
        config=trial.config,
        status=cast(Status, cause.status),
        error=cause.error,
        traceback=cause.traceback,
        warnings=cause.warnings,
        request=trial.request,
        settled=trial.request if cause.is_final or cause.status == "ok" else "",
        control=method.plugin.control,
        sample=sample.key,
        embedding=embedding.key if embedding.record else "",
        stages=[node.record for node in trial.nodes if node.record],
        evaluations=[_build_evaluation(trial, name) for name in scored],
        unscored=[name for name in trial.metrics if name not in scored],
        plugin_files=sorted({str(node.code.plugin_file) for node in nodes if node.code.plugin_file}),
        input_files=_collect_input_files(trial),
        environment=embedding.record.environment if embedding.record else environment,
        citations={
            node.stage.kind: build_citation(node.stage.bound_plugin)
            for node in trial.nodes
            if node.stage.bound_plugin and node.stage.kind != "shared"
        },
        dependencies=_collect_dependencies(trial),
        requested_metrics=_collect_metric_parameters(trial),
        phase="tuning" if trial.config.get("seed", 0) < 0 else "evaluation",
        search=trial.tuning.search if trial.tuning else "",
        tuning=_serialize_tuning(trial),
    )


def refresh_refused_result(trial: Trial, result: Result) -> Result:
    """Return a stored refused result with only the metrics and dependency versions of `trial`."""
    evaluations = [evaluation for evaluation in result.evaluations if evaluation.metric in trial.metrics]
    return replace(
        result,
        evaluations=evaluations,
        dependencies=_collect_dependencies(trial),
        requested_metrics=_collect_metric_parameters(trial),
        search=trial.tuning.search if trial.tuning else "",
        tuning=_serialize_tuning(trial),
    )


def _serialize_tuning(trial: Trial) -> dict[str, Any]:
    return dict(vars(trial.tuning)) if trial.tuning else {}


def _collect_input_files(trial: Trial) -> dict[str, str]:
    """Return the paths that parameters name, keyed `KIND.PARAMETER` or `metrics.METRIC.PARAMETER`."""
    nodes: list[tuple[str, Node]] = [(node.stage.kind, node) for node in trial.nodes]
    nodes += [(f"metrics.{name}", metric_nodes[-1]) for name, metric_nodes in trial.metrics.items()]
    return {f"{prefix}.{name}": str(file.path) for prefix, node in nodes for name, file in node.files.items()}


def _collect_metric_parameters(trial: Trial) -> dict[str, dict[str, Any]]:
    bound_metrics = {name: nodes[-1].stage.bound_plugin for name, nodes in trial.metrics.items()}
    return {name: dict(metric.parameters) for name, metric in bound_metrics.items() if metric}


def _collect_dependencies(trial: Trial) -> dict[str, dict[str, str]]:
    """Read the planned stages, so that a stage that failed counts although it has no record."""
    method = {"framework": trial.framework_digest[:VERSION_DIGITS], **_collect_versions(trial.nodes)}
    return {"": method} | {
        metric: {name: version for name, version in _collect_versions(nodes).items() if name not in method}
        for metric, nodes in trial.metrics.items()
    }


def _collect_versions(nodes: Iterable[Node]) -> dict[str, str]:
    hashes: dict[str, str] = {}
    libraries: dict[str, str] = {}
    for node in nodes:
        if node.stage.bound_plugin:
            plugin = node.stage.bound_plugin.plugin
            # Two modules may each define a shared function of one name.
            scope = f"{plugin.function.__module__}." if node.stage.kind == "shared" else ""
            hashes[f"{node.stage.kind} {scope}{plugin.name}"] = node.code.digest
        hashes |= {f"source {module.path}": hash_module(module) for module in node.code.user_modules.values()}
        hashes |= {f"data {file.path}": file.digest for file in node.files.values()}
        libraries |= {f"library {name}": version for name, version in node.code.libraries.items()}
    return {name: value[:VERSION_DIGITS] for name, value in hashes.items()} | libraries


def _build_evaluation(trial: Trial, metric: str) -> Evaluation:
    nodes = trial.metrics[metric]
    bound_metric, scores = nodes[-1].stage.bound_plugin, nodes[-1].scores
    assert bound_metric is not None and scores is not None
    plugin = bound_metric.plugin
    declarations = plugin.all_scores if "test_fraction" in trial.config else plugin.scores
    declared = {name: astuple(score) for name, score in declarations.items()}
    records = [cast(StageRecord, node.record) for node in nodes]
    return Evaluation(
        metric, trial.compute_metric_version(metric), bound_metric.parameters, scores, declared, records
    )
