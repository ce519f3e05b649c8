import logging

import numpy as np
lazy import numba

import mlbench
from mlbench import Array, Count, Distances, Positive
from mlbench.runtime.parallel import get_thread_count
from mlbench_plugins.embeddings._memory import estimate_pacmap_memory
lazy from mlbench.geometry.distances.dispatch import require_dense_points
lazy from mlbench.geometry.linalg.pca import normalize_to_float32

_MAX_DIM = 100  # the principal components that the library keeps
_MAX_SINGLE_THREAD_POINTS = 10_000
_MIN_POINTS = 7  # a point's scale is its mean distance to neighbours 4 to 6


@mlbench.embedding(
    search_space={
        "embedding.near_count": "tag(log,int(interval(5,50)))",
        "embedding.mid_near_ratio": "tag(log,interval(0.1,2))",
    },
    requires=("pacmap",),
    extra="pacmap",
    notice="pacmap compiles on its first use, which can take a minute.",
    departures=[
        "The points are centred and scaled into [-1, 1] first, because the package's initialisation depends "
        "on their units beyond 100 columns.",
        "Under the cosine and correlation distances it uses the chords between normalised rows. Under the "
        "Manhattan distance the reduction to 100 principal components is omitted.",
    ],
    memory=estimate_pacmap_memory,
)
def pacmap(
    distances: Distances,
    dim: int,
    rng: np.random.Generator,
    *,
    near_count: Count = 10,
    mid_near_ratio: Positive = 0.5,
    further_ratio: Positive = 2.0,
) -> Array:
    """Embed by the pacmap package's PaCMAP, at its defaults and with its own neighbour search.

    Each point attracts `near_count` neighbours and `mid_near_ratio` times as many mid-near points, and
    repels `further_ratio` times as many random ones. Their weights change over 450 steps from the principal
    components. It needs features, and `neighbors` and `kernel` do not apply. It keeps neighbours, not
    distances.

    Cost: O(n x near_count) a step, and a neighbour search.
    Reference: Wang, Huang, Rudin and Shaposhnik, 2021.
    """
    from pacmap import PaCMAP

    label = "embedding pacmap"
    points = normalize_to_float32(require_dense_points(distances, label, warn=False))
    mid_near_count, further_count = round(near_count * mid_near_ratio), round(near_count * further_ratio)
    if dim > _MAX_DIM:
        raise mlbench.InputError(f"{label} embeds in at most {_MAX_DIM} dimensions, not dim={dim}.")
    if further_count == 0:
        raise mlbench.InputError(
            f"embedding.further_ratio={further_ratio:g} of embedding.near_count={near_count} rounds to no "
            "repelled pairs. Raise one of them."
        )
    # With fewer points the library would change the pair counts, or sample distinct pairs forever.
    if distances.n < (min_n := near_count + mid_near_count + further_count + _MIN_POINTS):
        raise mlbench.InputError(
            f"{label} needs {min_n} points for embedding.near_count={near_count} and its ratios, and there "
            f"are {distances.n}. Use more points, or lower embedding.near_count."
        )
    is_manhattan = distances.name == "manhattan"
    logger = logging.getLogger("pacmap.pacmap")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it logs a warning for every seeded run
    # numba's threads synchronise at every step, which on shared cores costs more than a small step.
    previous_thread_count = numba.get_num_threads()
    thread_count = get_thread_count() if distances.n > _MAX_SINGLE_THREAD_POINTS else 1
    numba.set_num_threads(min(thread_count, previous_thread_count))
    try:
        model = PaCMAP(
            n_components=dim,
            n_neighbors=near_count,
            MN_ratio=mid_near_ratio,
            FP_ratio=further_ratio,
            distance="manhattan" if is_manhattan else "euclidean",
            apply_pca=not is_manhattan,
            random_state=int(rng.integers(2**30)),  # the library adds row indices to it, in 32 bits
        )
        return model.fit_transform(np.pad(points, ((0, 0), (0, max(0, dim - points.shape[1])))))
    finally:
        numba.set_num_threads(previous_thread_count)
        logger.setLevel(level)
