import mlbench
from mlbench import Array


@mlbench.embedding(control=True)
def identity(points: Array) -> Array:
    """Return the points unchanged, as a control that shows the scores of the input itself.

    It keeps all D columns whatever `dim` is. After a `denoise` stage, they are the denoised points.

    Cost: none.
    Reference: none; a control.
    """
    return points
