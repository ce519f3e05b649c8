"""Validation and normalization of the output of every plugin, built in or not."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.graph import Affinity, Graph
from mlbench.core.outputs import Denoised, Embedding
from mlbench.core.plugins.contract import Score, find_declaration
from mlbench.core.preprocessing import fit_preprocessor
from mlbench.core.recording import record
from mlbench.core.spectral import Operator
from mlbench.core.weights import NEGLIGIBLE_WEIGHT, GaussianWeights, find_disconnection
from mlbench.errors import InputError, PluginOutputError
from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.bridges import find_bridges
from mlbench.geometry.graphs.connectivity import (
    describe_components,
    find_duplicate_edge,
    label_components,
)
from mlbench.pipeline.inputs import to_embedding
from mlbench.validation import Array, validate_matrix


def validate_denoised(output: Any, data: Dataset, label: str) -> Denoised:
    """Validate a denoiser's output, which must have the shape of the distinct points."""
    denoised = output if isinstance(output, Denoised) else Denoised(output)
    n, column_count = data.distinct.points.shape
    points = validate_matrix(denoised.points, f"The output of {label}", n, PluginOutputError)
    if points.shape[1] != column_count:
        raise PluginOutputError(
            f"{label} returned {points.shape[1]} columns. It must keep all {column_count}."
        )
    # Denoising moves points off the unit sphere, on which the angular distances are defined.
    return replace(denoised, points=fit_preprocessor(points, (), data.distance)[0])


def validate_graph(
    output: Any, distances: Distances, symmetrize: str, connect: bool, label: str, allow_disconnected: bool
) -> Graph:
    """Validate a neighbour search's output, and return it as a graph that is connected if required."""
    graph = _normalize_graph(_to_graph(output, label), distances.n, label)
    if symmetrize == "mutual":
        graph = graph.filter_edges(graph.is_mutual)
    labels = label_components(graph.indptr, graph.indices)
    if labels.any() and not (connect or allow_disconnected):
        size_key = "neighbors.k" if graph.radius is None else f"neighbors.radius (now {graph.radius:.3g})"
        union_hint = ", use neighbors.symmetrize=union" if symmetrize == "mutual" else ""
        raise InputError(
            f"The neighbour graph is disconnected: it has {describe_components(labels)}, and this method "
            f"cannot place one relative to another. Raise {size_key}{union_hint}, embed each component "
            "alone, or set neighbors.connect=true to join them by their shortest bridges."
        )
    if labels.any() and connect:
        graph = _add_bridges(graph, distances, labels)
    elif labels.any():
        graph = replace(graph, components=int(labels.max()) + 1)
    if len(isolated_points := np.flatnonzero(np.diff(graph.indptr) == 0)):
        raise PluginOutputError(
            f"{label} gave point {isolated_points[0]} no neighbour. Every point needs one or more."
        )
    return graph


def validate_affinity(output: Any, graph: Graph, label: str) -> Affinity:
    """Validate a kernel's weights, which must keep `graph` connected, and symmetrize them."""
    output, widths, floor = output if isinstance(output, GaussianWeights) else (output, None, 0.0)
    weights = _to_numeric_array(output, "biuf", f"{label} must return an array of weights").astype(np.float64)
    if weights.shape != graph.distances.shape:
        raise PluginOutputError(
            f"{label} returned shape {weights.shape}. It must return one weight for each of the "
            f"{len(graph.distances):,} edges of graph.distances."
        )
    _validate_non_negative(weights, graph, "weight", label)
    if graph.bridges is not None:
        # A bridge is far longer than other edges, so any kernel would cut it again.
        other_weights = np.delete(weights, graph.bridges)
        median_weight = np.median(other_weights) if other_weights.any() else 1.0
        weights[graph.bridges] = np.maximum(weights[graph.bridges], median_weight)
    median_max_weight = np.median(np.maximum.reduceat(weights, graph.indptr[:-1]))
    # Methods multiply weights together, and the products must not underflow.
    if disconnection := find_disconnection(
        graph, weights >= max(NEGLIGIBLE_WEIGHT * median_max_weight, 1e-100), graph.distances
    ):
        raise InputError(
            f"The weights of {label} are so small that the graph falls apart into "
            f"{disconnection.description}. Increase its bandwidth to cover edges of length "
            f"{disconnection.connecting_length:.2g}, or use kernel=gaussian with its automatic bandwidth."
        )
    return Affinity(graph.undirected(weights), widths, floor)


