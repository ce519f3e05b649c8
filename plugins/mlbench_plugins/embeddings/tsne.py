from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
lazy from scipy import sparse

import mlbench
from mlbench import Array, Auto, Count, Distances, Embedding, Graph, Positive, Range
from mlbench.runtime.parallel import get_thread_count
from mlbench.validation import Matrix
from mlbench_plugins.embeddings._memory import estimate_tsne_memory
lazy from mlbench.geometry.distances.dispatch import compute_layout
lazy from mlbench.geometry.distances.new_rows import query_new_rows

_DEFAULT_PERPLEXITY = 30
_NEIGHBORS_PER_PERPLEXITY = 3
# The defaults of openTSNE's `transform`.
_TRANSFORM_PERPLEXITY = 5
_TRANSFORM_MEDIAN_NEIGHBORS = 25
_TRANSFORM_OPTIONS = {"learning_rate": 0.1, "exaggeration": 1.5, "momentum": 0.8, "max_grad_norm": 0.25}
_TRANSFORM_ITERATIONS = 250


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures = [
        "Affinities are computed on the trial's neighbour graph and not on all pairs; neighbors.k=auto is "
        "openTSNE's 3 x perplexity.",
        "The optimiser is openTSNE's, with approximate repulsion, and starts from the principal "
        "components with 1% jitter.",
    ]
    if parameters["perplexity"] == "auto":
        departures.append(
            "With fewer than 40 neighbours, perplexity is three quarters of their number, not 30."
        )
    return departures


def _compute_default_k(parameters: Mapping[str, Any]) -> int:
    perplexity = parameters["perplexity"]
    return int(_NEIGHBORS_PER_PERPLEXITY * (_DEFAULT_PERPLEXITY if perplexity == "auto" else perplexity))


@mlbench.embedding(
    search_space={
        "embedding.perplexity": "tag(log,interval(5,100))",
        "embedding.exaggeration": "tag(log,interval(1,12))",
    },
    requires=("openTSNE",),
    extra="tsne",
    departures=_list_departures,
    default_k=_compute_default_k,
    allow_disconnected=True,
    memory=estimate_tsne_memory,
)
def tsne(
    distances: Distances,
    graph: Graph,
    dim: int,
    rng: np.random.Generator,
    *,
    perplexity: Annotated[float, Range(at_least=1)] | Auto = "auto",
    exaggeration: Positive = 1.0,
    iterations: Count = 500,
) -> Embedding:
    """Embed by openTSNE's t-SNE on the shared graph, initialised with the principal components.

    It minimises KL(P‖Q). P is a Gaussian over each point's neighbours, of the width that gives it the stated
    `perplexity`; Q is proportional to 1/(1 + e²). The automatic perplexity is the library's 30, or three
    quarters of the number of neighbours if that is less. `neighbors.k=auto` is the library's 3 x perplexity,
    and the graph may be disconnected. After 250 early steps come `iterations` more, with attraction
    multiplied by `exaggeration`. It keeps neighbours, not distances.

    Cost: O(edges + n log n) a step; `dim` is at most 3.
    Reference: van der Maaten and Hinton, 2008; Poličar, Stražar and Zupan, 2024.
    """
    from openTSNE import TSNE
    from openTSNE.affinity import PrecomputedAffinities

    if dim > 3:
        raise mlbench.InputError(f"openTSNE embeds in at most 3 dimensions, not dim={dim}. Lower `dim`.")
    k = float(np.median(np.diff(graph.indptr)))
    if perplexity == "auto":
        perplexity = float(np.clip(0.75 * k, 1, _DEFAULT_PERPLEXITY))
        mlbench.record(perplexity=perplexity)
    elif perplexity > k:
        raise mlbench.InputError(
            f"embedding.perplexity={perplexity:g} cannot be reached with {k:g} neighbours per point. "
            f"Lower it, or set neighbors.k={_NEIGHBORS_PER_PERPLEXITY * perplexity:.0f} (3 x perplexity)."
        )
    initialization = compute_layout(distances, dim)
    initialization = 1e-4 * (
        initialization / (initialization[:, 0].std() or 1.0)
        + rng.normal(scale=0.01, size=initialization.shape)
    )
    optimizer = TSNE(
        n_components=dim,
        exaggeration=exaggeration,
        n_iter=iterations,
        negative_gradient_method="bh" if dim == 3 else "auto",
        n_jobs=_choose_thread_count(graph),
    )
    affinities = PrecomputedAffinities(_compute_joint_probabilities(graph, perplexity), normalize=False)
    coordinates = np.array(optimizer.fit(affinities=affinities, initialization=initialization))
    return Embedding(coordinates, transform=_PartialOptimizationMap(distances, coordinates))


