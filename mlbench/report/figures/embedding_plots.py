"""Plots of one sample's embeddings: the gallery, local rank, overlaps and tears, distortion and distances."""

from dataclasses import replace

import numpy as np

from mlbench.diagnosis import diagnose
from mlbench.geometry.distances.dispatch import get_tangent_points
from mlbench.geometry.local.local_pca import fit_patch_pca
from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.rep.thresholds import OVERLAP_THRESHOLD, TEAR_THRESHOLD
from mlbench.report.figures.colors import select_color_variables
from mlbench.report.figures.diagnosis import describe_injectivity, draw_overlaps_and_tears
from mlbench.report.figures.panel_grid import (
    BACKGROUND,
    RANK_COLORMAP,
    Heading,
    PanelBox,
    PanelGrid,
    apply_colormap,
)
from mlbench.report.figures.projection import (
    build_camera_matrix,
    describe_projection,
    project_to_view,
    reduce_to_3d,
)
from mlbench.report.figures.sample_data import Panel, SampleEmbeddings
from mlbench.report.figures.seams import SEAM_LABEL, color_seam
from mlbench.report.figures.style import MUTED_COLOR, WARNING_COLOR, CaptionedFigure
from mlbench.report.formatting import format_score, strip_control_characters
from mlbench.validation import Array

ELLIPSE_COUNT, PAIR_COUNT = 30, 1500
_RADIUS = 0.04  # of a typical ellipse, as a fraction of its panel


def plot_gallery(sample: SampleEmbeddings) -> CaptionedFigure:
    data, rows = sample.data, sample.rows
    # Undo a rotation, and keep the noise. A nonlinear lift is shown as the methods receive it.
    points = data.plotted_points[rows] if data.rotation is None else data.points[rows] @ data.rotation.T
    views: list[Array | None] = [project_to_view(reduce_to_3d(points))]
    views += [
        project_to_view(panel.embedding.coordinates[rows]) if panel.embedding else None
        for panel in sample.panels
    ]
    note = describe_projection(points.shape[1])
    headings = [Heading("the manifold" if "n" in sample.board.config else "the data", note)]
    headings += [_build_heading(sample, panel, sample.board.score) for panel in sample.panels]
    grid, variables = PanelGrid(len(views)), select_color_variables(data, rows)
    seams = [None, *(panel.embedding.seam if panel.embedding else None for panel in sample.panels)]
    for indices in grid.iterate_blocks(headings):
        for variable in variables:
            boxes, colors = grid.add_row([views[index] for index in indices]), variable.colors
            grid.draw_key(boxes[0], variable)
            for box, index in zip(boxes, indices, strict=True):
                if (view := views[index]) is not None:
                    grid.draw_points(box, view, colors)
                elif variable is variables[0]:
                    ok = sample.panels[index - 1].status == "ok"
                    grid.draw_note(box, "its file is missing" if ok else "no embedding")
        torn_views = [None if seams[index] is None else views[index] for index in indices]
        if any(view is not None for view in torn_views):
            for box, view, index in zip(grid.add_row(torn_views), torn_views, indices, strict=True):
                if view is not None and (seam_colors := color_seam(data, seams[index])) is not None:
                    grid.draw_points(box, view, seam_colors[rows])
    caption = "Each embedding on equal axes, best first."
    caption += " Each row has its own colouring." if len(variables) > 1 else ""
    if any(seam is not None for seam in seams):
        caption += f" Below a torn embedding is its {SEAM_LABEL}."
    if (dim := sample.board.config.get("dim", 2)) >= 3:
        caption += (
            f" {'The first three' if dim > 3 else 'Three'} coordinates are shown in an oblique projection."
        )
    return _finish_figure(sample, grid, "gallery", caption)


def plot_rank_maps(sample: SampleEmbeddings) -> CaptionedFigure | None:
    tested = [(panel, embedding) for panel, embedding in sample.embedded if "rep_rank" in panel.scores]
    if not tested:
        return None
    data = sample.data
    base_map, map_name = _select_base_map(sample)
    diagnoses = [diagnose(data, embedding, sample.intrinsic_dim) for _, embedding in tested]
    rows = np.unique(np.concatenate([sample.rows, *(diagnosis.rows for diagnosis in diagnoses)]))
    view = project_to_view(reduce_to_3d(base_map[rows]))
    grid = PanelGrid(len(tested), max_columns=4)
    for indices in grid.iterate_blocks([_build_heading(sample, panel, "rep_rank") for panel, _ in tested]):
        boxes = grid.add_row([view] * len(indices))
        grid.draw_colorbar(boxes[0], "local rank", RANK_COLORMAP, ("0", "1"))
        for box, index in zip(boxes, indices, strict=True):
            tested_view = view[rows.searchsorted(diagnoses[index].rows)]
            grid.draw_points(box, tested_view, apply_colormap(RANK_COLORMAP, diagnoses[index].local_rank))
    caption = f"Where each embedding keeps all directions, drawn on {map_name}. Dark points have lost one."
    return _finish_figure(sample, grid, "rank", caption)


