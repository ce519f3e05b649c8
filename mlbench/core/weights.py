"""Gaussian weights, and bandwidths that keep a graph connected."""

import math
from typing import NamedTuple

import numpy as np

from mlbench.core.graph import Graph
from mlbench.errors import InputError
from mlbench.validation import Array
lazy from mlbench.geometry.graphs.connectivity import (
    compute_connecting_lengths,
    describe_components,
    label_components,
)

# A component attached by less than this fraction of a full weight has an eigenvalue below rounding error.
NEGLIGIBLE_WEIGHT = 1e-8
CUTOFF_BANDWIDTHS = math.sqrt(-math.log(NEGLIGIBLE_WEIGHT))


class Disconnection(NamedTuple):
    """A description of a graph's components, and the edge length that would connect them."""

    description: str
    connecting_length: float


class GaussianWeights(NamedTuple):
    """A kernel's `weights` per edge, max(exp(-d²/(sᵢsⱼ)), `floor`), with the `widths` s that extend them."""

    weights: Array
    widths: Array
    floor: float = 0.0


def find_disconnection(graph: Graph, edge_mask: Array, lengths: Array) -> Disconnection | None:
    """Return the disconnection of the edges in `edge_mask` and the bridges, or None if they connect."""
    if graph.bridges is not None:
        edge_mask = edge_mask.copy()
        edge_mask[graph.bridges] = True
    if edge_mask.all():
        return None
    subgraph = graph.filter_edges(edge_mask)
    labels = label_components(subgraph.indptr, subgraph.indices)
    if not labels.any():
        return None
    connecting_lengths = compute_connecting_lengths(labels, graph.sources, graph.indices, lengths)
    return (
        Disconnection(describe_components(labels), float(connecting_lengths[-1]))
        if len(connecting_lengths)
        else None
    )


def compute_default_bandwidth(graph: Graph) -> float:
    """Return a third of a radius graph's radius, or else the median distance to the last neighbour."""
    if graph.radius is not None:
        return graph.radius / 3
    last_distances = compute_kth_distances(graph, graph.n)
    return float(np.median(last_distances))


def compute_kth_distances(graph: Graph, k: int) -> Array:
    """Return each point's distance to its k-th (or last) neighbour, never zero and ignoring bridges."""
    unbridged = graph.unbridged
    sizes = np.diff(unbridged.indptr)
    distances = np.zeros(graph.n)
    distances[sizes > 0] = unbridged.distances[(unbridged.indptr[:-1] + np.minimum(sizes, k) - 1)[sizes > 0]]
    positive_distances = distances[distances > 0]
    return np.where(
        distances > 0,
        distances,
        np.median(positive_distances) if len(positive_distances) else graph.distances.max() or 1.0,
    )


def widen_until_connected(graph: Graph, lengths: Array, bandwidth: float) -> float:
    """Return `bandwidth`, or the longest connecting edge's length if the kernel disconnects `graph`."""
    disconnection = find_disconnection(graph, lengths <= CUTOFF_BANDWIDTHS * bandwidth, lengths)
    return bandwidth if disconnection is None else disconnection.connecting_length


def validate_bandwidth(graph: Graph, lengths: Array, bandwidth: float) -> None:
    """Raise `InputError` if the Gaussian weights at `bandwidth` disconnect `graph`."""
    if disconnection := find_disconnection(graph, lengths <= CUTOFF_BANDWIDTHS * bandwidth, lengths):
        raise InputError(
            f"kernel.bandwidth={bandwidth:g} is too small for the spacing of the points: edges with a weight "
            f"above {NEGLIGIBLE_WEIGHT:g} leave {disconnection.description}. "
            f"Use kernel.bandwidth={disconnection.connecting_length:.2g} or more, or auto."
        )


def compute_gaussian_weights(lengths: Array, bandwidth: float) -> Array:
    """Return exp(-(`lengths` / `bandwidth`)²)."""
    with np.errstate(over="ignore"):
        return np.exp(-((lengths / bandwidth) ** 2))
