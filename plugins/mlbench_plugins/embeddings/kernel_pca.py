from collections.abc import Callable

import numpy as np

import mlbench
from mlbench import Array, Auto, Distances, Embedding, InputError, Positive
from mlbench_plugins.embeddings._centered_points import CenteredPoints
from mlbench_plugins.embeddings._memory import estimate_scaling_memory
from mlbench_plugins.embeddings._out_of_sample import KernelScalingMap, compute_projection
lazy from mlbench.geometry.distances.dispatch import require_all_pairs
lazy from mlbench.geometry.linalg.packed_symmetric import PackedSymmetricMatrix
lazy from mlbench.geometry.linalg.pca import normalize_signs
lazy from mlbench.geometry.linalg.weighted_mds import compute_weighted_scaling


@mlbench.embedding(
    search_space={"embedding.bandwidth_factor": "tag(log,interval(0.1,10))"},
    memory=estimate_scaling_memory,
    remedy="Use embedding=diffusion_maps, whose kernel is sparse.",
)
def kernel_pca(
    distances: Distances,
    multiplicities: Array,
    dim: int,
    *,
    bandwidth: Positive | Auto = "auto",
    bandwidth_factor: Positive = 1.0,
) -> Embedding:
    """Embed by principal components in the feature space of a Gaussian kernel between all points.

    With K = exp(-d²/h²) and J the centring matrix, coordinate k is √λₖ vₖ for the k-th largest eigenpair
    of J K J. h is `bandwidth`, by default the root mean square distance between points; a much wider one
    gives PCA. It uses no graph, so it does not unroll a folded surface. Duplicate rows are weighted by their
    multiplicity.

    `bandwidth_factor` multiplies an automatic bandwidth, so that it can be tuned in any units.

    Cost: O(n² D) time and 4 n² bytes.
    Reference: Schölkopf, Smola and Müller, 1998.
    """
    require_all_pairs(distances, "embedding kernel_pca")
    n = distances.n
    compute_squares, square_sum = _prepare_squared_distances(distances, multiplicities)
    if bandwidth == "auto":
        row_count = multiplicities.sum()
        bandwidth = bandwidth_factor * float(np.sqrt(square_sum / (row_count * (row_count - 1))))
        mlbench.record(bandwidth=bandwidth)
    else:
        spacing = np.median(distances.query_knn(1, np.arange(0, n, 1 + n // 200))[1])
        if 2 * bandwidth < spacing:
            raise InputError(
                f"embedding.bandwidth={bandwidth:.3g} is far below the spacing of the points, so the kernel "
                f"is almost diagonal. Give {3 * spacing:.3g} or more, or leave it automatic."
            )
    scale = -1 / bandwidth**2

    def compute_feature_distances(rows: slice, columns: slice) -> Array:
        return -2 * np.expm1(scale * compute_squares(rows, columns))  # 2 - 2K

    squared_distances = PackedSymmetricMatrix.build_from_blocks(n, compute_feature_distances)
    coordinates, eigenvalues = compute_weighted_scaling(squared_distances, multiplicities, dim)
    coordinates = normalize_signs(coordinates)
    projection = compute_projection(coordinates, eigenvalues, multiplicities)
    return Embedding(
        coordinates, eigenvalues, transform=KernelScalingMap(distances, coordinates, projection, bandwidth)
    )


def _prepare_squared_distances(
    distances: Distances, multiplicities: Array
) -> tuple[Callable[[slice, slice], Array], float]:
    """Return a function for a block of squared distances, and their sum over all ordered pairs of rows."""
    if (points := CenteredPoints.from_distances(distances)) is None:
        indices = np.arange(distances.n)
        sums = distances.map_row_blocks(lambda block, _: (block.clip(0) ** 2 @ multiplicities,), None)[0]
        return (
            lambda rows, columns: distances.measure_rows(indices[columns]).T[rows] ** 2,
            float(sums @ multiplicities),
        )
    deviations = points.offsets - np.average(points.offsets, axis=0, weights=multiplicities)
    return (
        lambda rows, columns: points.compute_squares(points.offsets[rows], columns),
        float(2 * multiplicities.sum() * np.sum(multiplicities[:, None] * deviations**2)),
    )
