"""Qualifiers in figures: marks beside points, their legend entries, and sentences for captions."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
lazy from scipy.optimize import isotonic_regression

from mlbench.report.analysis.model import Setting
from mlbench.report.analysis.qualifiers import (
    COLLAPSE,
    CONTROL,
    QUALIFIERS,
    Qualifier,
    merge_counts,
    select_reported,
)
from mlbench.report.figures.style import build_hollow_legend_entry
from mlbench.report.formatting import format_names

_OFFSET = 3.0  # of a label from its marker, in points
_LINE_HEIGHT = 6.0  # in points
_LABEL_MARGIN = 0.12  # as a fraction of the x axis
# Without it, a label is unreadable over a line of its own color.
_BACKGROUND = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.1}


def annotate_point(
    axes: Axes, setting: Setting, score: str, position: tuple[float, float], color: str
) -> None:
    """Write the symbols of `setting` beside its point, and the fraction of trials with `score` if below 1."""
    trial_count = setting.estimates[score].trials
    parts = [f"{trial_count}/{setting.trial_count}"] if trial_count < setting.trial_count else []
    parts += [qualifier.symbol for qualifier in _select_annotated(setting)]
    if parts:
        style: dict[str, Any] = {"size": 5.5, "color": color, "bbox": _BACKGROUND}
        axes.annotate(",".join(parts), position, (_OFFSET, _OFFSET), textcoords="offset points", **style)


def separate_annotations(axes: Axes) -> None:
    """Move the labels at each x apart, in the order of their points. Call it once the y limits are final."""
    columns: dict[float, list[Any]] = defaultdict(list)
    for label in axes.findobj(Annotation):
        columns[label.xy[0]].append(label)
    if columns:
        axes.set_xmargin(max(axes.get_xmargin(), _LABEL_MARGIN))
    axes.autoscale_view()
    points_per_pixel = 72 / axes.figure.dpi
    for labels in columns.values():
        labels.sort(key=lambda label: label.xy[1])
        heights = axes.transData.transform([label.xy for label in labels])[:, 1] * points_per_pixel
        # Without the line spacing, the nearest heights that do not overlap are an isotonic fit.
        spacing = _LINE_HEIGHT * np.arange(len(labels))
        bases = isotonic_regression(heights - spacing).x
        bottom, top = axes.bbox.intervaly * points_per_pixel
        shifts = np.clip(bases, bottom, top - spacing[-1] - _OFFSET) + spacing - heights
        for label, shift in zip(labels, shifts, strict=True):
            label.xyann = (_OFFSET, _OFFSET + shift)


def build_qualifier_legend(settings: Sequence[Setting]) -> list[tuple[Line2D, str]]:
    """Return the legend entries for hollow markers, and for the symbols that `annotate_point` writes."""
    used = {qualifier for setting in settings for qualifier in _select_annotated(setting)}
    legend = [build_hollow_legend_entry()] if any(setting.is_disqualified for setting in settings) else []
    return legend + [
        (Line2D([], [], linestyle=""), f"{qualifier.symbol}: {qualifier.label}")
        for qualifier in QUALIFIERS
        if qualifier in used
    ]


def describe_qualifiers(settings: Sequence[Setting]) -> list[str]:
    """Return a sentence for each qualifier of `settings`, with the settings that it applies to."""
    counts = merge_counts(setting.qualifier_counts for setting in settings)
    sentences = []
    for qualifier in QUALIFIERS:
        labels = [
            setting.label for setting in settings if qualifier in select_reported(setting.qualifier_counts)
        ]
        if labels:
            has_total = qualifier.aggregation in ("sum", "max")
            total = f" ({qualifier.format_count(counts[qualifier], 0)})" if has_total else ""
            sentences.append(
                f"{format_names(labels)}{total}: {qualifier.footnote[0].lower()}{qualifier.footnote[1:]}"
            )
    return sentences


def _select_annotated(setting: Setting) -> list[Qualifier]:
    # A hollow marker with no symbol is a collapse, and the legend names the controls.
    return [
        qualifier
        for qualifier in select_reported(setting.qualifier_counts)
        if qualifier not in (COLLAPSE, CONTROL)
    ]
