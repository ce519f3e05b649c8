"""Labelling of parameters by the expressions that tie them to n."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mlbench.store.labels import TrialExpressions
from mlbench.store.summaries import TrialSummary


def expand_expressions(
    trials: Sequence[TrialSummary], expressions: TrialExpressions
) -> tuple[list[TrialSummary], list[Mapping[str, object]]]:
    """Return the trials, and their configs with each tied value replaced by its expression.

    The value moves to `chosen`. A trial that was requested in several ways, such as by `k=20` and by an
    expression that gives 20, belongs to several settings, and is returned once for each.
    """
    expanded: list[TrialSummary] = []
    configs: list[Mapping[str, object]] = []
    for trial in trials:
        for tied in expressions.get((trial.study, trial.trial), [{}]):
            values = {key: trial.config[key] for key in tied}
            expanded.append(replace(trial, chosen={**trial.chosen, **values}) if tied else trial)
            configs.append({**trial.config, **tied} if tied else trial.config)
    return expanded, configs
