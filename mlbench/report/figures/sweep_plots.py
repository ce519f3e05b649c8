"""Each score against each key that was swept. A line joins settings that differ in that key alone."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mlbench.report.analysis.model import (
    COLLAPSED,
    ESTIMATED,
    DatasetLeaderboard,
    Setting,
    StudySummary,
    select_round_robin,
)
from mlbench.report.analysis.statistics import compute_half_width
from mlbench.report.figures.annotations import annotate_point, build_qualifier_legend, separate_annotations
from mlbench.report.figures.sample_data import build_manifold
from mlbench.report.figures.style import (
    DASHED,
    HOLLOW,
    MUTED_COLOR,
    CaptionedFigure,
    create_chart_grid,
    get_series_style,
    set_log_ticks,
)
from mlbench.report.formatting import (
    Config,
    format_value,
    is_data_key,
    is_parameter,
    strip_control_characters,
)

MAX_LINES = 10
_MAX_MARKERS, _MAX_NAMES = 40, 8
_PROBES, _BISECTIONS = 24, 20


@dataclass
class Sweep:
    """The settings along one swept key, on one data configuration."""

    key: str
    label: str  # of the data
    board: DatasetLeaderboard  # one of those that it runs through
    lines: dict[str, dict[Any, Setting]]  # by method, then by value


def find_sweeps(study: StudySummary) -> list[Sweep]:
    """Return the sweeps of `study` interleaved by key, so that truncation keeps some of each key."""
    by_key = [list(_iterate_key_sweeps(study, key)) for key in study.labeler.varying if is_parameter(key)]
    return [sweep for group in itertools.zip_longest(*by_key) for sweep in group if sweep]


def plot_sweep(study: StudySummary, sweep: Sweep) -> Iterator[CaptionedFigure]:
    """Yield a figure of the main scores of `sweep`, and one of the other scores that vary."""
    settings = [setting for line in sweep.lines.values() for setting in line.values()]
    present = [name for name in study.scores if any(name in setting.estimates for setting in settings)]
    main = [name for name in (*sweep.board.main_scores, COLLAPSED) if name in present]
    rest = [
        name
        for name in present
        if name not in (*main, ESTIMATED)
        and len({setting.estimates[name].mean for setting in settings if name in setting.estimates}) > 1
    ]
    values = list(dict.fromkeys(value for line in sweep.lines.values() for value in line))
    numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    values.sort(key=lambda value: (isinstance(value, str), value))
    config = study.trials[sweep.board.settings[0].rows[0]].config
    onsets = find_theoretical_onsets(config, sweep.key, values[0], values[-1]) if numeric else []
    positions = {value: value if numeric else index for index, value in enumerate(values)}
    names = {next(iter(line.values())): name for name, line in sweep.lines.items()}
    plotted = select_round_robin(list(names), MAX_LINES)
    lines = {names[setting]: sweep.lines[names[setting]] for setting in plotted}
    styles = assign_styles(study, plotted)
    legend = [(Line2D([], [], **style), name) for name, style in zip(lines, styles, strict=True)]
    legend += build_qualifier_legend(settings)
    if onsets:
        legend.append((Line2D([], [], **DASHED), "REP onset in theory"))

    caption = "Means with 95% intervals over seeds. Each line joins settings that differ in nothing else."
    if onsets:
        caption += (
            f" Theory puts the onset of collapse, for the leading Laplacian eigenvectors, at "
            f"{' and '.join(f'{onset:.3g}' for onset in onsets)}."
        )
    if len(lines) < len(sweep.lines):
        caption += f" Shown: {len(lines)} of {len(sweep.lines):,} settings."
    for kind, scores in (("sweep", main), ("sweep more", rest)):
        if not scores:
            continue
        titles = [sweep.board.format_title(name) + _get_direction_arrow(study, name) for name in scores]
        figure, panels = create_chart_grid(
            titles, 2 if len(scores) in (2, 4) else 3, strip_control_characters(sweep.key), "", legend
        )
        for axes, score in zip(panels, scores, strict=True):
            for line, style in zip(lines.values(), styles, strict=True):
                _draw_line(
                    axes, study, score, {positions[value]: setting for value, setting in line.items()}, style
                )
            for onset in onsets:
                axes.axvline(onset, zorder=1, **DASHED)
            _label_values(axes, values, numeric)
            separate_annotations(axes)
        yield CaptionedFigure(
            figure, kind, f"{strip_control_characters(sweep.key)} on {sweep.label}", caption
        )


def find_theoretical_onsets(config: Config, key: str, low: float, high: float) -> list[float]:
    """Find the values of `key` in [low, high] at which `dim` eigenvectors start or stop collapsing."""

    def is_collapsed(value: float) -> bool | None:
        manifold = build_manifold({**config, key: value})
        required_count = manifold.eigenvectors_needed() if manifold else None
        return None if required_count is None else config["dim"] < required_count

    if not key.startswith("manifold."):
        return []
    probes = (np.geomspace if low > 0 else np.linspace)(low, high, _PROBES).tolist()
    states = itertools.pairwise(zip(probes, map(is_collapsed, probes), strict=True))
    return [
        _bisect_transition(is_collapsed, a, b)
        for (a, before), (b, after) in states
        if {before, after} == {True, False}
    ]


def _bisect_transition(state: Callable[[float], bool | None], low: float, high: float) -> float:
    before = state(low)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if state(middle) == before else (low, middle)
    return (low + high) / 2


def _iterate_key_sweeps(study: StudySummary, key: str) -> Iterator[Sweep]:
    lines: dict[Any, dict[Any, tuple[DatasetLeaderboard, Setting]]] = defaultdict(dict)
    for board in study.boards:
        for setting in board.settings:
            if key in setting.config:
                others = tuple(pair for pair in setting.config.items() if pair[0] != key)
                versions = (setting.code_version, board.content_hash, *setting.metric_versions.items())
                lines[others, versions][setting.config[key]] = board, setting
    sweeps: dict[Any, Sweep] = {}
    for (others, _), line in sorted(
        lines.items(), key=lambda item: study.labeler.format_method(dict(item[0][0]))
    ):
        if len(line) < 2 or not any(setting.ok_count for _, setting in line.values()):
            continue
        board, setting = max(line.values(), key=lambda entry: entry[1].ok_count)
        data = tuple(pair for pair in others if is_data_key(pair[0]))
        sweep = sweeps.setdefault(
            (data, board.content_hash), Sweep(key, study.labeler.format_data_set(dict(data)), board, {})
        )
        name = study.labeler.format_method(dict(others)) + (" (control)" if setting.control else "")
        if name in sweep.lines:
            name += f" [version {len(sweep.lines) + 1}, code {setting.code_version[:6]}]"
        sweep.lines[name] = {value: entry for value, (_, entry) in line.items()}
    yield from sweeps.values()


def assign_styles(study: StudySummary, settings: list[Setting]) -> list[dict[str, Any]]:
    """Return a style per setting: fixed per method across figures, unless two settings share a method."""
    indices = [study.families.index(setting.family) for setting in settings]
    if len(set(indices)) < len(indices):
        indices = list(range(len(indices)))
    return [
        get_series_style(index)
        | {"markersize": 3.5}
        | ({"color": MUTED_COLOR, "linestyle": ":"} if setting.control else {})
        for index, setting in zip(indices, settings, strict=True)
    ]


def _draw_line(
    axes: Axes, study: StudySummary, score: str, line: dict[float, Setting], style: dict[str, Any]
) -> None:
    x = np.array(sorted(line))
    settings = [line[value] for value in x]
    estimates = [setting.estimates.get(score, (math.nan, math.nan, 0)) for setting in settings]
    means = np.array([mean for mean, _, _ in estimates])
    half_widths = np.array([compute_half_width(std, trials) for _, std, trials in estimates])
    low, high = (
        (means + sign * half_widths).clip(study.scores[score].low, study.scores[score].high)
        for sign in (-1, 1)
    )
    axes.fill_between(x, low, high, color=style["color"], alpha=0.14, linewidth=0)
    axes.plot(x, means, **style)[0].set_marker("")
    marked = np.arange(len(x)) % -(-len(x) // _MAX_MARKERS) == 0
    is_hollow = np.array([setting.is_disqualified for setting in settings])
    for mask, fill in ((marked & ~is_hollow, {}), (marked & is_hollow, HOLLOW)):
        if mask.any():
            axes.plot(x[mask], means[mask], **style, **fill)[0].set_linestyle("")
    for index in np.flatnonzero(marked):
        if score in settings[index].estimates:
            annotate_point(axes, settings[index], score, (x[index], means[index]), style["color"])


def _label_values(axes: Axes, values: Sequence[Any], numeric: bool) -> None:
    if not numeric:
        ticks = range(0, len(values), -(-len(values) // _MAX_NAMES))
        names = [format_value(values[index])[:12] for index in ticks]
        axes.set_xticks(ticks, names)
        if len(names) * max(map(len, names)) > 30:
            axes.tick_params("x", labelrotation=20, labelsize=5.5, pad=0)
        axes.margins(x=0.15)
    elif 0 < 6 * values[0] <= values[-1] and np.median(values) < 0.4 * values[-1]:
        axes.set_xscale("log")
        set_log_ticks(axes.xaxis, values[0], values[-1])
    elif len(values) <= 4:
        axes.set_xticks(values, [f"{value:g}" for value in values])


def _get_direction_arrow(study: StudySummary, score: str) -> str:
    return {"lower": " ↓", "higher": " ↑", None: ""}[study.scores[score].better]
