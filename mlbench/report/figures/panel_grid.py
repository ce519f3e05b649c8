"""A grid of small scatter plots, all with equal aspect ratio.

The panels share one matplotlib axes, in inches from the top left: an axes per panel would cost more
than its points do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, to_rgba
from matplotlib.figure import Figure

from mlbench.report.figures.colors import ColorVariable
from mlbench.report.figures.style import DPI, MUTED_COLOR, TEXT_COLOR, WARNING_COLOR, WIDTH, wrap_text
from mlbench.validation import Array

COORDINATE_COLORMAP, RANK_COLORMAP, BACKGROUND = "viridis", "cividis", "#dce1e6"
GUTTER = 0.42  # on the left, for what the rows show
_GAP, _LINE, _MIN_ROW_HEIGHT = 0.14, 0.118, 0.62


@dataclass(frozen=True)
class Heading:
    title: str
    note: str = ""
    warning: str = ""


@dataclass(frozen=True)
class PanelBox:
    """The position and size of one panel, in inches."""

    center: Array
    side: float

    def to_inches(self, view: Array) -> Array:
        """Map `view` from the unit square centered on the origin to figure coordinates."""
        return self.center + self.side * view[..., :2]


class PanelGrid:
    def __init__(self, panel_count: int, gutter: float = GUTTER, max_columns: int = 7) -> None:
        self._columns = -(-panel_count // -(-panel_count // max_columns))
        self._gutter = gutter
        self._cell = min((WIDTH - gutter) / self._columns, 2.0)
        self._top = -0.05
        self._figure = Figure(dpi=DPI)
        self.axes = self._figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
        self._dots: list[tuple[Array, Array, Array]] = []

    def iterate_blocks(self, headings: Sequence[Heading]) -> Iterator[range]:
        """Draw `headings` one line at a time, and yield the indices of the panels under each line."""
        for start in range(0, len(headings), self._columns):
            indices = range(start, min(start + self._columns, len(headings)))
            bottoms = [self._draw_heading(column, headings[index]) for column, index in enumerate(indices)]
            self._top = min(bottoms) - 0.04
            yield indices
            self._top -= 0.1

    def add_row(self, views: Sequence[Array | None]) -> list[PanelBox]:
        """Allocate a row of panels with the height of the tallest of `views`."""
        side = self._cell - _GAP
        max_height = max((np.ptp(view[:, 1]) for view in views if view is not None), default=0)
        height = max(side * max_height, _MIN_ROW_HEIGHT)
        middle, self._top = self._top - height / 2, self._top - height - 0.1
        return [
            PanelBox(np.array([self._compute_center_x(column), middle]), side) for column in range(len(views))
        ]

    def draw_colorbar(
        self, box: PanelBox, name: str, colormap: str | Colormap, ends: tuple[str, str] = ("", "")
    ) -> None:
        """Draw the colorbar of the row of `box` in the gutter."""
        middle, half = box.center[1], 0.22
        extent = (0.28, 0.33, middle - half, middle + half)
        self.axes.imshow(np.linspace(1, 0, 64)[:, None], cmap=colormap, extent=extent, aspect="auto")
        label = "\n".join(wrap_text(name, 0.75, 2))
        self.axes.text(0.245, middle, label, rotation=90, ha="right", va="center", size=6.5, linespacing=1)
        for text, sign, align in zip(ends, (-1, 1), ("top", "bottom"), strict=True):
            self.axes.text(0.305, middle + sign * (half + 0.02), text, ha="center", va=align, size=6)

    def draw_key(self, box: PanelBox, variable: ColorVariable) -> None:
        """Draw the colorbar of `variable` beside the row of `box`, or its legend below the last row."""
        if not variable.class_names:
            # A limit such as 0.000553 on a range of 2 would overflow the gutter.
            negligible = 0.005 * max(map(abs, variable.limits))
            low, high = (f"{0 if abs(limit) < negligible else limit:.3g}" for limit in variable.limits)
            self.draw_colorbar(box, variable.name, variable.colormap, (low, high))
            return
        names = [" ".join(wrap_text(name, 1.6, 1)) for name in (f"{variable.name}:", *variable.class_names)]
        x, right = self._gutter, self._gutter + self._columns * self._cell
        for name, color in zip(names, (to_rgba("none"), *variable.palette), strict=True):
            width = 0.2 + len(name) / 17
            if x + width > right:
                x, self._top = self._gutter, self._top - _LINE
            y = self._top - 0.03
            self._dots.append((np.array([[x, y]]), np.array([color]), np.array([18])))
            self.axes.text(x + 0.06, y, name, va="center", size=6.5)
            x += width
        self._top -= 2 * _LINE

    def draw_points(self, box: PanelBox, view: Array, colors: Array | str, size: float | None = None) -> None:
        """Draw `view`, far points first. `colors` is one color, or an RGBA row per point."""
        order = np.argsort(view[:, 2], kind="stable") if view.shape[1] > 2 else np.arange(len(view))
        rgba = np.tile(to_rgba(colors), (len(view), 1)) if isinstance(colors, str) else colors
        area = size or np.clip(3600 * box.side**2 / max(len(view), 1), 1, 7)
        self._dots.append((box.to_inches(view[order]), rgba[order], np.full(len(view), area)))

    def draw_lines(self, paths: Sequence[Array], color: str = TEXT_COLOR, width: float = 0.6) -> None:
        self.axes.add_collection(
            LineCollection(paths, colors=color, linewidths=width, zorder=3), autolim=False
        )

    def draw_note(self, box: PanelBox, text: str) -> None:
        lines = "\n".join(wrap_text(text, box.side, 4))
        self.axes.text(
            box.center[0], box.center[1], lines, ha="center", va="center", color=MUTED_COLOR, size=6.5
        )

    def finish(self) -> Figure:
        if self._dots:
            positions, colors, areas = map(np.concatenate, zip(*self._dots, strict=True))
            # At this size an octagon is a circle, and it is drawn in half the time.
            x, y = positions.T
            self.axes.scatter(x, y, areas, colors, marker="8", linewidths=0, rasterized=True)
        width, height = self._gutter + self._columns * self._cell, -self._top - 0.1
        self._figure.set_size_inches(width, height)
        self.axes.set(xlim=(0, width), ylim=(-height, 0))
        return self._figure

    def _compute_center_x(self, column: int) -> float:
        return self._gutter + (column + 0.5) * self._cell

    def _draw_heading(self, column: int, heading: Heading) -> float:
        top = self._top
        for text, color, size in (
            (heading.title, TEXT_COLOR, 7),
            (heading.note, MUTED_COLOR, 6.3),
            (heading.warning, WARNING_COLOR, 6.3),
        ):
            if lines := wrap_text(text, self._cell * 7 / size - 0.06):
                self.axes.text(
                    self._compute_center_x(column),
                    top,
                    "\n".join(lines),
                    ha="center",
                    va="top",
                    color=color,
                    size=size,
                )
                top -= _LINE * len(lines)
        return top


def apply_colormap(colormap: str, color_values: Array) -> Array:
    return colormaps[colormap](color_values)
