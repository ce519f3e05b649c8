"""A score against n on logarithmic axes, with each method's fitted power law."""

import math

import numpy as np
from matplotlib.lines import Line2D

from mlbench.report.analysis.convergence import ConvergencePanel, ConvergenceRate
from mlbench.report.analysis.model import StudySummary, select_round_robin
from mlbench.report.analysis.statistics import compute_half_width
from mlbench.report.figures.annotations import annotate_point, build_qualifier_legend, separate_annotations
from mlbench.report.figures.style import HOLLOW, CaptionedFigure, create_chart_grid, set_log_ticks
from mlbench.report.figures.sweep_plots import MAX_LINES, assign_styles
from mlbench.report.tables.convergence import FIT_NOTE

_MIN_TICK_GAP = 0.16  # as a fraction of the axis; closer labels would overlap


def plot_convergence(study: StudySummary, panel: ConvergencePanel) -> CaptionedFigure:
    """Plot the means of `panel` with their intervals, and the fitted lines with their slopes."""
    by_setting = {next(iter(rate.settings.values())): rate for rate in panel.rates}
    plotted = select_round_robin(list(by_setting), MAX_LINES)
    rates, styles = [by_setting[setting] for setting in plotted], assign_styles(study, plotted)
    legend = [
        (Line2D([], [], **style), _format_rate(rate)) for rate, style in zip(rates, styles, strict=True)
    ]
    legend += build_qualifier_legend([setting for rate in rates for setting in rate.settings.values()])
    title = panel.board.format_title(panel.score)
    figure, (axes,) = create_chart_grid([panel.label], 1, "n", title, legend)
    axes.set(xscale="log", yscale="log")
    all_means = []
    for rate, style in zip(rates, styles, strict=True):
        sizes = np.array(list(rate.settings))
        axes.plot(sizes, np.exp(rate.fit.intercept) * sizes**rate.fit.slope, color=style["color"])
        for size, setting in rate.settings.items():
            mean, std, trials = setting.estimates[panel.score]
            fill = HOLLOW if setting.is_disqualified else {}
            axes.errorbar(size, mean, compute_half_width(std, trials), elinewidth=0.6, **style, **fill)
            annotate_point(axes, setting, panel.score, (size, mean), style["color"])
            all_means.append(mean)
    # An interval that reaches zero would stretch a logarithmic axis without limit.
    axes.set_ylim(min(all_means) / 1.6, max(all_means) * 1.6)
    separate_annotations(axes)
    set_log_ticks(axes.xaxis, *axes.get_xlim())
    all_sizes = sorted({size for rate in rates for size in rate.settings})
    log_gaps = np.diff(np.log(all_sizes))
    if log_gaps.min() > _MIN_TICK_GAP * log_gaps.sum():
        axes.set_xticks(all_sizes)
    set_log_ticks(axes.yaxis, *axes.get_ylim())
    subject = f"{title} on {panel.label}"
    caption = f"{subject}: means with 95% intervals over seeds, and fitted power laws. {FIT_NOTE}"
    if len(rates) < len(panel.rates):
        caption += f" Shown: {len(rates)} of {len(panel.rates):,} settings."
    return CaptionedFigure(figure, "convergence", subject, caption)


def _format_rate(rate: ConvergenceRate) -> str:
    interval = "" if math.isnan(rate.fit.half_width) else f" ± {rate.fit.half_width:.2f}"
    return f"slope {rate.fit.slope:z.2f}{interval}: {rate.method}"
