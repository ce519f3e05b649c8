"""The figure of `mlbench diagnose --plot`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mlbench.core.dataset import Dataset
from mlbench.diagnosis import Diagnosis
from mlbench.report.figures.panel_grid import (
    BACKGROUND,
    COORDINATE_COLORMAP,
    RANK_COLORMAP,
    Heading,
    PanelBox,
    PanelGrid,
    apply_colormap,
)
from mlbench.report.figures.projection import (
    describe_projection,
    project_to_view,
    reduce_to_3d,
    scale_to_unit_range,
    select_plotted_rows,
)
from mlbench.report.figures.style import use_report_style
from mlbench.validation import Array, validate_matrix

MAX_COORDINATES = 8
_OVERLAP_COLOR, _TEAR_COLOR = "#e69f00", "#0072b2"


def plot_diagnosis(points: Any, coordinates: Any, diagnosis: Diagnosis) -> Figure:
    """Plot the embedding and the data colored by local rank, their overlaps and tears, and each coordinate.

    `points` is an n x D array or a `Dataset`, and `coordinates` is n x m. A coordinate that repeats
    another has the same level lines.
    """
    points = points.plotted_points if isinstance(points, Dataset) else validate_matrix(points, "The data")
    coordinates = validate_matrix(coordinates, "The embedding", len(points))[:, :MAX_COORDINATES]
    rows = np.unique(np.concatenate([select_plotted_rows(len(points)), diagnosis.rows, diagnosis.tear_rows]))
    tested = rows.searchsorted(diagnosis.rows)
    data, embedding = project_to_view(reduce_to_3d(points[rows])), project_to_view(coordinates[rows])
    rank = "too few points to test" if diagnosis.rank is None else f"rank score {diagnosis.rank:.2f}"
    headings = [
        Heading("the embedding", rank, ("collapsed" if diagnosis.collapsed else "")),
        Heading("the data", describe_projection(points.shape[1])),
    ]
    with use_report_style():
        grid = PanelGrid(max(2, coordinates.shape[1]))
        for _ in grid.iterate_blocks(headings):
            boxes = grid.add_row([embedding, data])
            for box, view in zip(boxes, (embedding, data), strict=True):
                grid.draw_points(box, view, BACKGROUND)
                if len(tested):
                    grid.draw_points(
                        box, view[tested], apply_colormap(RANK_COLORMAP, diagnosis.local_rank), 4
                    )
            if len(tested):
                grid.draw_colorbar(boxes[0], "local rank", RANK_COLORMAP, ("0", "1"))
        if diagnosis.overlapping or diagnosis.torn:
            flags = {"overlapping": diagnosis.overlapping, "torn": diagnosis.torn}
            warning = ", ".join(name for name, is_set in flags.items() if is_set)
            headings = [
                Heading("overlaps and tears", describe_injectivity(diagnosis), warning),
                Heading("the same, on the data", "overlaps are orange, and tears blue"),
            ]
            for _ in grid.iterate_blocks(headings):
                for box, view in zip(grid.add_row([embedding, data]), (embedding, data), strict=True):
                    draw_overlaps_and_tears(grid, box, view, rows, diagnosis)
        for indices in grid.iterate_blocks(
            [_build_heading(diagnosis, axis + 1) for axis in range(coordinates.shape[1])]
        ):
            boxes = grid.add_row([data] * len(indices))
            grid.draw_colorbar(boxes[0], "its value", COORDINATE_COLORMAP)
            for box, axis in zip(boxes, indices, strict=True):
                grid.draw_points(
                    box,
                    data,
                    apply_colormap(COORDINATE_COLORMAP, scale_to_unit_range(coordinates[rows, axis])),
                )
        return grid.finish()


def describe_injectivity(diagnosis: Diagnosis) -> str:
    return f"overlap {diagnosis.overlap_fraction:.2f}, tears {diagnosis.tear_fraction:.3f}"


def draw_overlaps_and_tears(
    grid: PanelGrid, box: PanelBox, view: Array, rows: Array, diagnosis: Diagnosis
) -> None:
    """Draw `view`, which has one point for each of `rows`, with the overlaps and tears highlighted."""
    grid.draw_points(box, view, BACKGROUND)
    for marked_rows, color in ((diagnosis.overlap_rows, _OVERLAP_COLOR), (diagnosis.tear_rows, _TEAR_COLOR)):
        grid.draw_points(box, view[np.isin(rows, marked_rows)], color, 4)


def _build_heading(diagnosis: Diagnosis, k: int) -> Heading:
    note = f"residual {diagnosis.residuals[k - 1]:.2f}" if k > 1 else ""
    warning = "constant" if k in diagnosis.constant else "noise" if k in diagnosis.random else ""
    if k in diagnosis.localized:
        warning = "localised"
    if k in diagnosis.repeats:
        warning = f"repeats {', '.join(map(str, diagnosis.repeats[k]))}"
    return Heading(f"coordinate {k}, on the data", note, warning)
