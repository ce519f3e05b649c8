import math

import numpy as np

import mlbench
from mlbench import Count, Dataset, Embedding, Score


@mlbench.metric(
    scores={"spectrum_error": Score(0, math.inf, "lower"), "spectrum_bias": Score(-1, math.inf, None)}
)
def spectrum(data: Dataset, embedding: Embedding, *, count: Count = 10) -> dict[str, float]:
    """Measure how well a method's eigenvalues estimate the manifold's Laplace-Beltrami spectrum.

    With rₖ = estimated λₖ / true λₖ - 1 over the first `count` eigenvalues, `spectrum_error` is the largest
    |rₖ| and `spectrum_bias` the mean rₖ: a bias as large as the error is a wrong scale, not a wrong shape.
    Only the eigenvalues that the trial computed count. That is `dim` of them without a selection, so compare
    trials at equal `dim`, or set `count` no higher. The scores are absent unless the method claims to
    estimate that operator and the manifold knows its spectrum (with Neumann conditions at an edge).

    Cost: O(count²), whatever n is.
    Reference: Coifman and Lafon 2006.
    """
    if data.manifold is None or embedding.eigenvalues is None or not embedding.laplace_beltrami:
        return {}
    estimated = np.asarray(embedding.eigenvalues)[:count]
    true = data.manifold.spectrum(len(estimated))
    if true is None:
        return {}
    mlbench.record(compared=len(estimated))
    errors = estimated / true - 1
    return {"spectrum_error": np.abs(errors).max(), "spectrum_bias": errors.mean()}
