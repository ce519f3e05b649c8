import numpy as np

import mlbench
from mlbench import Array, Dataset, Score
from mlbench.runtime.parallel import limit_blas_threads
lazy from mlbench.geometry.linalg.pca import compute_orthonormal_basis, subtract_mean


@mlbench.metric(scores={"chart_error": Score(0, 1, "lower"), "affine_chart_error": Score(0, 1, "lower")})
def chart(data: Dataset, coordinates: Array) -> dict[str, float]:
    """Measure the distance from the embedding to the isometric chart: ‖fit - chart‖ / ‖centred chart‖.

    `chart_error` fits the embedding by the best similarity (shift, rotation, reflection and one scale);
    the one with fewer columns is padded with zeros, so bending into a spare dimension counts as error.
    `affine_chart_error` fits by the best affine map, which removes the stretch and shear that LLE and
    LTSA leave, and ignores spare dimensions. 0 is perfect and 1 is no relation. Both are dominated by the
    long axis: on a strip of aspect 8, losing the short one costs only 0.12. They are absent unless the
    manifold unrolls into a flat chart.

    Cost: O(n dim²).
    Reference: Schönemann, 1966; Gower, 1975.
    """
    if data.chart is None:
        return {}
    truth, embedded = subtract_mean(data.chart), subtract_mean(coordinates)
    if not truth.any():
        return {}
    if not embedded.any():
        return {"chart_error": 1.0, "affine_chart_error": 1.0}
    with limit_blas_threads():
        basis = compute_orthonormal_basis(coordinates)
        affine_residual = truth - basis @ (basis.T @ truth)
        width = max(truth.shape[1], embedded.shape[1])
        embedded /= np.abs(embedded).max()
        embedded, padded = (
            np.pad(array, ((0, 0), (0, width - array.shape[1]))) for array in (embedded, truth)
        )
        left, singular_values, right = np.linalg.svd(embedded.T @ padded)
        similarity_residual = padded - embedded @ (left @ right) * (
            singular_values.sum() / np.sum(embedded**2)
        )
        chart_norm = np.linalg.norm(truth)
        return {
            "chart_error": float(np.linalg.norm(similarity_residual) / chart_norm),
            "affine_chart_error": float(np.linalg.norm(affine_residual) / chart_norm),
        }