def plot_injectivity_maps(sample: SampleEmbeddings) -> CaptionedFigure | None:
    """Plot where the embeddings that overlap or are torn do so."""
    flagged = [
        (panel, embedding, diagnose(sample.data, embedding, sample.intrinsic_dim))
        for panel, embedding in sample.embedded
        if panel.scores.get("tear_fraction", 0) > TEAR_THRESHOLD
        or (
            panel.scores.get("overlap_fraction", 0) > OVERLAP_THRESHOLD
            and not panel.scores.get("rep_collapsed")
        )
    ]
    if not flagged:
        return None
    base_map, map_name = _select_base_map(sample)
    marked_rows = (np.union1d(result.overlap_rows, result.tear_rows) for _, _, result in flagged)
    rows = np.unique(np.concatenate([sample.rows, *marked_rows]))
    embedding_views = [project_to_view(embedding.coordinates[rows]) for _, embedding, _ in flagged]
    base_views = [project_to_view(reduce_to_3d(base_map[rows]))] * len(flagged)
    headings = [
        replace(_build_heading(sample, panel, None), note=describe_injectivity(result))
        for panel, _, result in flagged
    ]
    grid = PanelGrid(len(flagged), gutter=0.06, max_columns=4)
    for indices in grid.iterate_blocks(headings):
        for views in (embedding_views, base_views):
            for box, index in zip(grid.add_row([views[index] for index in indices]), indices, strict=True):
                draw_overlaps_and_tears(grid, box, views[index], rows, flagged[index][2])
    caption = (
        f"Overlaps (orange) and tears (blue), drawn on each embedding and, below it, on {map_name}. "
        "Overlaps are sought at up to 512 points."
    )
    return _finish_figure(sample, grid, "injectivity", caption)


