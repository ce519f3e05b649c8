"""The expected best tuning score against the budget."""

from collections.abc import Sequence

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mlbench.report.analysis.model import DatasetLeaderboard, StudySummary
from mlbench.report.analysis.tuning import compute_expected_best, list_tuned_settings
from mlbench.report.figures.style import (
    CaptionedFigure,
    create_chart_grid,
    set_log_ticks,
)
from mlbench.report.figures.sweep_plots import assign_styles

_MAX_MARKERS = 10
# Above the upper ratio, the lowest score is rounding error, which would fill a logarithmic axis.
_MIN_LOG_RATIO, _MAX_LOG_RATIO = 30, 1e6


def plot_expected_best(study: StudySummary, boards: Sequence[DatasetLeaderboard]) -> CaptionedFigure | None:
    """Plot a panel for each of `boards` with tuned methods, and a line for each method."""
    entries = [entry for entry in list_tuned_settings(boards) if entry[2].score in study.scores]
    if not entries:
        return None
    settings = dict(sorted({setting.label: setting for _, setting, _ in entries}.items()))
    styles = dict(zip(settings, assign_styles(study, list(settings.values())), strict=True))
    # Methods that different scores tuned cannot share an axis.
    subjects = list(dict.fromkeys((board, outcome.score or "") for board, _, outcome in entries))
    figure, panels = create_chart_grid(
        [board.label for board, _ in subjects],
        2 if len(subjects) in (2, 4) else 3,
        "budget (candidates)",
        "score",
        [(Line2D([], [], **style), label) for label, style in styles.items()],
    )
    for axes, (board, score) in zip(panels, subjects, strict=True):
        curves = []
        for _, setting, outcome in list_tuned_settings([board]):
            if outcome.score == score:
                curve = compute_expected_best(outcome, study.scores[score].better)
                curves.append(np.pad(curve, (0, outcome.budget - len(curve)), "edge"))
                marker_step = -(-outcome.budget // _MAX_MARKERS)
                budgets = np.arange(outcome.budget) + 1
                axes.plot(budgets, curves[-1], markevery=marker_step, **styles[setting.label])
        low, high = np.nanmin(values := np.concatenate(curves)), np.nanmax(values)
        if _MIN_LOG_RATIO * low < high < _MAX_LOG_RATIO * low:
            axes.set_yscale("log")
            set_log_ticks(axes.yaxis, low, high)
        axes.set_ylabel(board.format_title(score))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    caption = (
        "The expected tuning score of the winner among a method's defaults and a random subset of its other "
        "candidates. A candidate that failed or collapsed loses to any that did not, so a curve can worsen. "
        "These scores chose the winner, so they are optimistic."
    )
    return CaptionedFigure(figure, "budget", "", caption)
