"""The figure of `mlbench.plot`: one embedding, as a scatter plot or a pairs plot for each color variable."""

import io
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from mlbench.report.figures.colors import ColorVariable
from mlbench.report.figures.seams import SEAM_LABEL
from mlbench.report.figures.style import DPI, WIDTH, use_report_style, wrap_text
from mlbench.validation import Array

MAX_COORDINATES = 8
_PANEL_SIDE = 3.5  # inches
_LEGEND_WIDTH = 1.3


class _NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot has not activated a backend."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=DPI / 2)
        return buffer.getvalue()


def plot_embedding(
    coordinates: Array, variables: Sequence[ColorVariable], seam_colors: Array | None = None
) -> Figure:
    """Plot `coordinates` (n x dim) once for each of `variables`, and once for `seam_colors` (n x 4)."""
    dim, count = coordinates.shape[1], len(variables) + (seam_colors is not None)
    # Rows sorted by class would otherwise hide the first classes under the last.
    order = np.random.default_rng(0).permutation(len(coordinates))
    with use_report_style():
        if dim > 3:
            shape, size = (count, 1), (WIDTH, count * (WIDTH - 0.6))
        else:
            shape, size = (1, count), (count * (_PANEL_SIDE + _LEGEND_WIDTH), _PANEL_SIDE)
        figure = _NotebookFigure(size, dpi=DPI, layout="constrained")
        subfigures = figure.subfigures(*shape, squeeze=False).ravel()
        for subfigure, variable in zip(subfigures, variables, strict=False):
            panels = _draw_panels(
                subfigure, coordinates[order, :MAX_COORDINATES], variable.colors[order], order
            )
            _draw_key(subfigure, panels, variable)
        if seam_colors is not None:
            _draw_panels(subfigures[-1], coordinates[order, :MAX_COORDINATES], seam_colors[order], order)
            subfigures[-1].suptitle(SEAM_LABEL, size="medium")
        if dim > MAX_COORDINATES:
            figure.suptitle(f"The first {MAX_COORDINATES} of {dim} coordinates")
    return figure


def _draw_panels(subfigure: SubFigure, coordinates: Array, colors: Array, rows: Array) -> list[Axes]:
    n, dim = coordinates.shape
    area = np.clip(12_000 / n, 0.5, 16) / (1 if dim <= 3 else dim - 2)
    style: dict[str, Any] = {"s": area, "c": colors, "linewidths": 0, "rasterized": True}
    if dim == 1:
        axes = subfigure.add_subplot(xlabel="y1", ylabel="row")
        axes.scatter(coordinates[:, 0], rows, **style)
        return [axes]
    if dim == 2:
        axes = subfigure.add_subplot(xlabel="y1", ylabel="y2")
        axes.scatter(*coordinates.T, **style)
        axes.set_aspect("equal", adjustable="datalim")
        return [axes]
    # One scale for all axes, so that a short axis looks short.
    centers = (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2
    limits = centers[:, None] + np.array([-0.53, 0.53]) * (np.ptp(coordinates, axis=0).max() or 1)
    if dim == 3:
        axes = subfigure.add_subplot(projection="3d", xlabel="y1", ylabel="y2", zlabel="y3")
        axes.scatter(*coordinates.T, **style, depthshade=False)
        axes.set(xlim=limits[0], ylim=limits[1], zlim=limits[2], box_aspect=(1, 1, 1))
        axes.locator_params(nbins=5)
        return [axes]
    grid, panels = subfigure.add_gridspec(dim - 1, dim - 1), []
    for x, y in combinations(range(dim), 2):
        axes = subfigure.add_subplot(grid[y - 1, x], xlabel=f"y{x + 1}", ylabel=f"y{y + 1}")
        axes.scatter(coordinates[:, x], coordinates[:, y], **style)
        axes.set(xlim=limits[x], ylim=limits[y], aspect="equal")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(3))
        axes.label_outer()
        panels.append(axes)
    return panels


def _draw_key(subfigure: SubFigure, panels: list[Axes], variable: ColorVariable) -> None:
    """Draw the legend or the colorbar of `variable` to the right of `panels`."""
    if variable.class_names:
        names = ["\n".join(wrap_text(name, _LEGEND_WIDTH, 2)) for name in variable.class_names]
        # The top right of a pairs plot is empty.
        location: Any = "upper right" if len(panels) > 1 else "outside right center"
        subfigure.legend(variable.build_legend_handles(), names, title=variable.name, loc=location)
    else:
        subfigure.colorbar(
            ScalarMappable(Normalize(*variable.limits), variable.colormap),
            ax=panels,
            label=variable.name,
            shrink=0.7 if len(panels) == 1 else 0.4,
            pad=0.12 if panels[0].name == "3d" else 0.04,
        )
