"""Everything that qualifies a number. The terminal, the page, LaTeX, CSV and figures derive from this table.

To add a qualifier that a trial's record determines, add one entry with `get_trial_value`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mlbench.core.transforms import INTERPOLATION, MAP_KEY
from mlbench.geometry.rep.thresholds import OVERLAP_THRESHOLD, TEAR_THRESHOLD
from mlbench.store.summaries import TrialSummary


@dataclass(frozen=True, eq=False)
class Qualifier:
    column: str  # its name in CSV files
    symbol: str  # one character: the footnote mark
    label: str
    footnote: str
    # "trials" counts the ok trials with a positive value. A "flag" has no count.
    aggregation: Literal["trials", "sum", "max", "flag"] = "flag"
    # None if it depends on the other settings, or on the table.
    get_trial_value: Callable[[TrialSummary], float] | None = None
    excludes_rank: bool = False
    # True if it is a property of the data set: one note states it, and no row or point has its symbol.
    describes_data: bool = False
    # The verdicts that replace "better" and "worse" if the setting that is ahead has this qualifier.
    verdicts: tuple[str, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Qualifiers compare by identity, which must survive the transfer to a figure process.
        return get_qualifier, (self.symbol,)

    def format_count(self, count: int, ok_count: int) -> str:
        """Return the label with its count, such as "collapsed 2/5"."""
        if self.aggregation == "flag":
            return self.label
        return f"{self.label} {count:,}" + (f"/{ok_count:,}" if self.aggregation == "trials" else "")


QUALIFIERS = (
    COLLAPSE := Qualifier(
        "collapsed",
        "†",
        "collapsed",
        "Collapsed on at least one seed, and so not ranked.",
        "trials",
        lambda trial: trial.scores.get("rep_collapsed", 0),
        excludes_rank=True,
        verdicts=("better score, but collapsed", "worse score, but the other collapsed"),
    ),
    INCOMPLETE := Qualifier(
        "incomplete",
        "f",
        "incomplete",
        "Some trials are not ok, so it is not ranked; its mean covers only the ok trials.",
        excludes_rank=True,
        verdicts=(
            "no verdict: some trials are not ok",
            "no verdict: some of the baseline's trials are not ok",
        ),
    ),
    MISSING_SCORE := Qualifier(
        "missing_score",
        "m",
        "score missing",
        "Some ok trials lack the ranking score, so it is not ranked.",
        "trials",
        excludes_rank=True,
        verdicts=(
            "no verdict: some scores are missing",
            "no verdict: some of the baseline's scores are missing",
        ),
    ),
    NOT_TESTED := Qualifier(
        "collapse_not_tested",
        "u",
        "not tested",
        "Not tested for collapse on at least one seed; the scores cannot rule it out.",
        "trials",
        lambda trial: "rep_collapsed" not in trial.scores,
        verdicts=("ahead, but not tested for collapse", "behind a baseline that was not tested for collapse"),
    ),
    Qualifier(
        "overlapping",
        "o",
        "overlapping",
        "Not collapsed, but distant regions are superimposed on at least one seed.",
        "trials",
        lambda trial: (
            trial.scores.get("overlap_fraction", 0) > OVERLAP_THRESHOLD
            and not trial.scores.get("rep_collapsed")
        ),
    ),
    Qualifier(
        "torn",
        "t",
        "torn",
        "Neighbours in the data are far apart in the embedding on at least one seed.",
        "trials",
        lambda trial: (
            trial.scores.get("tear_fraction", 0) > TEAR_THRESHOLD or "refinement.seam_edges" in trial.chosen
        ),
    ),
    Qualifier(
        "short_circuited",
        "‡",
        "short circuit",
        "The neighbour graph has short circuits on at least one seed.",
        "trials",
        lambda trial: trial.scores.get("short_circuits", 0),
    ),
    Qualifier(
        "bridged",
        "b",
        "bridged",
        "The neighbour graph was disconnected on at least one seed, and edges were added to connect it.",
        "trials",
        lambda trial: trial.chosen.get("neighbors.bridges", 0),
    ),
    Qualifier(
        "warning_count",
        "w",
        "warnings",
        "The method or a library raised warnings; the table of issues quotes them.",
        "sum",
        lambda trial: len(trial.all_warnings),
    ),
    Qualifier(
        "merged_duplicates",
        "d",
        "duplicates",
        "Duplicate rows of the data were merged before embedding and scoring.",
        "max",
        lambda trial: trial.chosen.get("manifold.duplicates", 0),
        describes_data=True,
    ),
    Qualifier(
        "overlapping_subsets",
        "r",
        "subsets overlap",
        "The seeds are overlapping subsets of one file. Intervals and tests describe that file, and "
        "understate the uncertainty about new data.",
        get_trial_value=lambda trial: (
            trial.config.get("manifold.sample_size") is not None
            or (trial.config.get("test_fraction") is not None and trial.config.get("n") is None)
        ),
        describes_data=True,
    ),
    Qualifier(
        "dimension_underestimated",
        "i",
        "dimension is a lower bound",
        "The estimated intrinsic dimension is only a lower bound, counting noise: the sample is too small.",
        "trials",
        lambda trial: (
            trial.chosen.get("intrinsic_dim_status") == "lower bound"
            or trial.scores.get("dimension_lower_bound", 0)
        ),
        describes_data=True,
    ),
    Qualifier(
        "test_rows_interpolated",
        "x",
        "interpolated",
        "It has no out-of-sample map of its own, so its test scores are those of an interpolation.",
        get_trial_value=lambda trial: trial.chosen.get(MAP_KEY) == INTERPOLATION,
    ),
    DIFFERENT_SEEDS := Qualifier(
        "different_seeds",
        "s",
        "seeds differ",
        "The settings ran on different seeds. Each mean covers its own; ranks use the shared seeds, if any.",
    ),
    MIXED_VERSIONS := Qualifier(
        "mixed_metric_versions",
        "v",
        "metrics differ",
        "A baseline was scored with other code or parameters of a metric, so scores may not be comparable.",
    ),
    UNEQUAL_TUNING := Qualifier(
        "unequal_tuning",
        "e",
        "tuning differs",
        "On this data set, the methods differ in tuning budget, seeds or score, or some were not tuned.",
    ),
    BEST_OF_GRID := Qualifier(
        "best_of_grid", "*", "best of grid", "Best of several settings, picked on these same samples."
    ),
    ESTIMATE := Qualifier(
        "estimate", "§", "estimate", "Against geodesics estimated from a graph, not true ones."
    ),
    CONTROL := Qualifier(
        "control", "¶", "control", "A control: it shows what the score can reach, and is not ranked."
    ),
)

QualifierCounts = Mapping[Qualifier, int]  # only positive counts


def get_qualifier(symbol: str) -> Qualifier:
    return next(qualifier for qualifier in QUALIFIERS if qualifier.symbol == symbol)


def compute_trial_values(trials: Sequence[TrialSummary]) -> dict[Qualifier, np.ndarray]:
    """Return the per-trial values of each trial-level qualifier that occurs in `trials`."""
    is_ok = np.array([trial.is_ok for trial in trials])
    trial_values = {}
    for qualifier in QUALIFIERS:
        if qualifier.get_trial_value:
            values = np.array(list(map(qualifier.get_trial_value, trials)), float)
            trial_values[qualifier] = (values > 0) & is_ok if qualifier.aggregation == "trials" else values
    return {qualifier: values for qualifier, values in trial_values.items() if values.any()}


def count_qualifiers(trial_values: Mapping[Qualifier, np.ndarray], rows: list[int]) -> dict[Qualifier, int]:
    """Aggregate `trial_values` over the row indices `rows`."""
    counts = {
        qualifier: int(values[rows].max() if qualifier.aggregation == "max" else values[rows].sum())
        for qualifier, values in trial_values.items()
    }
    return {qualifier: count for qualifier, count in counts.items() if count}


def merge_counts(all_counts: Iterable[QualifierCounts]) -> dict[Qualifier, int]:
    """Aggregate the counts of several settings."""
    merged: dict[Qualifier, int] = {}
    for counts in all_counts:
        for qualifier, count in counts.items():
            previous = merged.get(qualifier, 0)
            is_additive = qualifier.aggregation in ("trials", "sum")
            merged[qualifier] = previous + count if is_additive else max(previous, count)
    return merged


def select_reported(counts: QualifierCounts) -> list[Qualifier]:
    """Return the qualifiers to display beside a setting, in table order."""
    return [qualifier for qualifier in _select_applicable(counts) if not qualifier.describes_data]


def _select_applicable(counts: QualifierCounts) -> list[Qualifier]:
    """Return the qualifiers in `counts`, in table order. A control is exempt from per-trial verdicts."""
    return [
        qualifier
        for qualifier in QUALIFIERS
        if counts.get(qualifier) and not (counts.get(CONTROL) and qualifier.aggregation == "trials")
    ]


def format_symbols(counts: QualifierCounts) -> str:
    return "".join(qualifier.symbol for qualifier in select_reported(counts))


def format_labels(counts: QualifierCounts, ok_count: int) -> list[str]:
    return [qualifier.format_count(counts[qualifier], ok_count) for qualifier in select_reported(counts)]


def format_totals(counts: QualifierCounts) -> list[str]:
    """Return the labels whose counts a footnote mark alone would lose, such as "warnings 3"."""
    counted_qualifiers = (
        qualifier for qualifier in select_reported(counts) if qualifier.aggregation in ("sum", "max")
    )
    return [qualifier.format_count(counts[qualifier], 0) for qualifier in counted_qualifiers]


def build_qualifier_record(counts: QualifierCounts, ok_count: int, prefix: str = "") -> dict[str, Any]:
    """Return one CSV field per qualifier, and `qualifiers` with those that apply as text."""
    record: dict[str, Any] = {}
    for qualifier in QUALIFIERS:
        count = counts.get(qualifier, 0)
        record[qualifier.column] = bool(count) if qualifier.aggregation == "flag" else count
    if counts.get(NOT_TESTED, 0) == ok_count:
        record[COLLAPSE.column] = None  # 0 would read as a passed test
    record["qualifiers"] = "; ".join(
        qualifier.format_count(counts[qualifier], ok_count) for qualifier in _select_applicable(counts)
    )
    return {prefix + column: value for column, value in record.items()}
