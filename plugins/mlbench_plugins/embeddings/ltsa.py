import mlbench
from mlbench import Distances, Graph, Operator
from mlbench_plugins.embeddings._alignment import (
    PATCH_GROWTH_DEPARTURE,
    build_alignment_operator,
    build_tangent_patches,
    gather_patch_points,
)
from mlbench_plugins.embeddings._memory import estimate_tangent_patch_memory


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))"},
    spectral=True,
    local_degree=1,
    departures=[PATCH_GROWTH_DEPARTURE],
    memory=estimate_tangent_patch_memory,
)
def ltsa(distances: Distances, graph: Graph, intrinsic_dim: int) -> Operator:
    """Embed by local tangent space alignment: coordinates that are affine in each patch's tangent space.

    A patch is a point with its neighbours. Gᵢ is an orthonormal basis of the constant and the patch's
    `intrinsic_dim` principal coordinates. The embedding is the lowest eigenvectors of Σ (I - GᵢGᵢᵀ), each
    with variance 1, so it recovers a flat chart up to an affine map. It needs k > `intrinsic_dim`.

    Cost: O(n k² D), and a sparse eigenproblem: about O(n^1.5) on a surface.
    Reference: Zhang and Zha, 2004.
    """
    patches = build_tangent_patches(graph, intrinsic_dim, min_neighbors=intrinsic_dim + 1)
    points, local_patches = gather_patch_points(distances, patches, "embedding ltsa")
    basis = patches.compute_polynomial_basis(local_patches.fit_pca(points, intrinsic_dim), is_quadratic=False)
    matrix = patches.assemble_matrix(basis, signs=-1.0, diagonal=1.0)
    return build_alignment_operator(matrix, distances, graph, intrinsic_dim)
