import mlbench
from mlbench import Array, Distances, Embedding
from mlbench_plugins.embeddings._linear import fit_principal_axes
from mlbench_plugins.embeddings._memory import estimate_pca_memory


@mlbench.embedding(memory=estimate_pca_memory)
def pca(distances: Distances, multiplicities: Array, dim: int) -> Embedding:
    """Project on the principal components: the linear map that preserves the most variance.

    The centred points are projected on the `dim` leading eigenvectors of their covariance. If the data
    span fewer than `dim` directions, the remaining coordinates are zero. Duplicate rows are weighted by their
    multiplicity.

    Cost: O(n D min(n, D)).
    Reference: Pearson, 1901; Hotelling, 1933.
    """
    coordinates, axes = fit_principal_axes(distances, multiplicities, dim, "embedding pca")
    return Embedding(coordinates, axes=axes)
