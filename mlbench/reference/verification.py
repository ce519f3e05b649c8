"""The check that this installation draws the reference's samples and gives its scores."""

from collections.abc import Iterator, Mapping
from typing import Any

from mlbench.core.ranking import STRESSES
from mlbench.errors import InputError
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.settings import load_defaults
from mlbench.pipeline.stages import build_pipeline
from mlbench.reference.archive import RECOMPUTE_COMMAND, Reference, compute_checksum, is_same_checksum
from mlbench.report.formatting import format_config, is_data_key
from mlbench.store.summaries import TrialSummary
from mlbench.study.config.sweep import RequestBinder, TrialRequest
from mlbench.study.planning.plan import Planner

CHECK_EMBEDDING = "pca"
_STRESS_TOLERANCE = 1e-5
# The other scores count points or neighbours, and rounding can decide a tie between two of them.
_COUNT_TOLERANCE = 2e-3


def verify_installation(reference: Reference) -> int:
    """Recompute PCA on one seed of each data set, and return the trial count.

    Raise `InputError` at the first sample or score that differs from `reference`.
    """
    candidates = [trial for trial in reference.trials if trial.config["embedding"] == CHECK_EMBEDDING]
    first_seed = min(trial.config["seed"] for trial in candidates)
    trials = [trial for trial in candidates if trial.config["seed"] == first_seed]
    for trial in trials:
        if difference := next(find_differences(reference, trial), None):
            data_config = {key: value for key, value in trial.config.items() if is_data_key(key) and value}
            raise InputError(
                f"This installation does not reproduce the reference, so its trials cannot be paired with "
                f"it: for embedding={CHECK_EMBEDDING} on {format_config(data_config)} seed={first_seed}, "
                f"{difference}. Recompute the baselines with `{RECOMPUTE_COMMAND}`, and report without "
                "--reference."
            )
    return len(trials)


def find_differences(reference: Reference, trial: TrialSummary) -> Iterator[str]:
    """Recompute the ok `trial` of `reference` in this process, and describe each difference."""
    pipeline = build_pipeline(_bind_request(reference, trial.config).settings)
    values, _ = evaluate_stages([pipeline.embedding, *pipeline.metrics.values()], {})
    if not is_same_checksum(
        compute_checksum(values[pipeline.sample].points), reference.checksums[trial.sample]
    ):
        yield "the sample differs"
    scores = {name: value for stage in pipeline.metrics.values() for name, value in values[stage].items()}
    for name, expected in trial.scores.items():
        tolerance = _STRESS_TOLERANCE if name in STRESSES else _COUNT_TOLERANCE
        if name not in scores:
            yield f"{name} is missing"
        elif not abs(scores[name] - expected) <= tolerance:
            yield f"{name} is {scores[name]:.6g}, and the reference has {expected:.6g}"


def compute_metric_versions(reference: Reference) -> dict[str, str]:
    """Return the version that each metric has in this installation, with the parameters of `reference`."""
    # Only a method with a graph has the graph's metric.
    trial = max(reference.trials, key=lambda trial: len(trial.metrics))
    planned_trial = Planner().plan_trial(_bind_request(reference, trial.config))
    return {name: planned_trial.compute_metric_version(name) for name in planned_trial.metrics}


def _bind_request(reference: Reference, config: Mapping[str, Any]) -> TrialRequest:
    metrics = [{"name": name, **parameters} for name, parameters in reference.metrics.items()]
    return RequestBinder().bind_request({**load_defaults(), **config, "metrics": metrics})
