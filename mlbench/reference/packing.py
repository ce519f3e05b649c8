"""Conversion of a finished run of the suite into a `Reference`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mlbench.errors import InputError
from mlbench.reference.archive import SUITE_VERSION, Reference, compute_checksum, get_protocol
from mlbench.report.formatting import format_config
from mlbench.store.store import Store
from mlbench.store.summaries import TrialSummary, load_study_trials
from mlbench.study.prepare import StudyPlan

_SCORE_DIGITS = 11  # rounding must stay below the report's tolerance for ties, 1e-9
_CHOICE_DIGITS = 4


def build_reference(store: Store, plan: StudyPlan) -> Reference:
    """Return the evaluation trials of the tuned study `plan` in `store`, without any other method's.

    Raise `InputError` unless each of them is stored, is ok or refused, and has the protocol of `plan`.
    """
    study, options = plan.searches[0].study, plan.searches[0].options
    protocol = {"tune.budget": options.budget, "tune.seeds": options.seeds, "tune.score": options.score}
    metrics = {
        metric.plugin.name: dict(metric.parameters)
        for metric in plan.searches[0].evaluations[0].settings.metrics
    }
    trial_set = load_study_trials(store, study)
    results = {result.trial: result for result in store.read_results(study)}
    stored = {
        (trial.tuning["search"], trial.config["seed"]): trial
        for trial in trial_set.trials
        if get_protocol(trial) == protocol
        and all(
            metrics.get(name) == values for name, values in results[trial.trial].requested_metrics.items()
        )
    }
    expected = dict.fromkeys(
        (search.id, request.settings.scalars["seed"])
        for search in plan.searches
        for request in search.evaluations
    )
    if missing_count := len(expected.keys() - stored.keys()):
        raise InputError(
            f"{store.directory} lacks {missing_count:,} of the suite's {len(expected):,} trials. "
            f"Finish `mlbench run study={study}` with one version of the code."
        )
    trials = [stored[key] for key in expected]
    for trial in trials:
        if trial.status not in ("ok", "refused"):
            raise InputError(
                f"Trial {trial.trial} has status {trial.status}, and cannot be a reference: "
                f"{format_config(trial.config)}. {trial.error}"
            )
    environments = store.read_environments()
    score_names = {name for trial in trials for name in trial.scores}
    return Reference(
        suite_version=SUITE_VERSION,
        environments=[
            environments[digest].facts
            for digest in dict.fromkeys(results[trial.trial].environment for trial in trials)
        ],
        protocol=protocol,
        metrics=metrics,
        scores={
            name: (score.low, score.high, score.better)
            for name, score in trial_set.scores.items()
            if score and name in score_names
        },
        display_names=plan.display_names or {},
        checksums={
            sample: compute_checksum(store.read_array(sample).points)
            for sample in dict.fromkeys(trial.sample for trial in trials)
        },
        citations={trial.trial: results[trial.trial].citations for trial in trials},
        trials=list(map(_remove_machine_details, trials)),
    )


def _remove_machine_details(trial: TrialSummary) -> TrialSummary:
    """Return `trial` without its time and its embedding's key, and with fewer digits."""
    return replace(
        trial,
        method_seconds=float("nan"),
        embedding="",
        scores=_round_values(trial.scores, _SCORE_DIGITS),
        chosen=_round_values(trial.chosen, _CHOICE_DIGITS),
    )


def _round_values(values: Mapping[str, Any], digit_count: int) -> dict[str, Any]:
    return {
        key: float(f"{value:.{digit_count}g}") if isinstance(value, float) else value
        for key, value in values.items()
    }
