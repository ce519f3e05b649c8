"""The table model shared by the page, LaTeX and CSV."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from mlbench.report.analysis.model import STRESSES, DatasetLeaderboard, Setting
from mlbench.report.analysis.qualifiers import BEST_OF_GRID, ESTIMATE, QUALIFIERS, Qualifier, format_symbols
from mlbench.report.analysis.statistics import compute_half_width
from mlbench.report.formatting import format_score

FOOTNOTES = {qualifier.symbol: qualifier.footnote for qualifier in QUALIFIERS}
_ZERO_STRESS = 1e-9  # a smaller stress is rounding error, and ties with 0 in ranks


class Cell(NamedTuple):
    text: str = ""
    order: float | None = None  # the sort key in a numeric column
    interval: str = ""  # the half-width
    remark: str = ""  # such as "3/5"
    marks: str = ""  # keys of FOOTNOTES
    style: str = ""  # "best", "bad" or "faint"


class Column(NamedTuple):
    title: str
    kind: str = "number"  # or "text", or "prose", which wraps
    better: str | None = None
    printed: bool = True  # False omits it from LaTeX, where not every score fits
    marks: str = ""
    group: str = ""  # a heading that spans adjacent columns
    width: float | None = None  # in LaTeX, as a fraction of the line; set for every column or for none


@dataclass
class ReportTable:
    kind: str
    title: str
    caption: str
    columns: Sequence[Column]
    subject: str = ""  # with `kind`, it names the files
    rows: list[list[Cell]] = field(default_factory=list)
    records: list[Mapping[str, Any]] = field(default_factory=list)  # the CSV, at full precision
    breaks: set[int] = field(default_factory=set)  # rows that have a rule above them
    headline: str = ""  # a one-line summary of a long table
    notes: list[str] = field(default_factory=list)  # unmarked footnotes, printed with the table itself

    @cached_property
    def footnotes(self) -> dict[str, str]:
        marks = {cell.marks for row in self.rows for cell in row}
        used = "".join(marks | {column.marks for column in self.columns})
        return {mark: text for mark, text in FOOTNOTES.items() if mark in used}


def build_mean_cell(mean: float, half_width: float) -> Cell:
    return Cell(
        format_score(mean),
        mean,
        "" if math.isnan(half_width) else format_score(half_width, mean or half_width),
    )


def build_score_cell(setting: Setting, score: str | None) -> Cell:
    if score is None or score not in setting.estimates:
        return Cell()
    mean, std, trials = setting.estimates[score]
    if score in STRESSES and mean < _ZERO_STRESS:
        mean, std = 0.0, 0.0 if trials > 1 else std
    remark = f"{trials}/{setting.trial_count}" if trials < setting.ok_count else ""
    return build_mean_cell(mean, compute_half_width(std, trials))._replace(remark=remark)


def build_fraction_cell(count: int, total: int, style: str = "") -> Cell:
    return Cell(f"{count}/{total}", count / total if total else None, style=style)


def build_ok_cell(ok_count: int, trial_count: int) -> Cell:
    return build_fraction_cell(ok_count, trial_count, "bad" if ok_count < trial_count else "")


def format_setting_symbols(setting: Setting) -> str:
    return format_symbols(setting.qualifier_counts)


def get_context_counts(
    board: DatasetLeaderboard, setting: Setting, candidate_count: int = 1
) -> dict[Qualifier, int]:
    """Return the qualifiers of the ranking score of `setting`, picked among `candidate_count` settings."""
    context = {BEST_OF_GRID: candidate_count > 1, ESTIMATE: board.is_estimate(board.score or "")}
    return setting.qualifier_counts | {qualifier: 1 for qualifier, applies in context.items() if applies}


def build_score_record(setting: Setting, score: str, column: str) -> dict[str, Any]:
    if score not in setting.estimates:
        return {}
    mean, std, trials = setting.estimates[score]
    margin = compute_half_width(std, trials)
    parts = {"": mean, "_sd": std, "_low": mean - margin, "_high": mean + margin, "_n": trials}
    return {column + suffix: value for suffix, value in parts.items()}
