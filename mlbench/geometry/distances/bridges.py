"""The shortest edges that join the components of a graph, under any distance."""

import numpy as np

from mlbench.errors import InputError
from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.dispatch import get_euclidean_points
from mlbench.geometry.graphs.connectivity import find_connecting_edges, join_components
from mlbench.validation import Array


def find_bridges(distances: Distances, labels: Array) -> tuple[Array, Array, Array]:
    """Return the sources, targets and lengths of the shortest edges that join the components in `labels`."""
    if (points := get_euclidean_points(distances)) is not None:
        sources, targets, lengths = find_connecting_edges(points, labels)
        return sources, targets, distances.convert_chords(lengths)

    def find_outgoing_edges(labels: Array) -> tuple[Array, Array, Array]:
        rows = np.flatnonzero(labels != np.bincount(labels).argmax())

        def search_block(block: Array, span: slice) -> tuple[Array, Array]:
            block[labels[rows[span], None] == labels] = np.inf
            return block.argmin(axis=1), block.min(axis=1)

        targets, lengths = distances.map_row_blocks(search_block, rows)
        if not np.isfinite(lengths).all():
            raise InputError(
                "neighbors.connect=true cannot join the components of a precomputed graph, which has no "
                "distances between them. Build the graph with more neighbours, or embed each component alone."
            )
        return rows, targets, lengths

    return join_components(labels, find_outgoing_edges, np.zeros(distances.n))
