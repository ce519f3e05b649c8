import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

import mlbench
from mlbench import Array, Distances, Graph
from mlbench_plugins.selections._candidates import (
    DIMENSION_LIMIT_DEPARTURE,
    CandidateCount,
    SelectionResult,
    compute_roughness,
    count_before_harmonic,
    has_enough_candidates,
    limit_intrinsic_dim,
    sample_patches,
    select_with_doubling,
)
from mlbench_plugins.selections._subsets import (
    CONDITION_TOLERANCE,
    FULL_RANK_CONDITION,
    compute_condition_quantiles,
    compute_frames,
    compute_log_volumes,
    enumerate_sets,
    search_sets_greedily,
)
lazy from mlbench.geometry.rep.residuals import standardize_columns

_MAX_EXHAUSTIVE_SETS = 1000
_MIN_MEAN_LOG_VOLUME = -0.6  # mean R of directions that typically meet at more than 33°
_FINAL_CONDITION = 0.8  # in the units of FULL_RANK_CONDITION


def _allows_greedy_search(rule: str, search: str) -> bool:
    return search == "greedy" or (search == "auto" and rule != "published")


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures = [
        "The dual metric is the covariance of the eigenvectors on at most 512 sampled neighbourhoods, "
        "not the Laplacian's estimate at every point."
    ]
    if parameters["rule"] != "published":
        departures += [
            "Three rules are added, which rule=published omits: leading eigenvectors that span the "
            "tangent space are kept; so are those before the first harmonic; and a weak choice, or one "
            "with a harmonic, is replaced by a better-conditioned set.",
            "The number of candidates is doubled until a set has full rank.",
            DIMENSION_LIMIT_DEPARTURE,
        ]
    if _allows_greedy_search(parameters["rule"], parameters["search"]):
        departures.append(
            "A greedy search, if used, is a beam search on the gradients' condition number, not the paper's."
        )
    return departures


