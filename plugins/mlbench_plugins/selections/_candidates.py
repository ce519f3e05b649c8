"""Eigenvector roughness, and the search over a growing number of candidates, for both selections."""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, Distances, Graph, InputError, NeedMoreCandidates, Range
from mlbench.core.spectral import MAX_CANDIDATES
lazy from mlbench.geometry.distances.dimension import estimate_data_dimension
lazy from mlbench.geometry.local.multiscale import make_fixed_permutation
lazy from mlbench.geometry.rep.residuals import compute_dsilva_residuals

_PATCH_COUNT = 512
_MAX_NEIGHBORS = 20
_MAX_ROUGHNESS = 0.5  # a vector's variance within neighbourhoods, as a fraction of its total variance

CandidateCount = Annotated[int, Range(at_least=1, at_most=MAX_CANDIDATES)]
# The best columns so far, if any are free of harmonics, and whether more candidates could not improve them.
SelectionResult = tuple[Sequence[int] | None, bool]

DIMENSION_LIMIT_DEPARTURE = "A dimension that local PCA resolves below intrinsic_dim is used instead."


def limit_intrinsic_dim(distances: Distances, intrinsic_dim: int, has_harmonic: bool) -> int:
    """Return `intrinsic_dim`, or the lower dimension that local PCA resolves in the data.

    A selection that seeks too many directions replaces good eigenvectors by ones that follow noise.
    `has_harmonic` describes the embedding without a selection.
    """
    # A horseshoe may come from a strip whose short side noise or sparsity hides from the estimate.
    min_dim = 2 if has_harmonic else 1
    if intrinsic_dim <= min_dim:
        return intrinsic_dim
    estimate = estimate_data_dimension(distances)
    if estimate.status != "resolved" or not min_dim <= estimate.value < intrinsic_dim:
        return intrinsic_dim
    mlbench.record(tangent_dim=estimate.value)
    return estimate.value


def count_before_harmonic(vectors: Array) -> int:
    """Count the vectors before the first that is mostly a function of those before it."""
    return int(np.argmax(np.append(compute_dsilva_residuals(vectors), 0) < 0.5))


def sample_patches(graph: Graph) -> Array:
    """Return a fixed sample of rows, each followed by its neighbours; a short list repeats its last entry."""
    rows = make_fixed_permutation(graph.n)[:_PATCH_COUNT]
    starts, stops = graph.indptr[rows, None], graph.indptr[rows + 1, None]
    size = min(_MAX_NEIGHBORS, int(np.median(stops - starts)))
    return np.column_stack([rows, graph.indices[np.minimum(starts + np.arange(size), stops - 1)]])


def compute_roughness(vectors: Array, patches: Array) -> Array:
    """Return the fraction of each standardised vector's variance that lies within `patches`."""
    return vectors.take(patches, axis=0).var(axis=1).mean(axis=0)


def select_with_doubling(
    select_among: Callable[[int], SelectionResult], initial_count: int, dim: int, roughness: Array, n: int
) -> list[int]:
    """Return the 1-based result of `select_among(count)`, doubling `count` until that result is final.

    The search ends where wavelengths are too short for the sample to distinguish a harmonic from a new
    direction.
    """
    usable_count = max(dim, int(np.flatnonzero(roughness <= _MAX_ROUGHNESS).max(initial=-1)) + 1)
    more_exist = usable_count == len(roughness) < min(MAX_CANDIDATES, n - 1)
    if more_exist and usable_count < initial_count:
        raise NeedMoreCandidates
    count = max(initial_count, dim)
    selected, is_final = select_among(min(count, usable_count))
    while not is_final and count < usable_count:
        count *= 2
        selected, is_final = select_among(min(count, usable_count))
    if not is_final and more_exist:
        raise NeedMoreCandidates
    if selected is None:
        raise InputError(
            f"There are no {dim} independent directions among the first {usable_count} eigenvectors, and no "
            f"more can be distinguished from harmonics on {n:,} points. Use more points, lower `dim`, or use "
            "a method that keeps distances."
        )
    return sorted(int(k) + 1 for k in selected)


def has_enough_candidates(first_new_index: int, count: int) -> bool:
    """Return whether the candidates extend well beyond the first that shows a new direction.

    On a long manifold the first modes across it are each confined to a small region; later ones are not.
    """
    return count >= 1.5 * (first_new_index + 1)
