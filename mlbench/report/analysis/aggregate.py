"""Aggregation of trials into settings, and of settings into a leaderboard per data set.

A setting is the trials of one study that differ only in their seed. Another code version, another
version of a metric or other contents of a data file make another setting. A tuned method is one setting,
whose config omits the tuned keys.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mlbench.core.plugins.contract import Score
from mlbench.core.plugins.kinds import TEST_PREFIX
from mlbench.core.ranking import ESTIMATED, FLAGS, HEADLINE_SCORES, select_ranking_score
from mlbench.errors import InputError, format_suggestion
from mlbench.report.analysis.configs import make_sort_key, to_columns
from mlbench.report.analysis.expressions import expand_expressions
from mlbench.report.analysis.model import (
    DatasetLeaderboard,
    Estimate,
    Setting,
    StudySummary,
)
from mlbench.report.analysis.qualifiers import (
    CONTROL,
    INCOMPLETE,
    compute_trial_values,
    count_qualifiers,
)
from mlbench.report.analysis.ranking import rank_settings
from mlbench.report.formatting import (
    Config,
    ConfigLabeler,
    format_family,
    is_data_key,
    strip_control_characters,
)
from mlbench.store.records import TuningOutcome
from mlbench.store.summaries import TrialSet, TrialSummary

_UNDECLARED = Score(-math.inf, math.inf, None)
_TAG_LENGTH = 6


def summarize_studies(trial_set: TrialSet, score: str | None = None) -> list[StudySummary]:
    """Summarize each study of `trial_set`, ranked by `score` or by its first available headline score."""
    if score is not None:
        rankable = [
            name
            for name, declaration in trial_set.scores.items()
            if declaration and declaration.better and name not in FLAGS
        ]
        if score not in rankable:
            raise InputError(
                f"These results have no score {score} to rank by. {format_suggestion(score, rankable)}"
            )
    trials_by_study = defaultdict(list)
    for trial in trial_set.trials:
        trials_by_study[trial.study].append(trial)
    return [_summarize_study(name, trials, trial_set, score) for name, trials in trials_by_study.items()]


def _summarize_study(
    name: str, trials: list[TrialSummary], trial_set: TrialSet, score: str | None
) -> StudySummary:
    trials, configs = expand_expressions(trials, trial_set.expressions)
    ok_scores = [trial.scores if trial.is_ok else {} for trial in trials]
    values = {key: np.array([scores.get(key) for scores in ok_scores], float) for key in trial_set.scores}
    values = {key: column for key, column in values.items() if not np.isnan(column).all()}
    version_counts = Counter(
        metric for metric, _ in {pair for trial in trials for pair in trial.metrics.items()}
    )
    mixed_metrics = sorted(metric for metric, count in version_counts.items() if count > 1)
    columns = to_columns(configs)
    columns.pop("seed", None)
    if "intrinsic_dim" in columns:
        # An estimate is a result. As a key, it would separate the methods that needed it from the others.
        columns["intrinsic_dim"] = [
            None if "intrinsic_dim" in trial.chosen else value
            for trial, value in zip(trials, columns["intrinsic_dim"], strict=True)
        ]
    groups = _group_by_setting(trials, columns, mixed_metrics)
    study = StudySummary(
        name=name,
        trials=trials,
        config_columns=columns,
        scores={key: trial_set.scores[key] or _UNDECLARED for key in values},
        values=values,
        labeler=ConfigLabeler(
            [config for config, _ in groups],
            [_get_tuned_keys(trials[rows[0]]) for _, rows in groups],
            trial_set.display_names.get(name),
        ),
        mixed_metrics=mixed_metrics,
        qualifier_values=compute_trial_values(trials),
        superseded_count=trial_set.superseded_counts.get(name, 0),
        filter_text=trial_set.filter_text,
    )

    by_data: dict[tuple[Any, ...], dict[str, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for setting in _build_settings(study, groups):
        data = tuple((key, value) for key, value in setting.config.items() if is_data_key(key))
        by_data[data][_get_content_hash(trials[setting.rows[0]])].append(setting)
    for data in sorted(by_data, key=lambda data: make_sort_key(dict(data), list(columns))):
        for content_hash, settings in by_data[data].items():
            label = study.labeler.format_data_set(dict(data))
            if len(by_data[data]) > 1 and content_hash:
                label += f" [data {content_hash[:_TAG_LENGTH]}]"
            study.boards.append(_build_leaderboard(study, label, dict(data), content_hash, settings, score))
    return study


def _get_content_hash(trial: TrialSummary) -> str:
    """Return the hash that distinguishes versions of fixed data such as a file; "" for sampled data."""
    # Each seed's subset of a file is another sample, so the hash of the rows drawn from identifies the data.
    return trial.chosen.get("manifold.content_hash", trial.sample) if trial.config.get("n") is None else ""


def _get_tuned_keys(trial: TrialSummary) -> Collection[str]:
    return trial.tuning.get("space", ())


def _select_versions(trial: TrialSummary, metrics: Sequence[str]) -> tuple[tuple[str, str], ...]:
    return tuple((metric, trial.metrics[metric]) for metric in metrics if metric in trial.metrics)


def _group_by_setting(
    trials: Sequence[TrialSummary], columns: dict[str, list[Any]], mixed_metrics: Sequence[str]
) -> list[tuple[Config, list[int]]]:
    """Return the config of each setting, with the indices of its `trials`."""
    rows_by_identity = defaultdict(list)
    for row, (trial, *values) in enumerate(zip(trials, *columns.values(), strict=True)):
        search = trial.search if _get_tuned_keys(trial) else ""
        rows_by_identity[tuple(values), search, trial.code_version, _get_content_hash(trial)].append(row)
    keys, groups = list(columns), []
    for (config_values, *_), rows in rows_by_identity.items():
        # A tuned value is a result, which differs between data sets for one method.
        tuned_keys = _get_tuned_keys(trials[rows[0]])
        config = {
            key: value
            for key, value in zip(keys, config_values, strict=True)
            if value is not None and key not in tuned_keys
        }
        rows_by_version = defaultdict(list)
        for row in rows:
            if trials[row].is_ok:
                rows_by_version[_select_versions(trials[row], mixed_metrics)].append(row)
        # A trial that was never scored belongs to no version of a metric. It counts against the largest.
        parts = sorted(rows_by_version.values(), key=len, reverse=True) or [[]]
        parts[0] += [row for row in rows if not trials[row].is_ok]
        groups += [(config, part) for part in parts]
    return sorted(groups, key=lambda group: make_sort_key(group[0], keys))


def _build_settings(study: StudySummary, groups: list[tuple[Config, list[int]]]) -> list[Setting]:
    # The time of a method that did not finish would make it look fast.
    seconds = np.array(
        [trial.method_seconds if trial.is_ok and trial.embedding else None for trial in study.trials], float
    )
    table = np.column_stack([*study.values.values(), seconds])
    means, stds, counts = _compute_group_statistics(table, [rows for _, rows in groups])
    settings = []
    for index, (config, rows) in enumerate(groups):
        trial = study.trials[rows[0]]
        ok_count = sum(study.trials[row].is_ok for row in rows)
        qualifier_counts = count_qualifiers(study.qualifier_values, rows)
        if trial.control:
            qualifier_counts[CONTROL] = 1
        if ok_count < len(rows):
            qualifier_counts[INCOMPLETE] = 1
        estimates = zip(
            study.values, map(Estimate, means[index], stds[index], counts[index], strict=True), strict=False
        )
        settings.append(
            Setting(
                label=study.labeler.format_method(config),
                family=study.labeler.format_name(format_family(config)),
                config=config,
                code_version=trial.code_version,
                metric_versions=dict(_select_versions(trial, study.mixed_metrics)) if ok_count else {},
                control=trial.control,
                rows=rows,
                ok_count=ok_count,
                seconds=means[index][-1],
                estimates={name: estimate for name, estimate in estimates if estimate.trials},
                qualifier_counts=qualifier_counts,
                tuning=next(
                    (TuningOutcome(**study.trials[row].tuning) for row in rows if study.trials[row].tuning),
                    None,
                ),
            )
        )
    return settings


def _compute_group_statistics(table: np.ndarray, groups: list[list[int]]) -> tuple[Any, Any, Any]:
    """Return each group's column means, standard deviations and counts of the values that are not NaN.

    This avoids pandas, whose import would be a quarter of a stored run's time.
    """
    sizes = [len(rows) for rows in groups]
    table, starts = table[np.concatenate(groups)], np.cumsum(sizes) - sizes
    is_present = ~np.isnan(table)
    counts = np.add.reduceat(is_present, starts, dtype=int)

    def sum_groups(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.where(is_present, values, 0.0), starts)

    with np.errstate(all="ignore"):
        # Offsets from a member make the mean of equal values exact, and their deviation zero.
        origins = np.nan_to_num(np.fmin.reduceat(table, starts), posinf=0.0, neginf=0.0)
        means = origins + sum_groups(table - np.repeat(origins, sizes, axis=0)) / counts
        variances = sum_groups((table - np.repeat(means, sizes, axis=0)) ** 2) / (counts - 1)
        return means.tolist(), np.sqrt(np.where(counts > 1, variances, np.nan)).tolist(), counts.tolist()


def _build_leaderboard(
    study: StudySummary,
    label: str,
    config: Config,
    content_hash: str,
    settings: list[Setting],
    requested_score: str | None,
) -> DatasetLeaderboard:
    _tag_tuned_keys(settings)
    _tag_versions(settings)
    present = {name for setting in settings for name in setting.estimates}
    scores = [name for name in dict.fromkeys((*HEADLINE_SCORES, *study.scores)) if name in present]
    declared = {name: study.scores[name] for name in scores}
    score = select_ranking_score(declared, requested_score or _find_tuning_score(settings, scores))
    estimated = any(
        setting.estimates[ESTIMATED].mean > 0 for setting in settings if ESTIMATED in setting.estimates
    )
    board = DatasetLeaderboard(label, config, settings, scores, score, estimated, content_hash, study.labeler)
    # The R² of each coordinate follows their mean.
    scores.sort(
        key=lambda name: (name != score, name != board.companion_score, not name.startswith(f"{score}_"))
    )
    scores[:] = _interleave_test_scores(scores, 2 if board.companion_score in scores else 1)
    rank_settings(study, board)
    return board


def _interleave_test_scores(scores: list[str], leading_count: int) -> list[str]:
    """Move each test score behind its training score. The first `leading_count` scores stay together."""
    leading = scores[:leading_count]
    names = [*leading, *(name.removeprefix(TEST_PREFIX) for name in leading)]
    names += [TEST_PREFIX + name for name in leading]
    for name in scores:
        if not (name.startswith(TEST_PREFIX) and name.removeprefix(TEST_PREFIX) in scores):
            names += [name, TEST_PREFIX + name]
    return [name for name in dict.fromkeys([*names, *scores]) if name in scores]


def _find_tuning_score(settings: list[Setting], scores: Collection[str]) -> str | None:
    """Return the `tune.score` that all methods among `settings` share, if it is one of `scores`."""
    requested = {
        setting.tuning.requested_score if setting.tuning else None
        for setting in settings
        if not setting.control
    }
    return next((name for name in scores if requested == {name}), None)


def _tag_tuned_keys(settings: list[Setting]) -> None:
    """Append the tuned keys to the labels of `settings` that would otherwise be equal."""
    label_counts = Counter(setting.label for setting in settings)
    for setting in settings:
        if label_counts[setting.label] > 1 and setting.tuning and setting.tuning.space:
            setting.label += f" [tuned {strip_control_characters(', '.join(setting.tuning.space))}]"


def _tag_versions(settings: list[Setting]) -> None:
    """Append code and metric versions to the labels of `settings` where they differ."""
    code_versions, metric_versions = defaultdict(set), defaultdict(set)
    for setting in settings:
        code_versions[setting.label].add(setting.code_version)
        for metric, version in setting.metric_versions.items():
            metric_versions[metric].add(version)
    for setting in settings:
        tags = [f"code {setting.code_version[:_TAG_LENGTH]}"] if len(code_versions[setting.label]) > 1 else []
        tags += [
            f"{strip_control_characters(metric)}@{version[:_TAG_LENGTH]}"
            for metric, version in setting.metric_versions.items()
            if len(metric_versions[metric]) > 1
        ]
        setting.label += f" [{', '.join(tags)}]" if tags else ""
