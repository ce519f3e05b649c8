from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

import mlbench
from mlbench import Affinity, Distances, Graph, Operator, Spectrum, graph_laplacian
from mlbench_plugins.embeddings._out_of_sample import NewRowEdges, NystromMap


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    if parameters["laplacian"] == "random_walk":
        return []
    return ["The Laplacian is not the paper's, whose generalised eigenproblem is laplacian=random_walk."]


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))"}, spectral=True, departures=_list_departures
)
def laplacian_eigenmaps(
    distances: Distances,
    graph: Graph,
    affinity: Affinity,
    *,
    laplacian: Literal["random_walk", "symmetric", "unnormalized"] = "random_walk",
) -> Operator:
    """Embed by the smoothest functions on the graph: those that minimise Σ Kᵢⱼ (yᵢ - yⱼ)².

    With D the row sums of the kernel K, they are the eigenvectors of `laplacian`: I - D⁻¹K
    (`random_walk`), I - D^-½ K D^-½ (`symmetric`) or D - K (`unnormalized`). The eigenvalues are that
    matrix's, without units. All three depend on the sampling density, which `diffusion_maps` normalises.

    Cost: about O(n^1.5) on a surface, for one sparse factorisation.
    Reference: Belkin and Niyogi, 2003.
    """
    matrix, degrees = graph_laplacian(affinity.matrix)

    def convert_to_symmetric(walk_spectrum: Spectrum) -> Spectrum:
        return replace(
            walk_spectrum, vectors=walk_spectrum.vectors * np.sqrt(degrees / degrees.mean())[:, None]
        )

    def create_map(spectrum: Spectrum) -> NystromMap:
        ones, mean_degree = np.ones(graph.n), degrees.mean() if laplacian == "symmetric" else None
        mass_ratios = None if laplacian == "unnormalized" else ones
        return NystromMap(spectrum, NewRowEdges(distances, graph), affinity, ones, mass_ratios, mean_degree)

    extend = None if affinity.widths is None else create_map
    mass = None if laplacian == "unnormalized" else degrees
    finish = convert_to_symmetric if laplacian == "symmetric" else None
    remedy = "Raise kernel.bandwidth; if the graph is complete, lower neighbors.k."
    return Operator(matrix, mass, finish, nullity=0, remedy=remedy, extend=extend)
