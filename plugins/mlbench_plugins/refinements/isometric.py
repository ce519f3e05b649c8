from collections.abc import Mapping
from typing import Any

import numpy as np

import mlbench
from mlbench import Array, Count, Embedding, Graph
from mlbench.runtime.parallel import limit_blas_threads, map_blocks
from mlbench_plugins.refinements._memory import estimate_isometric_memory
from mlbench_plugins.refinements._setup import build_tangent_neighborhoods
lazy from mlbench.geometry.linalg.lbfgs import PreconditionedLbfgs
lazy from mlbench.geometry.linalg.pca import compute_principal_components, subtract_mean
lazy from mlbench.geometry.riemannian.rigidity import (
    Strain,
    compute_synchronized_rotations,
    compute_transports,
)
lazy from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods
lazy from mlbench.geometry.riemannian.tearing import MAX_OVERLAP, TornLayout, measure_overlap, tear_manifold

_STARTS, _STEPS_PER_START = ("embedding", "synchronized"), 10
# An injective result is torn only if its strain exceeds this value, and this multiple of the torn strain.
_MAX_UNCUT_STRAIN, _MIN_STRAIN_RATIO = 0.2, 3.0
_FLAT_STRAIN = 0.02  # below this strain, a torn manifold is flat, so its seam is topological


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures = [
        "The energy, published for triangle meshes, is applied to the tangent planes of graph "
        "neighbourhoods, and allows reflections.",
        "It is minimised by preconditioned L-BFGS, not by alternating local and global steps, from "
        "the better of two starts: the embedding, and synchronised rotations.",
    ]
    if parameters["tear"]:
        departures.append(
            "Tearing (tear=true) is mlbench's own, and is not in the references: the edges at the cut locus "
            "of a root are removed from the energy, and a torn result starts from that root's development."
        )
    return departures


@mlbench.refinement(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))"},
    departures=_list_departures,
    memory=estimate_isometric_memory,
)
def isometric(
    points: Array,
    graph: Graph,
    coordinates: Array,
    intrinsic_dim: int,
    *,
    iterations: Count = 200,
    tear: bool = False,
) -> Embedding:
    """Embed each neighbourhood as rigidly as possible, to recover distances in the data's units.

    With uᵢⱼ the edge from point i to j in i's tangent plane, it minimises Σ wᵢⱼ ‖yⱼ - yᵢ - Rᵢ uᵢⱼ‖² over the
    coordinates y and a rotation or reflection Rᵢ at each point, in at most `iterations` steps. A fold is a
    local minimum, so two starts are compared: the embedding, and rotations synchronised across the graph. The
    better one is recorded as `start`. On a manifold that unrolls, the result hardly depends on the embedding,
    so do not attribute it to that method. A curved or closed manifold gets the least strained shape near its
    start.

    With `tear`, a manifold that does not fit in `dim` dimensions is cut along a short seam and flattened into
    `intrinsic_dim` coordinates, without using the embedding. The cut edges are the result's `seam`.

    Cost: two sparse factorisations, then O(n k dim) and one solve per step; `tear` adds up to 12 per root.
    Reference: Liu, Zhang, Xu, Gotsman and Gortler, 2008 (the energy); Singer and Wu, 2012 (synchronisation).
    """
    initial, dim = subtract_mean(coordinates), coordinates.shape[1]
    with limit_blas_threads():
        neighborhoods = build_tangent_neighborhoods(points, graph, intrinsic_dim, dim)
        transports = compute_transports(neighborhoods)
        torn = tear_manifold(neighborhoods, transports, points, iterations) if tear else None
        if torn is None:
            return Embedding(_refine_uncut(neighborhoods, transports, initial, iterations)[0])
        torn_strain = _convert_to_strain(torn.energy, neighborhoods)
        if dim > intrinsic_dim or torn_strain > _FLAT_STRAIN:
            uncut, uncut_strain = _refine_uncut(neighborhoods, transports, initial, iterations)
            max_strain = max(_MAX_UNCUT_STRAIN, _MIN_STRAIN_RATIO * torn_strain)
            is_acceptable = dim > intrinsic_dim or uncut_strain < max_strain
            if is_acceptable and measure_overlap(neighborhoods, uncut) <= MAX_OVERLAP:
                return Embedding(uncut)
        mlbench.record(
            start="development", iterations=torn.step_count, strain=torn_strain, seam_edges=len(torn.seam)
        )
        return _build_torn_embedding(torn, dim)


def _refine_uncut(
    neighborhoods: TangentNeighborhoods, transports: Array, initial: Array, iterations: int
) -> tuple[Array, float]:
    """Minimise the strain of all edges. Return the coordinates, aligned with `initial`, and their strain."""
    strain, first_steps = Strain(neighborhoods), min(_STEPS_PER_START, iterations)
    optimizer = PreconditionedLbfgs(strain.laplacian)

    def try_start(index: int, _: int) -> tuple[Array, float, int]:
        if _STARTS[index] == "embedding":
            rotations = strain.fit_rotations(initial)
        else:
            padding = np.eye(neighborhoods.intrinsic_dim, initial.shape[1])
            rotations = compute_synchronized_rotations(neighborhoods, transports) @ padding
        coordinates = optimizer.solve(strain.compute_right_hand_side(rotations))
        return optimizer.minimize(strain, coordinates, first_steps, 1e-7)

    candidates = dict(zip(_STARTS, map_blocks(try_start, len(_STARTS), 1), strict=True))
    start = min(candidates, key=lambda name: candidates[name][1])
    refined, energy, steps = optimizer.minimize(strain, candidates[start][0], iterations - first_steps, 1e-7)
    final_strain = _convert_to_strain(energy, neighborhoods)
    mlbench.record(start=start, iterations=candidates[start][2] + steps, strain=final_strain)
    left, _, right = np.linalg.svd(refined.T @ initial)
    return refined @ (left @ right), final_strain


def _build_torn_embedding(torn: TornLayout, dim: int) -> Embedding:
    """Rotate `torn` to its principal axes, and pad it with zeros to `dim` columns."""
    intrinsic_dim = torn.coordinates.shape[1]
    coordinates = compute_principal_components(torn.coordinates, intrinsic_dim)
    return Embedding(np.pad(coordinates, ((0, 0), (0, dim - intrinsic_dim))), seam=torn.seam)


def _convert_to_strain(energy: float, neighborhoods: TangentNeighborhoods) -> float:
    """Convert `energy` to the root-mean-square relative error of the edges."""
    return float(np.sqrt(max(energy, 0) / (neighborhoods.n * neighborhoods.intrinsic_dim)))
