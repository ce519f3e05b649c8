import warnings
from typing import Annotated, Literal

import numpy as np

import mlbench
from mlbench import Array, Count, Distances, Graph, Range
from mlbench_plugins.embeddings._memory import estimate_metric_mds_memory
lazy from mlbench.geometry.distances.dispatch import require_all_pairs
lazy from mlbench.geometry.distances.layout import pack_squared_distances
lazy from mlbench.geometry.graphs.all_pairs import compute_all_squared_distances
lazy from mlbench.geometry.linalg.metric_stress import minimize_stress
lazy from mlbench.geometry.linalg.pca import normalize_signs
lazy from mlbench.geometry.linalg.weighted_mds import compute_weighted_scaling


@mlbench.embedding(
    search_space={"embedding.weight_power": "interval(0,2)", "neighbors.k": "tag(log,int(interval(5,50)))"},
    unused_inputs=lambda parameters: ["graph"] if parameters["distance"] == "data" else [],
    memory=estimate_metric_mds_memory,
    remedy="Use embedding=landmark_isomap with refinement=isometric, whose memory is linear in n.",
    departures=[
        "The stress is metric: distances are fitted as they are, without Kruskal's monotone regression.",
        "The optimiser is L-BFGS, from the classical scaling solution alone, and not steepest descent.",
    ],
)
def metric_mds(
    distances: Distances,
    graph: Graph | None,
    multiplicities: Array,
    dim: int,
    *,
    distance: Literal["data", "graph"] = "data",
    weight_power: Annotated[float, Range(at_least=0, at_most=4)] = 0.0,
    iterations: Count = 2000,
) -> Array:
    """Embed by minimising the stress of the data's distances, or of shortest paths in the graph.

    It minimises Σ w (‖yᵢ - yⱼ‖ - d)² over all pairs, with w = d^-`weight_power`: 0 is raw stress, 1 is
    Sammon's mapping and 2 is Kamada and Kawai's energy. With `distance=data`, d is the data set's own
    distance, no graph is built, and duplicate rows are weighted by their multiplicity. With `distance=graph`,
    d is Isomap's path length. It finds a local minimum from the classical scaling of d, in at most
    `iterations` steps, and records its `stress`, √(Σ w (‖Δy‖ - d)² / Σ w d²).

    Cost: O(n² dim) a step, and 21 n² bytes.
    Reference: Kruskal, 1964.
    """
    if graph is None:
        require_all_pairs(distances, "embedding metric_mds with embedding.distance=data")
        squares, order = pack_squared_distances(distances), np.arange(distances.n)
    else:
        squares, order = compute_all_squared_distances(graph.matrix)
        multiplicities = np.ones(graph.n, int)
    initial = compute_weighted_scaling(squares, multiplicities, dim)[0]
    targets = np.sqrt(squares.take(np.arange(squares.n)))
    np.fill_diagonal(targets, 0)
    weights = targets / (targets.max() or 1.0)
    if weight_power:
        np.power(weights, -weight_power, out=weights, where=weights > 0)
    else:
        weights.fill(1)
        np.fill_diagonal(weights, 0)
    weights *= multiplicities
    weights *= multiplicities[:, None]
    coordinates, stress, has_converged = minimize_stress(targets, weights, initial, iterations)
    if not has_converged:
        warnings.warn(f"metric_mds did not converge in embedding.iterations={iterations}.", stacklevel=2)
    mlbench.record(stress=stress)
    return normalize_signs(coordinates[np.argsort(order)])