def plot_distortion(sample: SampleEmbeddings) -> CaptionedFigure | None:
    """Plot Tissot's indicatrices: the images of equal small circles on the manifold."""
    points = get_tangent_points(sample.data.distances) if sample.data.clean is None else sample.data.clean
    if points is None:
        return None
    rows, dim = sample.rows, sample.intrinsic_dim or 0
    patch_size = max(8 * dim, len(points) // 200 if sample.data.clean is None else 0)
    embedded = [pair for pair in sample.embedded if pair[1].coordinates.shape[1] > 1]
    if dim < 2 or dim > points.shape[1] or len(points) < 5 * patch_size or not embedded:
        return None
    centers = rows[_sample_farthest_points(points[rows], ELLIPSE_COUNT)]
    patches = query_knn(points, patch_size, centers)[0]
    regression = np.linalg.pinv(fit_patch_pca(points[patches], dim).coordinates)
    all_rows = np.concatenate([rows, centers])
    views = [
        (1 - 2 * _RADIUS) * project_to_view(embedding.coordinates[all_rows]) for _, embedding in embedded
    ]
    grid = PanelGrid(len(embedded), gutter=0.06, max_columns=6)
    for indices in grid.iterate_blocks(
        [_build_heading(sample, panel, "local_stress") for panel, _ in embedded]
    ):
        for box, index in zip(grid.add_row([views[index] for index in indices]), indices, strict=True):
            patch_coordinates = embedded[index][1].coordinates[patches]
            outlines = compute_ellipses(
                regression @ (patch_coordinates - patch_coordinates.mean(axis=1, keepdims=True))
            )
            grid.draw_points(box, views[index], BACKGROUND)
            grid.draw_lines(
                list(box.to_inches(views[index][len(rows) :, None, :2] + _RADIUS * outlines)), width=0.5
            )
    caption = (
        "The images of equal small circles on the manifold. Equal circles mean an isometry, and a line means "
        "a lost direction. Each ellipse has the longest and the shortest stretch at its point as its axes, "
        "and is rotated into the plane of the page."
    )
    return _finish_figure(sample, grid, "distortion", caption)


def compute_ellipses(jacobians: Array) -> Array:
    """Return outlines (count x corners x 2) of count x d x m `jacobians`, with a median long axis of 1."""
    _, stretches, directions = np.linalg.svd(jacobians, full_matrices=False)
    is_rank_deficient = jacobians.shape[2] < jacobians.shape[1]
    axes = (
        stretches[:, [0, -1]]
        * [1, not is_rank_deficient]
        / (np.median(stretches[:, 0]) or stretches.max() or 1)
    )
    # Shrink outliers, keeping their shape, so that they do not hide the other ellipses.
    axes /= np.maximum(1, axes[:, :1] / 2.5)
    major_directions = directions[:, 0] @ build_camera_matrix(jacobians.shape[2])
    rotation = np.exp(1j * np.arctan2(major_directions[:, 1], major_directions[:, 0]))[:, None]
    angles = np.linspace(0, 2 * np.pi, 33)
    outlines = rotation * (axes[:, :1] * np.cos(angles) + 1j * axes[:, 1:] * np.sin(angles))
    return np.stack([outlines.real, outlines.imag], axis=2)


def plot_distances(sample: SampleEmbeddings) -> CaptionedFigure | None:
    embedded = sample.embedded
    if sample.data.manifold is None or not embedded:
        return None
    first, second = np.random.default_rng(0).integers(sample.data.n, size=(2, PAIR_COUNT))
    true = sample.data.geodesic(first, second)
    scaled = []
    for _, embedding in embedded:
        lengths = np.linalg.norm(embedding.coordinates[first] - embedding.coordinates[second], axis=1)
        scaled.append(lengths * (lengths @ true) / (lengths @ lengths or 1))
    axis_limit = max(true.max(), min(np.max(scaled), 1.5 * true.max()))
    grid, square = PanelGrid(len(embedded), gutter=0.2, max_columns=6), np.array([[-0.5, -0.5], [0.5, 0.5]])
    for indices in grid.iterate_blocks(
        [_build_heading(sample, panel, "geodesic_stress") for panel, _ in embedded]
    ):
        for column, (box, index) in enumerate(
            zip(grid.add_row([square] * len(indices)), indices, strict=True)
        ):
            inner = PanelBox(box.center + np.array([0.03, 0.06]), box.side - 0.14)
            pairs = np.column_stack([true, scaled[index].clip(max=axis_limit)]) / axis_limit - 0.5
            grid.draw_points(inner, pairs, "#0072b270", size=1.6)
            grid.draw_lines([inner.to_inches(square)], WARNING_COLOR)
            _draw_axes(grid, inner, axis_limit, has_y_label=column == 0)
    caption = (
        f"Distance in the embedding, at its best scale, against true geodesic distance, for {PAIR_COUNT:,} "
        "random pairs. Both axes have the same range, and an isometry lies on the line."
    )
    return _finish_figure(sample, grid, "distances", caption)


def _select_base_map(sample: SampleEmbeddings) -> tuple[Array, str]:
    """Return the simplest coordinates to plot the data in, and their description."""
    data = sample.data
    if data.chart is not None:
        return data.chart, "the unrolled manifold"
    if data.manifold is None or data.coordinates is None or data.coordinates.shape[1] != 2:
        return sample.geometry, "the data"
    sides = data.manifold.side_lengths
    x_axis, y_axis = np.argsort(-sides, kind="stable")
    names = [strip_control_characters(data.manifold.coordinate_names[axis]) for axis in (x_axis, y_axis)]
    stretched = data.coordinates / np.ptp(data.manifold.box, axis=1) * sides
    return stretched[:, [x_axis, y_axis]], f"the manifold's coordinates, {names[0]} across and {names[1]} up"


def _draw_axes(grid: PanelGrid, box: PanelBox, axis_limit: float, has_y_label: bool) -> None:
    corners = box.to_inches(np.array([[-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]]))
    grid.draw_lines([corners], MUTED_COLOR)
    (left, bottom), right = corners[1], corners[2, 0]
    for x, text, align in (
        (left, "0", "left"),
        (box.center[0], "true", "center"),
        (right, f"{axis_limit:.3g}", "right"),
    ):
        grid.axes.text(x, bottom - 0.04, text, ha=align, va="top", size=6.3)
    if has_y_label:
        grid.axes.text(left - 0.05, box.center[1], "embedded", rotation=90, ha="right", va="center", size=6.3)


def _sample_farthest_points(points: Array, count: int) -> Array:
    """Return the indices of up to `count` rows of `points`, by farthest-point sampling."""
    chosen, squared_distances = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        squared_distances = np.minimum(squared_distances, np.square(points - points[chosen[-1]]).sum(axis=1))
        chosen.append(int(squared_distances.argmax()))
    return np.unique(chosen)


def _build_heading(sample: SampleEmbeddings, panel: Panel, score: str | None) -> Heading:
    note = ""
    if score in panel.scores:
        title = sample.board.format_title(score).removeprefix("geodesic_")
        note = f"{title} {format_score(panel.scores[score])}"
    if panel.setting.control:
        return Heading(f"{panel.setting.label} (control)", note)
    return Heading(
        panel.setting.label, note, ", ".join(panel.qualifier_labels) if panel.status == "ok" else panel.status
    )


def _finish_figure(sample: SampleEmbeddings, grid: PanelGrid, kind: str, caption: str) -> CaptionedFigure:
    return CaptionedFigure(grid.finish(), kind, sample.board.label, f"{caption} {sample.provenance}")