class _PartialOptimizationMap:
    """openTSNE's optimisation of new rows against the fixed embedding, under the data's distance."""

    map_name = "openTSNE"

    def __init__(self, distances: Distances, coordinates: Array) -> None:
        self.distances, self.coordinates = distances, coordinates

    def __call__(self, queries: Matrix) -> Array:
        from openTSNE import PartialTSNEEmbedding, TSNEEmbedding
        from openTSNE.affinity import PrecomputedAffinities

        indices, lengths = query_new_rows(self.distances, queries, _TRANSFORM_MEDIAN_NEIGHBORS)
        is_listed = np.isfinite(lengths)
        initialization = np.nanmedian(
            np.where(is_listed[:, :, None], self.coordinates[indices], np.nan), axis=1
        )
        k = _NEIGHBORS_PER_PERPLEXITY * _TRANSFORM_PERPLEXITY
        indices, lengths, is_listed = indices[:, :k], lengths[:, :k], is_listed[:, :k]
        # Normalising by the sum over all rows would make the rounding depend on the batch.
        probabilities = _compute_conditional_probabilities(
            lengths, _TRANSFORM_PERPLEXITY, 1, normalization="point-wise"
        )
        indptr = np.concatenate([[0], is_listed.sum(axis=1).cumsum()])
        matrix = sparse.csr_matrix(
            (probabilities[is_listed], indices[is_listed], indptr), shape=(len(indices), self.distances.n)
        )
        # The training points do not move, so the affinities among them are not needed.
        empty_matrix = sparse.csr_matrix((self.distances.n, self.distances.n))
        reference = TSNEEmbedding(self.coordinates, PrecomputedAffinities(empty_matrix, normalize=False))
        # Barnes-Hut, because the grid of the FFT approximation would depend on the batch.
        embedding = PartialTSNEEmbedding(
            initialization, reference, matrix, negative_gradient_method="bh", n_jobs=1
        )
        return np.array(embedding.optimize(_TRANSFORM_ITERATIONS, **_TRANSFORM_OPTIONS))


def _compute_conditional_probabilities(
    lengths: Array, perplexity: float, thread_count: int, normalization: str = "pair-wise"
) -> Array:
    """Return the Gaussian weights (m x k) of `perplexity` for `lengths`, which are padded with infinity."""
    from openTSNE.affinity import joint_probabilities_nn

    is_listed = np.isfinite(lengths)
    # The bandwidth is fitted per row, so rows can be rescaled. Padding is distant enough to get zero weight.
    max_lengths = lengths.max(axis=1, where=is_listed, initial=0, keepdims=True)
    lengths = np.where(is_listed, lengths / np.where(max_lengths > 0, max_lengths, 1), 1e6)
    column_indices = np.broadcast_to(np.arange(lengths.shape[1]), lengths.shape)
    rows = joint_probabilities_nn(
        column_indices,
        lengths,
        [perplexity],
        symmetrize=False,
        normalization=normalization,
        n_reference_samples=max(lengths.shape),
        n_jobs=thread_count,
    )
    return rows[:, : lengths.shape[1]].toarray()


def _compute_joint_probabilities(graph: Graph, perplexity: float) -> sparse.csr_matrix:
    indices, distances = graph.padded()
    probabilities = _compute_conditional_probabilities(distances, perplexity, _choose_thread_count(graph))
    probabilities = probabilities[indices >= 0]
    probabilities /= np.bincount(graph.sources, probabilities)[graph.sources]
    conditional = sparse.csr_matrix(
        (probabilities, graph.indices, graph.indptr), shape=(graph.n, graph.n), copy=True
    )
    return (conditional + conditional.T) / (2 * graph.n)


def _choose_thread_count(graph: Graph) -> int:
    # OpenMP's threads synchronise at every step, which for small n costs more than the step.
    return get_thread_count() if graph.n > 1000 else 1
