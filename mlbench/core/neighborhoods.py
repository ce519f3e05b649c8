"""The geometry against which collapse, overlap and tears are tested."""

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.validation import Array
lazy from mlbench.geometry.distances.base import Distances
lazy from mlbench.geometry.distances.dispatch import get_tangent_points, select_points
lazy from mlbench.geometry.distances.features import EuclideanDistances
lazy from mlbench.geometry.local.multiscale import project_to_signal_components
lazy from mlbench.geometry.rep.neighborhoods import (
    MAX_QUERIES,
    MIN_POINTS,
    Neighborhoods,
    NeighborSearch,
    build_neighborhoods,
    sample_rows,
)

# Noise displaces hardly any pair of points by more than this multiple of the median displacement.
_NOISE_RANGE = 3.0


def find_neighborhoods(data: Dataset) -> Neighborhoods | None:
    """Return the neighbourhoods of distinct points: on the manifold if it is known, or else as observed.

    Return None for fewer than `MIN_POINTS` points.
    """
    if data.n < MIN_POINTS:
        return None
    rows = sample_rows(data.n)
    points = get_tangent_points(data.distances)
    points = None if points is None else project_to_signal_components(points[rows])

    def create_observed_search(subset: Array) -> NeighborSearch:
        if points is None:
            return _create_search(select_points(data.distances, rows[subset]).chordal)
        return _create_search(EuclideanDistances(points[subset]))

    if data.manifold is None or data.coordinates is None or data.clean is None:
        neighborhoods = build_neighborhoods(len(rows), create_observed_search)
        return neighborhoods._replace(rows=rows[neighborhoods.rows])

    manifold, coordinates = data.manifold, data.coordinates[rows]
    chart, clean = None if data.chart is None else data.chart[rows], data.clean[rows]

    def measure_geodesics(sources: Array, targets: Array) -> Array:
        starts, ends = coordinates[sources.repeat(targets.shape[1])], coordinates[targets.ravel()]
        return np.reshape(manifold.geodesic_bound(starts, ends), targets.shape)

    def create_manifold_search(subset: Array) -> NeighborSearch:
        if chart is not None:
            return _create_search(EuclideanDistances(chart[subset]))
        search_chords = _create_search(EuclideanDistances(clean[subset]))

        def search_geodesics(query_count: int, k: int) -> tuple[Array, Array]:
            # A short chord can cross a fold, so geodesics choose among twice as many candidates.
            candidates = search_chords(query_count, 2 * k)[0]
            lengths = measure_geodesics(subset[:query_count], subset[candidates])
            order = np.argsort(lengths, axis=1, kind="stable")[:, :k]
            return np.take_along_axis(candidates, order, axis=1), np.take_along_axis(lengths, order, axis=1)

        return search_geodesics

    # No method can separate points that the noise has superimposed, so they are not an overlap.
    queries = np.arange(min(len(rows), MAX_QUERIES))
    displacement = np.median(
        measure_geodesics(queries, create_observed_search(np.arange(len(rows)))(len(queries), 1)[0])
    )
    neighborhoods = build_neighborhoods(len(rows), create_manifold_search, _NOISE_RANGE * float(displacement))
    return neighborhoods._replace(rows=rows[neighborhoods.rows])


def _create_search(distances: Distances) -> NeighborSearch:
    def search(query_count: int, k: int) -> tuple[Array, Array]:
        # A search of all rows computes each pair once.
        return distances.query_knn(k, None if query_count == distances.n else np.arange(query_count))

    return search