def validate_embedding(output: Any, data: Dataset, dim: int | None, label: str) -> Embedding:
    """Validate an embedding of the distinct points, and expand it to all rows of `data`."""
    if isinstance(output, Operator):
        raise PluginOutputError(f"{label} returns an Operator. Declare it @mlbench.embedding(spectral=True).")
    embedding = to_embedding(output)
    coordinates = validate_matrix(
        embedding.coordinates, f"The output of {label}", data.distinct.n, PluginOutputError
    )
    if dim is not None and coordinates.shape[1] != dim:
        raise PluginOutputError(f"{label} returned {coordinates.shape[1]} columns. It must return dim={dim}.")
    if embedding.transform is not None and not callable(embedding.transform):
        raise PluginOutputError(
            f"{label} returned a transform that is not callable. Give a function, or None."
        )
    seam = None if embedding.seam is None else _validate_seam(embedding.seam, data, label)
    return replace(embedding, coordinates=data.to_all_rows(coordinates), seam=seam)


def _validate_seam(values: Any, data: Dataset, label: str) -> Array | None:
    """Validate index pairs of distinct points, and return them as rows of `data`, or None if empty."""
    requirement = f"{label} must return a seam of m x 2 point indices from 0 to {data.distinct.n - 1}"
    seam = _to_numeric_array(values, "iu", requirement)
    if seam.shape[1:] != (2,) or ((seam < 0) | (seam >= data.distinct.n)).any():
        raise PluginOutputError(f"{requirement}.")
    return data.to_distinct(np.arange(data.n))[seam] if len(seam) else None


def validate_selection(output: Any, dim: int, candidate_count: int, label: str) -> tuple[int, ...]:
    """Validate a selection's output: `dim` distinct indices from 1 to `candidate_count`."""
    indices = np.asarray(output)
    if indices.shape != (dim,) or len(set(indices.tolist()) & set(range(1, candidate_count + 1))) != dim:
        raise PluginOutputError(
            f"{label} returned {output!r}. It must return {dim} indices from 1 to {candidate_count}."
        )
    return tuple(int(index) for index in indices)


def validate_scores(output: Any, declarations: Mapping[str, Score], label: str) -> dict[str, float]:
    """Validate a metric's output: finite numbers by name, within their declared ranges."""
    if not isinstance(output, Mapping):
        raise PluginOutputError(f"{label} returned {type(output).__name__}. It must return a dict of floats.")
    for name, value in output.items():
        if not (
            isinstance(name, str) and isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
        ):
            raise PluginOutputError(
                f"{label} gave {name}={value!r}. A score is a finite number; omit one that does not apply."
            )
        score = find_declaration(declarations, name)
        if score and not score.low - 1e-9 <= float(value) <= score.high + 1e-9:
            raise PluginOutputError(
                f"{label} gave {name}={value}, outside its range of {score.low} to {score.high}. "
                "Correct the metric or its declared range."
            )
    return {name: float(value) for name, value in output.items()}