@mlbench.selection(search_space={"neighbors.k": "tag(log,int(interval(5,50)))"}, departures=_list_departures)
def ies(
    eigenvalues: Array,
    eigenvectors: Array,
    distances: Distances,
    graph: Graph,
    dim: int,
    intrinsic_dim: int,
    *,
    candidates: CandidateCount = 20,
    search: Literal["auto", "exhaustive", "greedy"] = "auto",
    rule: Literal["extended", "published"] = "extended",
) -> list[int]:
    """Select the smoothest eigenvectors that together have full rank (independent eigendirection selection).

    Uᵢ holds the top d eigenvectors of the candidates' dual metric Hᵢ. For a set S that contains 1, B is rows
    S of Uᵢ with columns of unit length, and Rᵢ(S) = ½ log det BᵀB. The choice maximises
    mean Rᵢ(S) - ζ Σ λₖ, at the largest ζ whose set has no regret at three quarters of the points. Every ζ is
    tried, so units do not matter.

    R distinguishes neither a weak direction from a strong one, nor cos 2φ from sin φ, so three rules are
    added to the paper's. If the gradients of the first `dim` eigenvectors span d directions, those stay. So
    do the vectors before the first harmonic, up to `dim` - 1 of them. And unless the paper's choice has a
    mean R above -0.6 and no harmonic, only the sets whose gradients span d directions nearly as well as any
    are considered. d is `intrinsic_dim`, unless local PCA resolves a lower dimension.

    `candidates` eigenvectors are considered first, and twice as many until a set has full rank.
    `search=greedy` grows the most promising sets one vector at a time; `auto` does so beyond 1,000 sets.

    `rule=published` is the paper's selection, without the three rules and with d as given: among exactly
    `candidates` eigenvectors, by an exhaustive search unless `search=greedy`.

    Cost: 512 sampled neighbourhoods times the number of sets.
    Reference: Chen and Meilă 2019.
    """
    if rule != "published":
        leading_count = count_before_harmonic(eigenvectors[:, :dim])
        intrinsic_dim = limit_intrinsic_dim(distances, intrinsic_dim, leading_count < dim)
    vectors, patches = standardize_columns(eigenvectors), sample_patches(graph)
    rank = min(intrinsic_dim, dim, patches.shape[1] - 1)
    if intrinsic_dim > 3:  # each neighbourhood costs d³ for each set
        patches = patches[:128]

    def score_sets(tangents: Array, gradients: Array, fixed_count: int) -> tuple[Array, Array, Array]:
        """Return the sets that contain the first `kept` vectors, their Rᵢ(S), and their Σ λₖ."""
        count = gradients.shape[1]
        exceeds_limit = math.comb(count - fixed_count, dim - fixed_count) > _MAX_EXHAUSTIVE_SETS
        greedy = _allows_greedy_search(rule, search) and (exceeds_limit or search == "greedy")
        mlbench.record(search="greedy" if greedy else "exhaustive")
        sets = (
            search_sets_greedily(gradients, eigenvalues, fixed_count, dim, rank)
            if greedy
            else enumerate_sets(count, fixed_count, dim)
        )
        return sets, compute_log_volumes(tangents[:, :, :rank], sets), eigenvalues[sets].sum(axis=1)

    if rule == "published":
        candidate_count = min(max(candidates, dim), graph.n - 1)
        if len(eigenvalues) < candidate_count:
            raise mlbench.NeedMoreCandidates
        sets, volumes, costs = score_sets(
            *compute_frames(vectors[:, :candidate_count][patches], intrinsic_dim), 1
        )
        return (sets[_find_set_without_regret(volumes, costs)] + 1).tolist()

    def select_among(count: int) -> SelectionResult:
        tangents, gradients = compute_frames(vectors[:, :count][patches], intrinsic_dim)
        condition = rank * compute_condition_quantiles(gradients, np.arange(dim)[None], rank)[0, 0]
        if condition >= FULL_RANK_CONDITION and (leading_count == dim or dim > rank):
            return range(dim), True
        for fixed_count in sorted({1, max(1, min(leading_count, dim - 1))}, reverse=True):
            sets, volumes, costs = score_sets(tangents, gradients, fixed_count)
            best = _find_set_without_regret(volumes, costs)
            if (
                volumes[best].mean() >= _MIN_MEAN_LOG_VOLUME
                and count_before_harmonic(vectors[:, sets[best]]) == dim
            ):
                return sets[best].tolist(), True
            medians, upper_quartiles = rank * compute_condition_quantiles(gradients, sets, rank)
            full_rank = upper_quartiles >= FULL_RANK_CONDITION
            for _ in range(min(full_rank.sum(), 10)):
                eligible = np.flatnonzero(
                    full_rank & (medians >= CONDITION_TOLERANCE * medians[full_rank].max())
                )
                best = eligible[_find_set_without_regret(volumes[eligible], costs[eligible])]
                if dim > rank or count_before_harmonic(vectors[:, sets[best]]) == dim:
                    is_final = medians[best] >= _FINAL_CONDITION or has_enough_candidates(
                        sets[full_rank, -1].min(), count
                    )
                    return sets[best].tolist(), is_final
                full_rank[best] = False
        return None, False

    return select_with_doubling(select_among, candidates, dim, compute_roughness(vectors, patches), graph.n)


def _find_set_without_regret(volumes: Array, costs: Array) -> int:
    """Follow the maximiser of mean volume - ζ cost as ζ decreases, up to the first set without regret."""
    totals, points = volumes.sum(axis=1), np.arange(volumes.shape[1])
    pointwise_best = volumes.argmax(axis=0)
    baseline_totals = totals[pointwise_best] - volumes[pointwise_best, points]
    current = int(np.lexsort((-totals, costs))[0])
    while True:
        better = np.flatnonzero(totals > totals[current])
        if not len(better) or np.quantile(baseline_totals - (totals[current] - volumes[current]), 0.75) <= 0:
            return current
        slopes = (costs[better] - costs[current]) / (totals[better] - totals[current])
        current = int(better[slopes.argmin()])
