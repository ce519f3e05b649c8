"""The variables that color points: classes, angles and plain numbers."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, to_rgba, to_rgba_array
from matplotlib.lines import Line2D

from mlbench.core.classes import MISSING, encode_classes
from mlbench.core.dataset import Dataset
from mlbench.report.figures.projection import reduce_to_3d, scale_to_unit_range
from mlbench.report.formatting import strip_control_characters
from mlbench.validation import Array

MAX_COLOR_VARIABLES = 3
MAX_CLASSES = 20
_LEVEL_COUNT = 80  # so that the palettes of all variables fit in one 8-bit thumbnail
_LEVELS = (np.arange(_LEVEL_COUNT) + 0.5) / _LEVEL_COUNT
_SEQUENTIAL_PALETTE = colormaps["viridis"](_LEVELS)
# Darkened, because the ends of twilight are invisible on a white page.
_CYCLIC_PALETTE = colormaps["twilight"](_LEVELS) * [0.88, 0.88, 0.88, 1]
_CLASS_PALETTE = to_rgba_array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
_OTHER_COLOR, _MISSING_COLOR = to_rgba("#30343a"), to_rgba("#e2e5e9")


@dataclass(frozen=True)
class ColorVariable:
    """A color for each drawn row, with the content of its legend or colorbar."""

    name: str
    palette: Array  # RGBA rows
    indices: Array  # into `palette`, for each drawn row
    class_names: tuple[str, ...] = ()  # of each row of `palette`; empty if the variable has a colorbar
    limits: tuple[float, float] = (0, 1)  # the values at the ends of the colorbar

    @property
    def colors(self) -> Array:
        return self.palette[self.indices]

    @property
    def colormap(self) -> ListedColormap:
        return ListedColormap(self.palette[:_LEVEL_COUNT])

    def build_legend_handles(self) -> list[Line2D]:
        return [Line2D([], [], linestyle="", marker="o", color=tuple(color)) for color in self.palette]


def color_by_value(name: str, values: Array, period: float | None = None) -> ColorVariable:
    """Color `values` on a sequential scale, or on a cyclic one of `period`. A non-finite value is grey."""
    is_finite = np.isfinite(values)
    finite = values[is_finite].astype(float)
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    if period:
        low = -period / 2 if low < 0 else 0.0
        high, fractions = low + period, (finite - low) / period % 1
    else:
        fractions = scale_to_unit_range(finite) if len(finite) else finite
    indices = np.full(len(values), _LEVEL_COUNT)
    indices[is_finite] = np.minimum(fractions * _LEVEL_COUNT, _LEVEL_COUNT - 1)
    palette = np.vstack([_CYCLIC_PALETTE if period else _SEQUENTIAL_PALETTE, _MISSING_COLOR])
    return ColorVariable(strip_control_characters(name), palette, indices, limits=(low, high))


def color_by_class(name: str, column: Array) -> ColorVariable:
    """Give each class of `column` a color. Those beyond the `MAX_CLASSES` largest share one."""
    classes, codes = encode_classes(column)
    largest = np.sort(np.argsort(-np.bincount(codes[codes != MISSING]), kind="stable")[:MAX_CLASSES])
    names = [
        strip_control_characters(str(value).removesuffix(".0") if isinstance(value, float) else str(value))
        for value in classes[largest].tolist()
    ]
    palette, indices = list(_CLASS_PALETTE[: len(largest)]), np.searchsorted(largest, codes)
    for mask, label, color in (
        (~np.isin(codes, [*largest, MISSING]), f"{len(classes) - len(largest):,} more", _OTHER_COLOR),
        (codes == MISSING, "no label", _MISSING_COLOR),
    ):
        if mask.any():
            indices[mask] = len(names)
            names.append(label)
            palette.append(color)
    return ColorVariable(strip_control_characters(name), np.array(palette), indices, tuple(names))


def color_by_column(name: str, column: Array) -> ColorVariable:
    """Color text, and up to `MAX_CLASSES` distinct integers, as classes, and other numbers by value."""
    if column.dtype.kind in "iuf":
        distinct = np.unique(column[~np.isnan(column)])
        if len(distinct) > MAX_CLASSES or (distinct != distinct.round()).any():
            return color_by_value(name, column)
    return color_by_class(name, column)


def color_by_ground_truth(data: Dataset, rows: Array) -> list[ColorVariable]:
    """Return a variable for the target of `data`, and one for each of its true coordinates."""
    variables = [] if data.target is None else [color_by_class("class", data.target[rows])]
    return variables + [
        color_by_value(name, column[rows], period) for name, column, period in data.iterate_coordinates()
    ]


def select_color_variables(data: Dataset, rows: Array) -> list[ColorVariable]:
    """Select the ground truth of `data`, or else its labels, or else its principal components."""
    variables = color_by_ground_truth(data, rows) or [
        color_by_column(name, column[rows]) for name, column in data.labels.items() if _is_informative(column)
    ]
    if not variables:
        name = "column" if data.plotted_points is data.points and data.points.shape[1] <= 3 else "PC"
        leading = reduce_to_3d(data.plotted_points[rows])[:, :2]
        variables = [color_by_value(f"{name} {axis + 1}", column) for axis, column in enumerate(leading.T)]
    return variables[:MAX_COLOR_VARIABLES]


def _is_informative(column: Array) -> bool:
    """Return False if `column` is constant, a row counter, or text with more than `MAX_CLASSES` values."""
    class_count = len(encode_classes(column)[0])
    if column.dtype.kind not in "iuf":
        return 1 < class_count <= MAX_CLASSES
    return class_count > 1 and not ((column[1:] > column[:-1]).all() and (column == column.round()).all())
