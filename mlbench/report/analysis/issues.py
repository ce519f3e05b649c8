"""A study's issues: failed trials, collapses, short circuits and warnings."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from mlbench.formatting import format_count
from mlbench.report.analysis.model import COLLAPSED, SHORT_CIRCUITS, DatasetLeaderboard, Setting, StudySummary
from mlbench.report.analysis.qualifiers import NOT_TESTED, QUALIFIERS
from mlbench.report.analysis.tuning import describe_tuning
from mlbench.report.formatting import SHORT_ID_LENGTH, format_names, strip_control_characters
from mlbench.store.summaries import TrialSummary

_NUMBERS = re.compile(r"0x[0-9a-f]+|-?\d[\d.e+-]*(, ?\d+)*")
_MAX_CAUSE_LENGTH = 600
WARNING = "warning"
_FLAG_DESCRIPTIONS = {
    COLLAPSED: (
        "collapsed",
        "The embedding lost a direction of the manifold, whatever its other scores say.",
    ),
    SHORT_CIRCUITS: (
        "short circuit",
        "Graph edges jump across the manifold. Try fewer neighbours or more points.",
    ),
}


@dataclass(frozen=True)
class TrialIssue:
    kind: str  # a status other than ok, "collapsed", "short circuit" or "warning"
    cause: str  # that of `trial`; the others differ from it in their numbers at most
    trial: str
    trials: int
    methods: list[str]
    data_sets: list[str]

    @property
    def is_failure(self) -> bool:
        return self.kind != WARNING and self.kind not in (kind for kind, _ in _FLAG_DESCRIPTIONS.values())

    @property
    def location(self) -> str:
        return f"{format_names(self.methods)} on {format_names(self.data_sets)}"


def group_failures(study: StudySummary) -> list[TrialIssue]:
    """Group the trials that are not ok by cause, the most frequent first."""
    return _group_messages(study, lambda trial: None if trial.is_ok else (trial.status, trial.error))


def group_collapses(study: StudySummary) -> list[TrialIssue]:
    """Return one issue per method that collapsed. Controls are excluded: they are expected to fail."""
    return _group_flagged(study, COLLAPSED, lambda board, setting: setting.family)


def group_short_circuits(study: StudySummary) -> list[TrialIssue]:
    """Return one issue per data set whose graph has short circuits."""
    return _group_flagged(study, SHORT_CIRCUITS, lambda board, setting: board.label)


def group_warnings(study: StudySummary) -> list[TrialIssue]:
    """Return one entry per warning text, ignoring its numbers, the most frequent first."""
    return _group_messages(
        study, lambda trial: (WARNING, "\n".join(trial.all_warnings)) if trial.all_warnings else None
    )


def describe_caveats(study: StudySummary) -> list[str]:
    """Return notes on what limits the comparisons of the whole `study`."""
    notes = describe_tuning(study) + describe_data_qualifiers(study.boards)
    if estimated := [board.label for board in study.boards if any(map(board.is_estimate, board.main_scores))]:
        notes.append(
            f"On {format_names(estimated)} the geodesic scores are estimates: with no ground truth they use "
            "distances in a neighbour graph, which favour Isomap and hide short circuits. "
            "They rank only if --score names one."
        )
    untested = [
        board.label
        for board in study.boards
        if any(NOT_TESTED in setting.qualifier_counts for setting in board.methods)
    ]
    if untested:
        notes.append(
            f"On {format_names(untested)} collapse was not tested on every trial, and may be hidden: "
            "the metric rep was not run, or the data has too few points for it."
        )
    if study.mixed_metrics:
        metrics = format_names(map(strip_control_characters, study.mixed_metrics))
        notes.append(
            f"The scores of {metrics} come from differing versions. They are never pooled, "
            "and may not be comparable: run the study again to score all with one version."
        )
    return notes


def describe_data_qualifiers(boards: Collection[DatasetLeaderboard]) -> list[str]:
    """Return one note for each qualifier of a data set, which names those of `boards` that have it."""
    notes = []
    for qualifier in (qualifier for qualifier in QUALIFIERS if qualifier.describes_data):
        labels = []
        for board in boards:
            if count := max(setting.qualifier_counts.get(qualifier, 0) for setting in board.settings):
                total = f" ({qualifier.format_count(count, 0)})" if qualifier.aggregation == "max" else ""
                labels.append(board.label + total)
        if labels:
            notes.append(
                f"On {format_names(labels)}: {qualifier.footnote[0].lower()}{qualifier.footnote[1:]}"
            )
    return notes


def format_status_counts(study: StudySummary) -> str:
    """Format the trial counts of `study` by status, as in "72 trials: 69 ok, 3 refused"."""
    statuses = {trial.trial: trial.status for trial in study.trials}  # a trial may be in several settings
    others = Counter(statuses.values())
    ok_count = others.pop("ok", 0)
    parts = [f"{count:,} {status}" for status, count in [("ok", ok_count), *others.most_common()]]
    return f"{format_count(len(statuses), 'trial')}: {', '.join(parts)}"


def _group_messages(
    study: StudySummary, get_message: Callable[[TrialSummary], tuple[str, str] | None]
) -> list[TrialIssue]:
    """Group trials by the (kind, text) from `get_message`, ignoring the numbers in the text."""
    groups, first_texts = defaultdict(list), dict[tuple[str, str], str]()
    for board in study.boards:
        for setting in board.settings:
            for row in setting.rows:
                if message := get_message(study.trials[row]):
                    kind, text = message
                    key = kind, _NUMBERS.sub("", text)
                    first_texts.setdefault(key, text or "No cause was recorded.")
                    groups[key].append((board, setting, row))
    issues = [
        _build_issue(study, key[0], _truncate_message(first_texts[key]), cases)
        for key, cases in groups.items()
    ]
    return sorted(issues, key=lambda issue: -issue.trials)


def _group_flagged(
    study: StudySummary, score: str, group: Callable[[DatasetLeaderboard, Setting], str]
) -> list[TrialIssue]:
    flagged = study.values.get(score, np.zeros(len(study.trials))) > 0
    groups = defaultdict(list)
    for board in study.boards:
        for setting in board.methods:
            for row in setting.rows:
                if flagged[row]:
                    groups[group(board, setting)].append((board, setting, row))
    issues = [_build_issue(study, *_FLAG_DESCRIPTIONS[score], cases) for cases in groups.values()]
    return sorted(issues, key=lambda issue: -issue.trials)


def _build_issue(
    study: StudySummary, kind: str, cause: str, cases: list[tuple[DatasetLeaderboard, Setting, int]]
) -> TrialIssue:
    return TrialIssue(
        kind,
        cause,
        trial=study.trials[cases[0][2]].trial[:SHORT_ID_LENGTH],
        trials=len(cases),
        methods=list(dict.fromkeys(setting.label for _, setting, _ in cases)),
        data_sets=list(dict.fromkeys(board.label for board, _, _ in cases)),
    )


def _truncate_message(error: str) -> str:
    text = " ".join(strip_control_characters(error).split())
    return text if len(text) <= _MAX_CAUSE_LENGTH else f"{text[:_MAX_CAUSE_LENGTH]}..."
