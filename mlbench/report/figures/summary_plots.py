"""Spectra against theory, and quality against time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mlbench.report.analysis.model import DatasetLeaderboard, StudySummary
from mlbench.report.figures.annotations import annotate_point, build_qualifier_legend
from mlbench.report.figures.sample_data import SampleEmbeddings
from mlbench.report.figures.style import (
    DASHED,
    HOLLOW,
    MUTED_COLOR,
    TEXT_COLOR,
    WARNING_COLOR,
    CaptionedFigure,
    create_chart_grid,
    get_series_style,
    set_log_ticks,
)
from mlbench.report.formatting import strip_control_characters

MAX_EIGENVALUES = 40
MAX_SPECTRA = 6
_COMPUTED: dict[str, Any] = {"color": "#0072b2", "marker": "o", "markersize": 2.6, "linestyle": ""}
_THEORY: dict[str, Any] = {"color": TEXT_COLOR, "marker": "_", "markersize": 7, "linestyle": ""}
_SELECTED: dict[str, Any] = {
    "color": WARNING_COLOR,
    "marker": "o",
    "markersize": 7.5,
    "markerfacecolor": "none",
    "linestyle": "",
}


def plot_spectra(sample: SampleEmbeddings) -> CaptionedFigure | None:
    """Plot the spectra that are comparable with theory, or that include unselected eigenvalues."""
    spectra = [
        (panel.setting.label, embedding.eigenvalues, embedding.selected, embedding.laplace_beltrami)
        for panel, embedding in sample.embedded
        if embedding.eigenvalues is not None and embedding.selected
        if embedding.laplace_beltrami or len(embedding.eigenvalues) > len(embedding.selected)
    ][:MAX_SPECTRA]
    if not spectra:
        return None
    counts = [min(len(values), max(MAX_EIGENVALUES, *selected)) for _, values, selected, _ in spectra]
    manifold, comparable = sample.data.manifold, any(spectrum[3] for spectrum in spectra)
    theory = manifold.spectrum(max(*counts, 10)) if manifold and comparable else None
    legend = [(Line2D([], [], **_COMPUTED), "computed"), (Line2D([], [], **_SELECTED), "selected")]
    if theory is not None:
        legend.append((Line2D([], [], **_THEORY), "theory"))
    required_count = manifold.eigenvectors_needed() if manifold and theory is not None else None
    if required_count and required_count <= max(*counts, 10):
        legend.append((Line2D([], [], **DASHED), "last new direction"))
    else:
        required_count = None
    figure, panels = create_chart_grid(
        [spectrum[0] for spectrum in spectra], 3, "index", "eigenvalue", legend
    )
    dashes: dict[str, Any] = _THEORY | {"markersize": min(7, 120 / max(counts))}
    for axes, count, (_, values, selected, laplace_beltrami) in zip(panels, counts, spectra, strict=True):
        if theory is not None and laplace_beltrami:
            axes.plot(np.arange(len(theory)) + 1, theory, **dashes)
            if required_count:
                axes.axvline(required_count, zorder=1, **DASHED)
        axes.plot(np.arange(count) + 1, values[:count], **_COMPUTED)
        axes.plot(selected, values[np.array(selected) - 1], **_SELECTED)
        axes.margins(0.07, 0.08)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="y", scilimits=(-3, 4))
    caption = "The eigenvalues that each method computed, without the constant vector's."
    if theory is not None:
        caption += " Theory is the Laplace-Beltrami spectrum, shown for the methods that estimate it."
    if required_count:
        caption += (
            f" In theory it takes {required_count} eigenvectors to meet every direction of the manifold."
        )
    return CaptionedFigure(figure, "spectra", sample.board.label, f"{caption} {sample.provenance}")


def plot_quality_against_time(
    study: StudySummary, boards: Sequence[DatasetLeaderboard]
) -> CaptionedFigure | None:
    scored = {
        board: [
            setting for setting in board.methods if board.score in setting.estimates and setting.seconds > 0
        ]
        for board in boards
    }
    scored = {board: settings for board, settings in scored.items() if len(settings) > 1}
    if not scored:
        return None
    all_settings = [setting for settings in scored.values() for setting in settings]
    plotted_families = {setting.family for setting in all_settings}
    styles = {
        name: get_series_style(index) for index, name in enumerate(study.families) if name in plotted_families
    }
    legend = [(Line2D([], [], linestyle="", **style), name) for name, style in styles.items()]
    legend += build_qualifier_legend(all_settings)
    columns = 2 if len(scored) in (2, 4) else 3
    figure, panels = create_chart_grid(
        [board.label for board in scored], columns, "method seconds", "score", legend
    )
    for axes, (board, settings) in zip(panels, scored.items(), strict=True):
        assert board.score is not None
        seconds = np.array([setting.seconds for setting in settings])
        means = np.array([setting.estimates[board.score].mean for setting in settings])
        families = np.array([setting.family for setting in settings])
        is_unranked = np.array([setting.is_disqualified for setting in settings])
        for name in dict.fromkeys(families):
            for hollow in (False, True):
                mask = (families == name) & (is_unranked == hollow)
                style = styles[name] | (HOLLOW if hollow else {})
                axes.plot(seconds[mask], means[mask], linestyle="", markersize=5, **style)
        for setting, x, y in zip(settings, seconds, means, strict=True):
            annotate_point(axes, setting, board.score, (x, y), styles[setting.family]["color"])
        # At least a decade, so that small differences in time look small.
        margin = max(1.6, (10 * seconds.min() / seconds.max()) ** 0.5)
        low, high = seconds.min() / margin, seconds.max() * margin
        order = np.flatnonzero(~is_unranked)[np.argsort(seconds[~is_unranked])]
        if len(order):
            best = study.to_loss(board.score, np.minimum.accumulate(study.to_loss(board.score, means[order])))
            axes.step(
                [*seconds[order], high], [*best, best[-1]], where="post", color=MUTED_COLOR, lw=0.6, zorder=1
            )
        axes.margins(y=0.08)
        axes.set(
            xscale="log", xlim=(low, high), ylabel=strip_control_characters(board.format_title(board.score))
        )
        set_log_ticks(axes.xaxis, low, high)
    caption = (
        "The mean score of each setting against the method's own mean time, with shared stages counted in "
        "full. The line is the best that a ranked setting reached within that time."
    )
    if any(board.score == "geodesic_stress" for board in scored):
        caption += " geodesic_stress also counts the scaling of the axes; see affine_geodesic_stress."
    return CaptionedFigure(figure, "time", "", caption)
