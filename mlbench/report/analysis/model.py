"""The report's data model: studies, their leaderboards and the settings on each."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mlbench.core.plugins.contract import Score
from mlbench.core.plugins.kinds import TEST_PREFIX
from mlbench.core.ranking import COLLAPSED as COLLAPSED
from mlbench.core.ranking import ESTIMATED as ESTIMATED
from mlbench.core.ranking import FLAGS as FLAGS
from mlbench.core.ranking import GEODESIC_SCORES
from mlbench.core.ranking import STRESSES as STRESSES
from mlbench.formatting import format_count
from mlbench.report.analysis.qualifiers import COLLAPSE, Qualifier, format_labels
from mlbench.report.formatting import Config, ConfigLabeler, strip_control_characters
from mlbench.store.records import TuningOutcome
from mlbench.store.summaries import TrialSummary

SHORT_CIRCUITS = "short_circuits"
SHORT_TITLES = {"geodesic_stress": "stress", "affine_geodesic_stress": "affine", "trustworthiness": "trust"}
SHORT_TITLES |= {TEST_PREFIX + name: f"test {title}" for name, title in SHORT_TITLES.items()}
STRESS_NOTE = (
    "stress is geodesic_stress; affine is affine_geodesic_stress, the same after the best linear map."
)
# The other scores of the default metrics. Any unlisted score was requested, so it is always shown.
_SECONDARY_SCORES = (
    *GEODESIC_SCORES,
    *FLAGS,
    SHORT_CIRCUITS,
    "geodesic_error",
    "continuity",
    "balanced_knn_accuracy",
    "rep_residual",
    "overlap_fraction",
    "tear_fraction",
    "chart_error",
    "affine_chart_error",
    "neighbor_recall",
    "components",
)
_RELATIVE_TOLERANCE = 1e-9


class Estimate(NamedTuple):
    """A score's mean and standard deviation (NaN for one trial) over the ok trials that have it."""

    mean: float
    std: float
    trials: int


@dataclass(eq=False)
class Setting:
    label: str
    family: str  # the display names of its plugins, without parameters
    config: Config  # without the seed
    code_version: str
    metric_versions: Mapping[str, str]  # only of the metrics that have several in the study
    control: bool
    rows: list[int]  # its trials, as indices into `StudySummary.trials`
    ok_count: int
    seconds: float  # the mean of `method_seconds` over ok trials
    estimates: Mapping[str, Estimate]
    qualifier_counts: dict[Qualifier, int]  # only positive counts
    tuning: TuningOutcome | None = None  # of the search that chose it; `config` omits the tuned keys
    rank: int | None = None  # None for a control, and under a qualifier that excludes a rank
    companion_rank: int | None = None  # by `Board.companion_score`

    @property
    def collapsed(self) -> int:
        return self.qualifier_counts.get(COLLAPSE, 0)

    @property
    def is_disqualified(self) -> bool:
        return any(qualifier.excludes_rank for qualifier in self.qualifier_counts)

    @property
    def trial_count(self) -> int:
        return len(self.rows)

    @property
    def marks(self) -> list[str]:
        """Return the labels of the qualifiers that apply to this setting's scores."""
        return format_labels(self.qualifier_counts, self.ok_count)

    def conflicts_with(self, other: Setting) -> bool:
        """Return whether `other` was scored by a different version of a metric."""
        return any(
            other.metric_versions.get(name, version) != version
            for name, version in self.metric_versions.items()
        )


@dataclass(eq=False)
class DatasetLeaderboard:
    """The settings run on one data set, best first."""

    label: str
    config: Config
    settings: list[Setting]
    scores: list[str]  # those that any setting has; the ranking score first
    score: str | None  # the one that ranks them
    estimated: bool  # geodesics come from a graph, not from the truth
    content_hash: str  # identifies the version of fixed data such as a file; "" for sampled data
    labeler: ConfigLabeler

    @property
    def winners(self) -> list[Setting]:
        return [setting for setting in self.settings if setting.rank == 1]

    @property
    def methods(self) -> list[Setting]:
        return [setting for setting in self.settings if not setting.control]

    @property
    def companion_score(self) -> str | None:
        """Return the other stress if one of the two is the ranking score. The settings may lack it."""
        return next(name for name in STRESSES if name != self.score) if self.score in STRESSES else None

    @property
    def main_scores(self) -> list[str]:
        leading = (self.score, self.companion_score) if self.score or not self.estimated else STRESSES
        # The stresses already compare a synthetic manifold with its ground truth.
        has_true_geodesics = STRESSES[0] in self.scores and not self.estimated

        def is_main(name: str) -> bool:
            if name in leading:
                return True
            if name.startswith(TEST_PREFIX) and name.removeprefix(TEST_PREFIX) in self.scores:
                return is_main(name.removeprefix(TEST_PREFIX))
            is_redundant = has_true_geodesics and name.startswith("coordinate_r2")
            return TEST_PREFIX + name in leading or not (name in _SECONDARY_SCORES or is_redundant)

        return list(filter(is_main, self.scores))

    def is_estimate(self, score: str) -> bool:
        return self.estimated and score in GEODESIC_SCORES

    def format_title(self, score: str) -> str:
        return self.labeler.format_name(score) + (" (estimate)" if self.is_estimate(score) else "")


