"""Colors that match the two sides of a torn embedding's seam."""

import numpy as np
from matplotlib.colors import hsv_to_rgb, to_rgba

from mlbench.core.dataset import Dataset
from mlbench.report.figures.projection import reduce_to_3d
from mlbench.validation import Array

SEAM_LABEL = "seam: equal colours are adjacent in the data"
_INTERIOR_COLOR = to_rgba("#dcdfe4")
_MIN_EXTENT = 10  # in median edge lengths, so that a seam at a single location gets a single color


def color_seam(data: Dataset, seam: Array | None) -> Array | None:
    """Return an RGBA color for each row of `data`: grey, except at the endpoints of `seam` (m x 2).

    The color is a continuous function of the position in the data, where the two sides are adjacent. Without
    a seam, the result is None.
    """
    if seam is None:
        return None
    rows, endpoints = np.unique(seam, return_inverse=True)
    endpoints = endpoints.reshape(seam.shape)
    positions = reduce_to_3d(data.plotted_points[rows]).astype(float)
    positions = positions - positions.mean(axis=0)
    positions = positions @ np.linalg.svd(positions, full_matrices=False).Vh.T
    edge_lengths = np.linalg.norm(positions[endpoints[:, 0]] - positions[endpoints[:, 1]], axis=1)
    scales = np.maximum(np.ptp(positions, axis=0), _MIN_EXTENT * np.median(edge_lengths) or 1)
    fractions = np.pad(positions / scales, ((0, 0), (0, 3 - positions.shape[1])))
    hues, values, saturations = (0.4 + 0.8 * fractions[:, 0]) % 1, *(0.75 + 0.5 * fractions[:, 1:].T)
    colors = np.tile(_INTERIOR_COLOR, (data.n, 1))
    colors[rows, :3] = hsv_to_rgb(np.column_stack([hues, saturations, values]).clip(0, 1))
    return colors
