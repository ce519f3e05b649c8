import numpy as np

import mlbench
from mlbench import Array, Embedding
from mlbench.runtime.parallel import limit_blas_threads
lazy from mlbench.geometry.linalg.pca import project_about_mean


@mlbench.embedding
def random_projection(points: Array, dim: int, rng: np.random.Generator) -> Embedding:
    """Project orthogonally on a uniformly random subspace.

    A projection from D to m = `dim` dimensions shrinks distances by about √(m/D), so the result is
    multiplied by √(D/m). With probability at least 1 - 1/n, every squared distance is then within a factor
    1 ± ε of the original, once m ≥ 6 ln n / (ε²/2 - ε³/3). At m = 2 or 3 that bound is vacuous. With
    m ≥ D the map is a rotation, and the coordinates past D are zero.

    Cost: O(n D dim).
    Reference: Johnson and Lindenstrauss, 1984; Dasgupta and Gupta, 2003; Baraniuk and Wakin, 2009.
    """
    ambient_dim = points.shape[1]
    rank, axes = min(dim, ambient_dim), np.zeros((ambient_dim, dim))
    with limit_blas_threads():
        basis, triangular_factor = np.linalg.qr(rng.standard_normal((ambient_dim, rank)))
        axes[:, :rank] = basis * np.sign(np.diag(triangular_factor)) * np.sqrt(ambient_dim / rank)
    return Embedding(project_about_mean(points, axes), axes=axes)
