"""Which coordinates are repeats, noise or localised, and where on the manifold rank is lost."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlbench.core.dataset import Dataset
from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.geometry.rep.neighborhoods import Neighborhoods
from mlbench.geometry.rep.residuals import REPEAT_THRESHOLD, compute_prediction_errors, standardize_columns
from mlbench.geometry.rep.whitening import compute_edge_moments, get_min_correlation
from mlbench.validation import Array

_BAND_COUNT = 10
_MAX_SOURCES = 8


@dataclass(frozen=True)
class Region:
    """Ranges of one variable, within which most of the judged points have lost rank."""

    variable: str
    ranges: tuple[tuple[float, float], ...]


def find_repeats(coordinates: Array, residuals: Array) -> dict[int, tuple[int, ...]]:
    """Map each coordinate that earlier ones predict to a minimal set that does; empty for a constant.

    Coordinates count from 1.
    """
    vectors = standardize_columns(coordinates[make_fixed_permutation(len(coordinates))[:20_000]])
    rows = np.arange(min(len(vectors), 400))
    predicted: dict[tuple[int, ...], Array] = {}

    def can_predict(sources: tuple[int, ...], k: int) -> bool:
        if sources not in predicted:
            errors = compute_prediction_errors(vectors[:, sources], vectors, rows)
            limits = REPEAT_THRESHOLD * np.linalg.norm(vectors[rows], axis=0)
            predicted[sources] = np.linalg.norm(errors, axis=0) < limits
        return bool(predicted[sources][k])

    repeats = {}
    for k in np.flatnonzero(residuals < REPEAT_THRESHOLD).tolist():
        sources = (
            tuple(np.flatnonzero(residuals[:k] >= REPEAT_THRESHOLD).tolist()) if vectors[:, k].any() else ()
        )
        for candidate in reversed(sources if len(sources) <= _MAX_SOURCES else ()):
            if (rest := tuple(source for source in sources if source != candidate)) and can_predict(rest, k):
                sources = rest
        repeats[k + 1] = tuple(source + 1 for source in sources)
    return repeats


def find_random(coordinates: Array, neighborhoods: Neighborhoods) -> tuple[int, ...]:
    """Return the coordinates, counting from 1, that are uncorrelated between neighbours in the data."""
    vectors = standardize_columns(coordinates[neighborhoods.rows])
    cross, total = map(np.diag, compute_edge_moments(vectors, neighborhoods.neighbors))
    is_random = cross < total * get_min_correlation(neighborhoods.neighbors, 1)
    return tuple((np.flatnonzero(is_random) + 1).tolist())


def get_localized_row_count(n: int) -> int:
    """Return how few of n rows must hold half of a coordinate's variance for it to be localised."""
    return max(n // 100, min(5, n // 30))


def find_localized(coordinates: Array) -> tuple[int, ...]:
    """Return the localised coordinates, counting from 1. For a Gaussian, 1% of the rows hold 8%."""
    squares, row_count = standardize_columns(coordinates) ** 2, get_localized_row_count(len(coordinates))
    largest = np.partition(squares, -row_count, axis=0)[-row_count:]
    return tuple((np.flatnonzero(largest.sum(axis=0) > len(squares) / 2) + 1).tolist())


def find_lost_region(data: Dataset, coordinates: Array, rows: Array, lost: Array) -> Region | None:
    """Return the variable whose ranges best cover the `lost` points among `rows`, if any covers half."""
    if lost.all() or lost.sum() < len(rows) / _BAND_COUNT / 2:
        return None
    variables = (
        {}
        if data.coordinates is None
        else dict(zip(data.coordinate_names, data.coordinates[rows].T, strict=False))
    )
    if data.distance != "precomputed" and not sparse.issparse(data.points):
        variables |= {f"data column {k + 1}": column for k, column in enumerate(data.points[rows, :100].T)}
    variables |= {f"coordinate {k + 1}": column for k, column in enumerate(coordinates[rows, :10].T)}
    best, best_merit = None, 0.0
    for name, values in variables.items():
        bands = np.array_split(np.argsort(values, kind="stable"), _BAND_COUNT)
        bad = np.array([len(band) > 0 and lost[band].mean() >= 0.5 for band in bands])
        if not bad.any():
            continue
        inside = lost[np.concatenate([band for band, is_bad in zip(bands, bad, strict=True) if is_bad])]
        # Points placed rightly, less those placed wrongly. A later name must do clearly better.
        merit = 2 * inside.sum() - len(inside)
        if not bad.all() and inside.sum() >= lost.sum() / 2 and merit > 1.1 * best_merit:
            edges = np.flatnonzero(np.diff(np.r_[False, bad, False])).reshape(-1, 2)
            ranges = [(float(values[bands[a][0]]), float(values[bands[b - 1][-1]])) for a, b in edges]
            best, best_merit = Region(name, tuple(ranges)), merit
    return best
