"""The Python interface to the figure of one embedding."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mlbench.core.dataset import Dataset
from mlbench.errors import InputError, format_suggestion
from mlbench.pipeline.inputs import to_dataset, to_embedding, validate_coordinates
from mlbench.report.figures.colors import (
    ColorVariable,
    color_by_class,
    color_by_column,
    color_by_ground_truth,
    select_color_variables,
)
from mlbench.report.figures.scatter import plot_embedding
from mlbench.report.figures.seams import color_seam


def plot(data: Any, embedding: Any, color: Any = None) -> Figure:
    """Plot an embedding on equal axes: a scatter plot, or a pairs plot above three coordinates.

    Classes get a legend, periodic coordinates a cyclic colour map, and other numbers a colour bar. A torn
    `Embedding` gets one more plot, in which the two sides of its seam have equal colours.

    Args:
        data: An n x D array, a DataFrame or a `Dataset`.
        embedding: An n x dim array or an `Embedding`, with rows in the order of `data`.
        color: An array of n values; or "target", or the name of a true coordinate or label column of `data`.
            Text, categories and up to 20 distinct integers are classes. By default there is one plot for each
            of the target and the true coordinates (up to three), or else the label columns, or else the
            leading principal components.

    Returns:
        A matplotlib `Figure` that pyplot does not manage. Write it with its `savefig` method.

    Raises:
        InputError: If the row counts differ, or `color` is invalid.
    """
    dataset = to_dataset(data)
    coordinates = validate_coordinates(embedding, dataset)
    seam_colors = color_seam(dataset, to_embedding(embedding).seam)
    return plot_embedding(coordinates, resolve_color(dataset, color), seam_colors)


def resolve_color(data: Dataset, color: Any) -> list[ColorVariable]:
    """Return the color variables that the `color` argument of `plot` specifies."""
    rows = np.arange(data.points.shape[0])
    if color is None:
        return select_color_variables(data, rows)
    if isinstance(color, str):
        names = ["target"] * (data.target is not None) + [name for name, _, _ in data.iterate_coordinates()]
        if color in names:
            return [color_by_ground_truth(data, rows)[names.index(color)]]
        if color in data.labels:
            return [color_by_column(color, data.labels[color])]
        names += list(data.labels)
        hint = format_suggestion(color, names) if names else "Pass an array with one value for each row."
        raise InputError(f"color={color!r} names no target, true coordinate or label column. {hint}")
    if np.shape(color) != rows.shape:
        raise InputError(
            f"color has shape {np.shape(color)}. Give one value for each of the {len(rows):,} rows."
        )
    series = pd.Series(color).infer_objects()
    name = "color" if series.name is None else str(series.name)
    if series.dtype.kind in "iuf":
        return [color_by_column(name, series.to_numpy(float, na_value=np.nan))]
    return [color_by_class(name, series.astype(object).where(series.notna(), None).to_numpy())]
