import mlbench
from mlbench import Array, Dataset, InputError


@mlbench.embedding(control=True)
def true_chart(data: Dataset) -> Array:
    """Return the manifold's isometric chart, as a control that shows the best attainable scores.

    It has `intrinsic_dim` columns whatever `dim` is, and no noise. Around a hole even the chart has some
    geodesic stress, as geodesics bend there and straight lines do not. A manifold that is curved or closed
    has no such chart, and raises an error.

    Cost: O(n).
    Reference: none; a control.
    """
    if data.manifold is None:
        raise InputError(
            "This data has no known manifold, so it has no true chart. Use the control identity."
        )
    if data.chart is None:
        raise InputError(
            f"{data.manifold!r} does not unroll into a flat chart that keeps its distances, so it has no "
            "true chart. Use the control identity."
        )
    return data.chart