def _to_numeric_array(values: Any, dtype_kinds: str, requirement: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise PluginOutputError(f"{requirement}, not rows of different lengths.") from None
    if array.dtype.kind not in dtype_kinds:
        actual = f"{array.dtype} values" if array.ndim else type(values).__name__
        raise PluginOutputError(f"{requirement}, not {actual}.")
    return array


def _to_graph(output: Any, label: str) -> Graph:
    requirement = f"{label} must return an mlbench.Graph, or (indices, distances) as two n x k arrays"
    index_requirement = f"{requirement}. Indices come first and are integers"
    if isinstance(output, Graph):
        indptr, indices = (
            _to_numeric_array(output.indptr, "iu", index_requirement),
            _to_numeric_array(output.indices, "iu", index_requirement),
        )
        return Graph(indptr, indices, _to_numeric_array(output.distances, "iuf", requirement), output.radius)
    if not (isinstance(output, tuple | list) and len(output) == 2):
        raise PluginOutputError(f"{requirement}, not {type(output).__name__}.")
    indices, distances = (
        _to_numeric_array(output[0], "iu", index_requirement),
        _to_numeric_array(output[1], "iuf", requirement),
    )
    if indices.ndim != 2 or indices.shape != distances.shape:
        raise PluginOutputError(f"{requirement}, not shapes {indices.shape} and {distances.shape}.")
    return Graph.from_neighbors(indices, distances)


def _normalize_graph(graph: Graph, n: int, label: str) -> Graph:
    """Validate `graph`, and return it with standard dtypes, sorted lists and no self-loops."""
    indptr, indices, radius = graph.indptr.astype(np.int64), graph.indices, graph.radius
    if indptr.shape != (n + 1,):
        raise PluginOutputError(
            f"{label} returned {indptr.size - 1} lists for {n} points. Return one per point."
        )
    if (
        indptr[0]
        or (np.diff(indptr) < 0).any()
        or not indices.shape == graph.distances.shape == (indptr[-1],)
    ):
        raise PluginOutputError(
            f"{label} returned a Graph whose indptr does not rise from 0 to the length of its indices "
            "and distances. Lay them out as in a CSR matrix."
        )
    if len(indices) and not 0 <= indices.min() <= indices.max() < n:
        edge = np.flatnonzero((indices < 0) | (indices >= n))[0]
        raise PluginOutputError(
            f"{label} gave point {np.searchsorted(indptr, edge, 'right') - 1} the neighbour {indices[edge]}. "
            f"Indices run from 0 to {n - 1}; return a Graph if some points have fewer neighbours."
        )
    if radius is not None and not (isinstance(radius, numbers.Real) and 0 < float(radius) < np.inf):
        raise PluginOutputError(f"{label} gave the graph radius={radius!r}. Give a positive number, or None.")
    indices, distances = indices.astype(np.int32, copy=False), graph.distances.astype(np.float64, copy=False)
    graph = Graph(indptr, indices, distances, None if radius is None else float(radius))
    _validate_non_negative(distances, graph, "distance", label)
    if (is_self := indices == graph.sources).any():
        graph = graph.filter_edges(~is_self)
    _validate_distinct_neighbors(graph, label)
    if ((graph.distances[1:] < graph.distances[:-1]) & (graph.sources[1:] == graph.sources[:-1])).any():
        order = np.lexsort((graph.distances, graph.sources))
        graph = Graph(graph.indptr, graph.indices[order], graph.distances[order], graph.radius)
    return graph


def _validate_non_negative(values: Array, graph: Graph, quantity: str, label: str) -> None:
    if len(invalid_edges := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        edge = invalid_edges[0]
        raise PluginOutputError(
            f"{label} gave the {quantity} {'NaN' if np.isnan(values[edge]) else values[edge]}, first in row "
            f"{graph.sources[edge]} (its edge to point {graph.indices[edge]}). "
            f"Every {quantity} must be finite and not negative."
        )


def _validate_distinct_neighbors(graph: Graph, label: str) -> None:
    if (edge := find_duplicate_edge(graph.indptr, graph.indices)) is not None:
        point, neighbor = graph.sources[edge], graph.indices[edge]
        raise PluginOutputError(f"{label} gave point {point} the neighbour {neighbor} twice. List each once.")


def _add_bridges(graph: Graph, data_distances: Distances, labels: Array) -> Graph:
    starts, ends, lengths = find_bridges(data_distances, labels)
    record(bridges=len(lengths), longest_bridge=lengths.max())
    sources = np.concatenate([graph.sources, starts, ends])
    indices = np.concatenate([graph.indices, ends, starts]).astype(np.int32)
    distances = np.concatenate([graph.distances, lengths, lengths])
    order = np.lexsort((distances, sources))
    indptr = np.searchsorted(sources[order], np.arange(graph.n + 1))
    bridges = np.flatnonzero(order >= len(graph.indices))
    return Graph(indptr, indices[order], distances[order], graph.radius, len(lengths) + 1, bridges)
