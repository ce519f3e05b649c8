"""The newest results as flat records, for reports.

A `Result` needs a join with its stages and evaluations. These records are read from the summary
columns of `results` alone, which is several times faster.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import sqlalchemy as sa

from mlbench.core.plugins.contract import Score
from mlbench.errors import InputError
from mlbench.store import schema
from mlbench.store.columns import read_score_declarations
from mlbench.store.labels import TrialExpressions, read_display_names, read_expressions
from mlbench.store.sqlite import build_in_clause
from mlbench.store.store import Store, build_newest_conditions
from mlbench.store.supersession import find_pending


@dataclass(slots=True)
class TrialSummary:
    """One row of `results`. The fields are its columns; those shared with `Result` mean the same."""

    study: str
    trial: str
    code_version: str
    status: str
    error: str
    control: bool
    sample: str
    embedding: str
    method_seconds: float
    config: Mapping[str, Any]
    chosen: Mapping[str, Any]  # the automatic choices of all its stages
    scores: Mapping[str, float]
    metrics: Mapping[str, str]  # the version of each metric that scored it
    all_warnings: Sequence[str]
    search: str
    tuning: Mapping[str, Any]

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True)
class TrialSet:
    trials: Sequence[TrialSummary]
    scores: Mapping[str, Score | None]  # None for a score that its metric did not declare
    superseded_counts: Mapping[str, int]  # by study: the trials that `mlbench recompute` would run
    display_names: Mapping[str, Mapping[str, str]]  # by study
    expressions: TrialExpressions
    filter_text: str = ""  # the `--where` conditions that selected the trials


def load_study_trials(store: Store, study: str | None) -> TrialSet:
    """Load the trials of `study`, or of all studies. Raise `InputError` if there are none."""
    store.require_study(study)
    with store.database.transaction() as connection:
        trials = _read_summaries(connection, *build_newest_conditions(study), store.filter_clause)
        if not trials:
            raise InputError(f"{store.directory} contains no trials yet. Run a study first.")
        return replace(_build_trial_set(connection, trials, study), filter_text=store.filter_text)


def load_trials_of_studies(store: Store, studies: Sequence[str]) -> TrialSet:
    """Load the trials of `studies`, in that order."""
    is_selected = build_in_clause(schema.results.c.study, studies)
    with store.database.transaction() as connection:
        trials = _read_summaries(connection, is_selected, *build_newest_conditions(None))
        trials.sort(key=lambda trial: studies.index(trial.study))
        return _build_trial_set(connection, trials, None)


def _read_summaries(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[TrialSummary]:
    columns = [schema.results.c[field.name] for field in fields(TrialSummary)]
    query = sa.select(*columns).where(*conditions).order_by(schema.results.c.id)
    return [TrialSummary(*row) for row in connection.execute(query)]


def _build_trial_set(connection: sa.Connection, trials: list[TrialSummary], study: str | None) -> TrialSet:
    scores = read_score_declarations(
        connection, (trial.metrics for trial in trials), (trial.scores for trial in trials)
    )
    superseded_counts = {name: len(ids) for name, ids in find_pending(connection, study).items()}
    return TrialSet(
        trials,
        scores,
        superseded_counts,
        read_display_names(connection),
        read_expressions(connection),
    )
