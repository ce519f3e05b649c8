import numpy as np

import mlbench
from mlbench import Array, Distances


@mlbench.embedding(control=True)
def random(distances: Distances, dim: int, rng: np.random.Generator) -> Array:
    """Draw independent standard normal coordinates, as a control that shows the chance level of a score.

    Cost: O(n dim).
    Reference: none; a control.
    """
    return rng.standard_normal((distances.n, dim))
