from collections.abc import Mapping
from typing import Any

import numpy as np

import mlbench
from mlbench import Array, Auto, Distances, Graph, Positive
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
    FULL_RANK_CONDITION,
    compute_condition_quantiles,
    compute_frames,
)
lazy from mlbench.geometry.local.multiscale import make_fixed_permutation
lazy from mlbench.geometry.rep.residuals import (
    REGRESSION_NEIGHBOR_COUNT,
    REPEAT_THRESHOLD,
    compute_dsilva_residuals,
    compute_prediction_errors,
    regress_on_neighbors,
    standardize_columns,
)

# Bounds on the median error of a vector of variance 1. A plain cosine across the manifold has 1.
_MIN_MEDIAN_ERROR = 0.65
_MIN_LEADING_MEDIAN_ERROR = 0.35  # enough for one of the first `dim` vectors to stay
_ERROR_TOLERANCE = 0.8  # fraction of the best median error that counts as equivalent


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures = [
        "Residuals are computed on at most 512 sampled rows, by regression on the eigenvectors "
        "already chosen and not on all earlier ones.",
        "A threshold that grows with an eigenvector's roughness decides whether it is new; an "
        "eigenvector confined to a small region is skipped, and the sine of a chosen cosine is added.",
        DIMENSION_LIMIT_DEPARTURE,
    ]
    if parameters["width"] == "auto":
        departures.append(
            "The regression uses at most 40 nearest points, not the paper's Gaussian kernel (width=0.333)."
        )
    return departures


