"""The tables of a tuned study: search spaces with chosen values, and tuning against held-out scores."""

import math
import re
from collections import defaultdict

from mlbench.report.analysis.model import Setting, StudySummary
from mlbench.report.analysis.qualifiers import build_qualifier_record
from mlbench.report.analysis.tuning import list_tuned_settings
from mlbench.report.formatting import format_score, format_value, strip_control_characters
from mlbench.report.tables.model import (
    Cell,
    Column,
    ReportTable,
    build_score_cell,
    build_score_record,
    format_setting_symbols,
)

_SPACE_COLUMNS = (
    Column("Method", "prose", width=0.2),
    Column("Parameter", "prose", width=0.2),
    Column("Search space", "prose", width=0.18),
    Column("Chosen", "prose", width=0.12),
    Column("Data sets", "prose", width=0.3),
)


def build_search_space_table(study: StudySummary) -> ReportTable:
    """Return a row for each chosen value of each method's parameters, and a CSV record for each data set."""
    caption = "The interval of each tuned parameter, and the value chosen on each data set's tuning samples."
    table = ReportTable("search-spaces", "Search spaces", caption, _SPACE_COLUMNS)
    table.notes.append("A method's first candidate is its defaults, which may be outside the search space.")
    # By method, then by key and interval, then by chosen value: the labels of the data sets.
    choices: dict[str, dict[tuple[str, str], dict[str, list[str]]]] = defaultdict(lambda: defaultdict(dict))
    for board, setting, outcome in list_tuned_settings(study.boards):
        for key, interval in (outcome.space or {"": "nothing to tune"}).items():
            value = outcome.winner.get(key)
            text = format_value(value) + _format_automatic_range(study, setting, key)
            choices[setting.label][key, interval].setdefault(text, []).append(board.label)
            table.records.append(
                {
                    "data_set": board.label,
                    "method": setting.label,
                    "parameter": key,
                    "search_space": interval,
                    "chosen": value,
                    "budget": outcome.budget,
                    "tuning_seeds": outcome.seeds,
                }
            )
    for label in sorted(choices):
        if table.rows:
            table.breaks.add(len(table.rows))
        for index, ((key, interval), values) in enumerate(choices[label].items()):
            texts = (
                "" if index else label,
                strip_control_characters(key),
                _format_interval(interval) if key else interval,
            )
            for value, data_sets in values.items():
                is_shared = len(data_sets) == len(study.boards) > 1
                choice = (value, "all" if is_shared else ", ".join(data_sets)) if key else ("", "")
                table.rows.append(list(map(Cell, (*texts, *choice))))
                texts = ("", "", "")
    return table


def build_tuning_gap_table(study: StudySummary) -> ReportTable:
    """Return a row for each tuned method on each data set, with its winner's two mean scores."""
    caption = (
        "The winner's mean on the tuning samples, which chose it, and on the held-out samples. "
        "The gap is positive where the held-out mean is worse."
    )
    columns = [
        *(Column(title, "text") for title in ("Data set", "Method", "Score")),
        *map(Column, ("Candidates", "Failed", "Tuning", "Held out", "Gap")),
    ]
    table = ReportTable("tuning-gap", "Tuning against held-out scores", caption, columns)
    table.notes.append("Failed: candidates with a tuning trial that is not ok, collapsed or lacks the score.")
    previous_board = None
    for board, setting, outcome in list_tuned_settings(study.boards):
        score, tuning_mean = outcome.score or "", outcome.means[outcome.winner_index]
        gap = None
        if tuning_mean is not None and score in setting.estimates:
            gap = study.to_loss(score, setting.estimates[score].mean - tuning_mean)
        candidate_count, failed_count = len(outcome.means), sum(map(bool, outcome.failure_counts))
        if table.rows and board is not previous_board:
            table.breaks.add(len(table.rows))
        previous_board = board
        table.rows.append(
            [
                Cell(board.label),
                Cell(setting.label, marks=format_setting_symbols(setting)),
                Cell(board.format_title(score)),
                *(Cell(str(count), count) for count in (candidate_count, failed_count)),
                _build_number_cell(tuning_mean),
                build_score_cell(setting, score),
                _build_number_cell(gap),
            ]
        )
        table.records.append(
            {
                "data_set": board.label,
                "method": setting.label,
                "score": score,
                "candidates": candidate_count,
                "failed_candidates": failed_count,
                "winner_failed_trials": outcome.failure_counts[outcome.winner_index],
                "tuning": tuning_mean,
                **build_score_record(setting, score, "held_out"),
                "gap": gap,
            }
            | build_qualifier_record(setting.qualifier_counts, setting.ok_count)
        )
    return table


def _format_automatic_range(study: StudySummary, setting: Setting, key: str) -> str:
    """Format the numbers that the trials of `setting` chose for `key` if it is `auto`, as in " (9 to 12)"."""
    values = [study.trials[row].chosen.get(key) for row in setting.rows]
    numbers = [value for value in values if isinstance(value, int | float)]
    if not numbers or study.trials[setting.rows[0]].config.get(key) != "auto":
        return ""
    return f" ({' to '.join(dict.fromkeys(f'{bound:.4g}' for bound in (min(numbers), max(numbers))))})"


def _format_interval(text: str) -> str:
    """Format an interval of the override grammar for a reader, as in "5 to 50, integer, log"."""
    ((low, high),) = re.findall(r"interval\((.*?),(.*?)\)", text)
    return f"{low} to {high}" + ", integer" * ("int(" in text) + ", log" * ("tag(log" in text)


def _build_number_cell(value: float | None) -> Cell:
    return Cell() if value is None or math.isnan(value) else Cell(format_score(value), value)
