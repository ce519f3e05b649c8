from functools import partial
from typing import Annotated

lazy from scipy import sparse

import mlbench
from mlbench import Distances, Graph, Operator, Range
from mlbench_plugins.embeddings._alignment import gather_patch_points, get_neighborhood_key
from mlbench_plugins.embeddings._memory import estimate_lle_memory
from mlbench_plugins.embeddings._out_of_sample import NewRowEdges, ReconstructionMap
lazy from mlbench.geometry.distances.dispatch import get_euclidean_points
lazy from mlbench.geometry.local.patches import Patches


@mlbench.embedding(
    search_space={
        "neighbors.k": "tag(log,int(interval(5,50)))",
        "embedding.reg": "tag(log,interval(1e-6,1))",
    },
    spectral=True,
    memory=estimate_lle_memory,
)
def lle(
    distances: Distances, graph: Graph, *, reg: Annotated[float, Range(at_least=1e-10)] = 1e-3
) -> Operator:
    """Embed by preserving the weights that reconstruct each point from its neighbours (LLE).

    Row i of W sums to 1 and minimises ‖xᵢ - Σⱼ Wᵢⱼxⱼ‖² + `reg` Σⱼ‖xⱼ - xᵢ‖² ‖Wᵢ‖². The embedding is the
    lowest eigenvectors of (I - W)ᵀ(I - W), each with variance 1. Where k exceeds the manifold's dimension,
    `reg` determines the weights, and the result depends on it.

    Cost: O(n k² D), and a sparse eigenproblem: about O(n^1.5) on a surface, O(n²) or more in high dimension.
    Reference: Roweis and Saul, 2000.
    """
    patches = Patches.from_neighbors(graph.indices, graph.indptr)
    points, local_patches = gather_patch_points(distances, patches, "embedding lle")
    residuals = -local_patches.compute_reconstruction_weights(points, reg)
    residuals[patches.indptr[:-1]] = 1
    remedy = f"Raise {get_neighborhood_key(graph)} or embedding.reg, or use embedding=modified_lle."
    return Operator(
        patches.assemble_matrix(residuals[:, None]),
        guide=get_euclidean_points(distances),
        remedy=remedy,
        extend=partial(ReconstructionMap, edges=NewRowEdges(distances, graph), reg=reg),
        root=sparse.csr_array((residuals, patches.members, patches.indptr), (graph.n, graph.n)),
    )
