import logging
import warnings
from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, Auto, Count, Distances, Positive, Range
from mlbench_plugins.embeddings._memory import estimate_phate_memory
lazy from mlbench.geometry.distances.dispatch import require_all_pairs, require_dense_points
lazy from mlbench.geometry.linalg.pca import subtract_mean


@mlbench.embedding(
    search_space={"embedding.knn": "tag(log,int(interval(3,50)))", "embedding.gamma": "interval(0,1)"},
    requires=("phate",),
    extra="phate",
    memory=estimate_phate_memory,
    departures=[
        "The last step is the package's default, metric MDS by stochastic gradient descent, and not SMACOF.",
        "Under the cosine and correlation distances the kernel uses the chords between normalised rows. "
        "Under the Manhattan distance the reduction to 100 principal components is omitted.",
    ],
)
def phate(
    distances: Distances,
    dim: int,
    rng: np.random.Generator,
    *,
    knn: Count = 5,
    decay: Positive = 40.0,
    time: Count | Auto = "auto",
    gamma: Annotated[float, Range(at_least=-1, at_most=1)] = 1.0,
) -> Array:
    """Embed by the phate package's PHATE, at its defaults and on its own graph.

    The kernel is exp(-(d/σᵢ)^`decay`), with σᵢ the distance to neighbour number `knn`. The diffusion operator
    is raised to the power `time` (automatic: the knee of its von Neumann entropy), and metric MDS embeds the
    distances between its rows' logarithms (`gamma` 1) or square roots (0). Beyond 2,000 points the package
    uses landmarks, and beyond 100 columns principal components. `neighbors` and `kernel` do not apply.

    Cost: O(min(n, 2000)³) and a neighbour search.
    Reference: Moon et al., 2019.
    """
    from phate import PHATE

    label = "embedding phate"
    require_all_pairs(distances, label)
    if distances.n < (min_n := max(knn + 2, dim + 1, 4)):
        raise mlbench.InputError(
            f"{label} needs {min_n} points for embedding.knn={knn} and dim={dim}, and there are "
            f"{distances.n}. Use more points, or lower one of them."
        )
    if distances.name == "precomputed":
        matrix = distances.matrix
    else:
        matrix = subtract_mean(require_dense_points(distances, label, warn=False))
    options_by_distance: dict[str, dict[str, str | None]] = {
        "precomputed": {"knn_dist": "precomputed_distance"},
        "manhattan": {"knn_dist": "cityblock", "n_pca": None},
    }
    model = PHATE(
        n_components=dim,
        knn=knn,
        decay=decay,
        t=time,
        gamma=gamma,
        random_state=int(rng.integers(2**31)),
        verbose=0,
        **options_by_distance.get(distances.name, {}),
    )
    logger = logging.getLogger("graphtools")
    logger.addFilter(_reissue_as_warning)
    try:
        # The library compares distances with absolute thresholds. A power of two rescales without rounding.
        coordinates = model.fit_transform(np.ldexp(matrix, -np.frexp(np.abs(matrix).max())[1]))
    finally:
        logger.removeFilter(_reissue_as_warning)
    if time == "auto":
        mlbench.record(time=int(model.optimal_t))
    return coordinates


def _reissue_as_warning(record: logging.LogRecord) -> bool:
    """Turn the library's log record, which it would print, into a warning that is stored with the trial."""
    warnings.warn(f"phate: {record.getMessage().strip()}", stacklevel=1)
    return False