@dataclass(eq=False)
class StudySummary:
    name: str
    trials: Sequence[TrialSummary]
    config_columns: Mapping[str, list[Any]]  # by key except `seed`, the hashable value of each trial
    scores: Mapping[str, Score]
    values: Mapping[str, np.ndarray]  # by score, for each trial; NaN unless the trial is ok
    labeler: ConfigLabeler
    mixed_metrics: Sequence[str]  # metrics that scored it in more than one version
    qualifier_values: Mapping[Qualifier, np.ndarray]  # for each trial
    superseded_count: int  # trials that are stored, but absent from `trials`
    boards: list[DatasetLeaderboard] = field(default_factory=list)
    filter_text: str = ""  # the `--where` conditions that selected `trials`

    @property
    def ok_count(self) -> int:
        return sum(trial.is_ok for trial in self.trials)

    @cached_property
    def samples(self) -> list[str]:
        return [trial.sample for trial in self.trials]

    @cached_property
    def families(self) -> list[str]:
        """Return the method names without parameters, in alphabetical order, with the controls last."""
        entries = {(setting.control, setting.family) for board in self.boards for setting in board.settings}
        return list(dict.fromkeys(name for _, name in sorted(entries)))

    @cached_property
    def ranking_scores(self) -> list[str]:
        """Return the ranking scores of the data sets, the most frequent first."""
        return [score for score, _ in Counter(board.score for board in self.boards).most_common() if score]

    @cached_property
    def companion_score(self) -> str | None:
        """Return the stress shown beside the most frequent ranking score, if any setting has it."""
        boards = (board for board in self.boards if board.score in self.ranking_scores[:1])
        return next(
            (board.companion_score for board in boards if board.companion_score in board.scores), None
        )

    def describe_omissions(self, results_directory: Path | None = None) -> list[str]:
        """Return the notes on the stored trials that `trials` lacks: filtered or superseded ones."""
        filter_note = f"Filtered: only trials with {strip_control_characters(self.filter_text)}."
        return ([filter_note] if self.filter_text else []) + self.describe_superseded(results_directory)

    def describe_superseded(self, results_directory: Path | None = None) -> list[str]:
        """Return a note with the count of superseded trials and the command that recomputes them, if any."""
        if not self.superseded_count:
            return []
        command = ["mlbench", "recompute", "--study", self.name]
        if results_directory not in (None, Path("results")):
            command += ["--results", str(results_directory)]
        trials = format_count(self.superseded_count, "superseded trial")
        command_line = strip_control_characters(shlex.join(command))
        return [f"Omitted: {trials}, from older code of a plugin. To recompute: {command_line}"]

    def to_loss(self, score: str, value: Any) -> Any:
        """Return `value` with its sign set so that lower is better."""
        return -value if self.scores[score].better == "higher" else value

    def compute_tolerance(self, score: str, size: float) -> float:
        """Return the largest difference between values of magnitude `size` that counts as a tie."""
        span = self.scores[score].high - self.scores[score].low
        return _RELATIVE_TOLERANCE * max(abs(size), 1.0 if span == 1 else 0.0)


def format_short_title(labeler: ConfigLabeler, score: str) -> str:
    """Return the display name of `score`, or else its abbreviation."""
    is_abbreviated = score in SHORT_TITLES and score not in labeler.display_names
    return SHORT_TITLES[score] if is_abbreviated else labeler.format_name(score)


def describe_stresses(labeler: ConfigLabeler) -> str:
    """Return the note that explains the short titles of the two stresses."""
    if not labeler.display_names.keys() & STRESSES:
        return STRESS_NOTE
    stress, affine = (format_short_title(labeler, score) for score in STRESSES)
    return f"{affine} is {stress} after the best linear map."


def select_round_robin(settings: Sequence[Setting], max_count: int) -> list[Setting]:
    """Select up to `max_count` settings in order: each method's first before any method's second."""
    counts: Counter[str] = Counter()
    depth = {}
    for setting in settings:
        depth[setting] = counts[setting.family]
        counts[setting.family] += 1
    selected = set(sorted(settings, key=depth.__getitem__)[:max_count])
    return [setting for setting in settings if setting in selected]
