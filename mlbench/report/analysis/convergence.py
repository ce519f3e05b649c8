"""Convergence rates: the slope of a mean score against n on logarithmic axes, with its interval."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlbench.report.analysis.model import FLAGS, SHORT_CIRCUITS, DatasetLeaderboard, Setting, StudySummary
from mlbench.report.analysis.qualifiers import QualifierCounts, merge_counts
from mlbench.report.analysis.statistics import compute_half_width
from mlbench.report.formatting import is_data_key

MIN_SIZE_COUNT = 3
_ROUNDING_LEVEL = 1e-10  # a mean at or below this is zero up to rounding, and has no rate


class PowerLaw(NamedTuple):
    slope: float
    intercept: float  # log(score) = intercept + slope * log(n)
    half_width: float  # of the slope's 95% interval; NaN for one seed


@dataclass(frozen=True)
class ConvergenceRate:
    method: str
    settings: Mapping[int, Setting]  # by n, ascending
    fit: PowerLaw
    seed_count: int

    @property
    def qualifier_counts(self) -> QualifierCounts:
        return merge_counts(setting.qualifier_counts for setting in self.settings.values())


@dataclass(frozen=True)
class ConvergencePanel:
    """The rates of one score on data sets that differ only in n."""

    label: str
    board: DatasetLeaderboard  # one of those data sets
    score: str
    rates: list[ConvergenceRate]


def fit_power_law(sizes: np.ndarray, scores: np.ndarray) -> PowerLaw:
    """Fit log(mean score) to log(`sizes`) by least squares. `scores` has shape (seeds, sizes).

    The interval is Student's over seeds, by the delta method. Each seed is one observation, because
    its samples of different sizes share a random stream and may be correlated.
    """
    log_sizes, means = np.log(sizes), scores.mean(axis=0)
    centered = log_sizes - log_sizes.mean()
    weights = centered / (centered @ centered)
    slope = float(weights @ np.log(means))
    std = float(((scores / means) @ weights).std(ddof=1)) if len(scores) > 1 else math.nan
    intercept = float(np.log(means).mean() - slope * log_sizes.mean())
    return PowerLaw(slope, intercept, compute_half_width(std, len(scores)))


def find_convergence_panels(study: StudySummary) -> list[ConvergencePanel]:
    """Return the rates of each error score, for the methods that ran at `MIN_SIZE_COUNT` values of n."""
    lines: dict[tuple, dict[tuple, dict[int, Setting]]] = defaultdict(lambda: defaultdict(dict))
    boards: dict[tuple, DatasetLeaderboard] = {}
    for board in study.boards:
        for setting in board.methods if "n" in board.config else ():
            others = tuple(pair for pair in setting.config.items() if pair[0] != "n")
            data = tuple(pair for pair in others if is_data_key(pair[0]))
            identity = setting.label, others, setting.code_version
            lines[data][identity][board.config["n"]] = setting
            boards[data] = board
    panels = []
    for data, by_method in lines.items():
        label = study.labeler.format_data_set(dict(data))
        for score in boards[data].main_scores:
            declared = study.scores[score]
            if declared.better != "lower" or declared.low != 0 or score in (*FLAGS, SHORT_CIRCUITS):
                continue
            rates = [
                _fit_rate(study, identity[0], line, score)
                for identity, line in sorted(by_method.items(), key=lambda item: item[0][0])
            ]
            if any(rates):
                panels.append(ConvergencePanel(label, boards[data], score, [rate for rate in rates if rate]))
    return panels


def _fit_rate(
    study: StudySummary, method: str, line: Mapping[int, Setting], score: str
) -> ConvergenceRate | None:
    """Fit the sizes that have `score`, on the seeds that have it at all of them."""
    settings = {size: line[size] for size in sorted(line) if score in line[size].estimates}
    if len(settings) < MIN_SIZE_COUNT:
        return None
    values = study.values[score]
    by_seed = [
        {
            study.trials[row].config.get("seed"): values[row]
            for row in setting.rows
            if np.isfinite(values[row])
        }
        for setting in settings.values()
    ]
    seeds = [seed for seed in by_seed[0] if all(seed in column for column in by_seed)]
    scores = np.array([[column[seed] for column in by_seed] for seed in seeds])
    if not seeds or (scores.mean(axis=0) <= _ROUNDING_LEVEL).any():
        return None
    return ConvergenceRate(method, settings, fit_power_law(np.array(list(settings)), scores), len(seeds))