@mlbench.selection(search_space={"neighbors.k": "tag(log,int(interval(5,50)))"}, departures=_list_departures)
def residual(
    eigenvectors: Array,
    distances: Distances,
    graph: Graph,
    dim: int,
    intrinsic_dim: int,
    *,
    candidates: CandidateCount = 20,
    width: Positive | Auto = "auto",
) -> list[int]:
    """Select each eigenvector that local linear regression cannot predict from those already selected.

    The residual is r = ‖φ - its leave-one-out prediction‖/‖φ‖, near 0 for a harmonic. A vector is new if r
    exceeds ¼ plus what its own roughness explains. The next choice is the first new vector whose median
    residual is near the largest, so one confined to a small region of the manifold is skipped. A closed
    direction takes two vectors, a cosine and a sine, and `dim` must allow for the first such pair.

    Once the chosen vectors span the tangent space, the first new vector is next, whatever its median: the
    largest residuals then belong to vectors that follow noise. That space has dimension `intrinsic_dim`,
    unless local PCA resolves a lower one.

    By default the regression weighs the 40 nearest points, or fewer in a sample below 2,000. A number for
    `width` gives the paper's method: weights exp(-d²/ε²) with ε that fraction of the median distance (the
    paper has 0.333), and the vectors tried in order of descending residual. So wide a kernel cannot follow
    high harmonics, so the nearest-neighbour residual can still reject a vector. `candidates` eigenvectors are
    considered first, and twice as many until enough are new.

    Cost: a neighbour search of 512 rows for each vector chosen.
    Reference: Dsilva, Talmon, Coifman and Kevrekidis 2018.
    """
    intrinsic_dim = limit_intrinsic_dim(
        distances, intrinsic_dim, count_before_harmonic(eigenvectors[:, :dim]) < dim
    )
    vectors, patches = standardize_columns(eigenvectors), sample_patches(graph)
    rows, roughness = patches[:, 0], compute_roughness(vectors, patches)
    neighbor_count = min(REGRESSION_NEIGHBOR_COUNT, max(12, graph.n // 50), graph.n - 1)

    def select_among(count: int) -> SelectionResult:
        order = np.arange(count)
        if width != "auto":
            wide_residuals = compute_dsilva_residuals(vectors[:, :count], width)
            mlbench.record(wide_residuals=wide_residuals.round(4))
            order = np.argsort(-wide_residuals, kind="stable")
        selected, residuals, is_final = [0], {0: 1.0}, True
        independent = np.zeros(count, dtype=bool)
        while len(selected) < dim:
            # Equal gradients make distances among the chosen vectors resemble those on the manifold.
            predictors = vectors[:, selected] / np.sqrt(np.maximum(roughness[selected], 1e-30))
            errors, members = regress_on_neighbors(predictors, vectors, rows, neighbor_count)
            errors, members = errors[:, :count], members[:, :neighbor_count]
            rms_errors, median_errors = np.sqrt(np.mean(errors**2, axis=0)), np.median(np.abs(errors), axis=0)
            is_injective = _compute_neighbor_overlap(members, patches) > (
                0.6 if len(selected) >= intrinsic_dim else 0.8
            )
            best = _find_paired_sine(vectors, selected, independent) if is_injective else None
            # Even a harmonic leaves a residual, if it is rough and the regression's neighbourhoods are wide.
            independent = (
                rms_errors
                >= REPEAT_THRESHOLD + 0.7 * compute_roughness(predictors, members).mean() * roughness[:count]
            )
            independent[selected] = False
            if best is None and not independent.any():
                if is_injective:
                    raise mlbench.InputError(
                        f"Eigenvectors {sorted(k + 1 for k in selected)} determine each point to the "
                        "resolution of this sample, so any other is a harmonic. "
                        f"Use dim={len(selected)} instead of dim={dim}, or selection=ies."
                    )
                return None, False
            if best is None and _spans_tangent_space(vectors[:, selected][patches], intrinsic_dim):
                best = int(order[independent[order]][0])
            if best is None:
                above_threshold = median_errors >= np.where(
                    np.arange(count) < dim, _MIN_LEADING_MEDIAN_ERROR, _MIN_MEDIAN_ERROR
                )
                eligible = independent & (
                    above_threshold | (median_errors >= _ERROR_TOLERANCE * median_errors[independent].max())
                )
                best = int(order[eligible[order]][0])
                is_final &= bool(above_threshold[best]) or has_enough_candidates(
                    int(independent.argmax()), count
                )
            selected.append(best)
            residuals[best] = min(1.0, round(rms_errors[best], 4))
        mlbench.record(residuals=[residuals[k] for k in sorted(selected)])
        return selected, is_final

    return select_with_doubling(select_among, candidates, dim, roughness, graph.n)


def _spans_tangent_space(patch_values: Array, intrinsic_dim: int) -> bool:
    """Return whether vectors on patches (m x k x count) have `intrinsic_dim` independent gradients."""
    _, size, count = patch_values.shape
    if intrinsic_dim > min(count, size - 1):
        return False
    gradients = compute_frames(patch_values, intrinsic_dim)[1]
    median = compute_condition_quantiles(gradients, np.arange(count)[None], intrinsic_dim)[0, 0]
    return bool(intrinsic_dim * median >= FULL_RANK_CONDITION)


def _compute_neighbor_overlap(members: Array, patches: Array) -> float:
    """Return the fraction of a point's nearest `members` that are also its neighbours in the data."""
    closest = members[:, : max(1, patches.shape[1] // 2), None]
    return float((closest == patches[:, None, :]).any(axis=2).mean())


def _find_paired_sine(vectors: Array, selected: list[int], was_independent: Array) -> int | None:
    """Find the sine of the last selected cosine: adjacent, also independent, and no smooth function of it.

    Nearest-neighbour regression misses it, because any asymmetry separates a cosine's two branches.
    """
    adjacent = [
        k
        for k in np.flatnonzero(was_independent).tolist()
        if abs(k - selected[-1]) <= 2 and k not in selected
    ]
    sample = vectors[make_fixed_permutation(len(vectors))[:1000]]
    rows = np.arange(min(len(sample), 200))
    wide_residuals = compute_prediction_errors(
        sample[:, selected], sample[:, adjacent], rows, width=1 / 3
    ).std(axis=0)
    return (
        adjacent[int(np.argmax(wide_residuals))]
        if max(wide_residuals, default=0) >= 2 * REPEAT_THRESHOLD
        else None
    )
