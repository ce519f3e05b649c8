import numpy as np

import mlbench
from mlbench import Array, Distances, Embedding
from mlbench_plugins.embeddings._linear import fit_principal_axes
from mlbench_plugins.embeddings._memory import estimate_classical_mds_memory
from mlbench_plugins.embeddings._out_of_sample import ScalingMap, compute_projection
lazy from mlbench.geometry.distances.dispatch import require_all_pairs
lazy from mlbench.geometry.distances.layout import pack_squared_distances
lazy from mlbench.geometry.linalg.pca import normalize_signs
lazy from mlbench.geometry.linalg.weighted_mds import compute_weighted_scaling


@mlbench.embedding(memory=estimate_classical_mds_memory)
def classical_mds(distances: Distances, multiplicities: Array, dim: int) -> Embedding:
    """Embed by classical multidimensional scaling of the data's distances.

    With S the squared distances and J the centring matrix, coordinate k is √λₖ vₖ for the k-th largest
    eigenpair of B = -½ J S J. For Euclidean features B = X Xᵀ with the centred points X, so the coordinates
    are those of `pca`, and are computed that way. `eigenvalues` are B's; past the positive ones they and the
    coordinates are zero.
    Duplicate rows are weighted by their multiplicity.

    Cost: O(n D min(n, D)); no n x n matrix unless D > n. Under another distance, 4 n² bytes.
    Reference: Torgerson, 1952; Gower, 1966.
    """
    label = "embedding classical_mds"
    if distances.name != "euclidean":
        require_all_pairs(distances, label)
        coordinates, values = compute_weighted_scaling(pack_squared_distances(distances), multiplicities, dim)
        coordinates = normalize_signs(coordinates)
        projection = compute_projection(coordinates, values, multiplicities)
        return Embedding(coordinates, values, transform=ScalingMap(distances, coordinates, projection))
    coordinates, axes = fit_principal_axes(distances, multiplicities, dim, label)
    return Embedding(coordinates, np.sum(multiplicities[:, None] * coordinates**2, axis=0), axes=axes)
