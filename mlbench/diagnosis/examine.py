"""`diagnose` and `intrinsic_dimension`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mlbench.core.neighborhoods import find_neighborhoods
from mlbench.diagnosis.findings import find_localized, find_lost_region, find_random, find_repeats
from mlbench.diagnosis.result import Diagnosis
from mlbench.errors import InputError, format_suggestion
from mlbench.geometry.distances.dimension import estimate_data_dimension
from mlbench.geometry.local import dimension, neighbor_dimension
from mlbench.geometry.rep.collapse import compute_local_ranks
from mlbench.geometry.rep.injectivity import measure_injectivity
from mlbench.geometry.rep.residuals import compute_dsilva_residuals
from mlbench.pipeline.inputs import to_dataset, validate_coordinates, validate_intrinsic_dim
from mlbench.pipeline.settings import bind_scalars

_MIN_LOCAL_OVERLAP = 0.3  # two of six neighbours: one can be chance
_ESTIMATORS: dict[str, Callable[[Any], float | None]] = {
    "local_pca": dimension.estimate_gap_dimension,
    "likelihood": neighbor_dimension.estimate_likelihood_dimension,
    "correlation": neighbor_dimension.estimate_correlation_dimension,
}
_METHODS = ("auto", *_ESTIMATORS)
_CAVEATS = {
    "approximate": "is approximate: local PCA shows no clear gap, so noise and curvature may be counted",
    "lower bound": "is only a lower bound, counting noise: the sample is too small to show a higher one",
}


def diagnose(points: Any, coordinates: Any, intrinsic_dim: int | None = None) -> Diagnosis:
    """Test whether an embedding has lost a direction of the data, superimposed distant regions, or torn it.

    Args:
        points: An n x D array or a `Dataset`.
        coordinates: An n x dim array or an `Embedding`.
        intrinsic_dim: The manifold's dimension; by default the known one, or else an estimate.

    Returns:
        A `Diagnosis`. Print it for a summary; `collapsed` is True, False, or None below 32 distinct points.
    """
    full_data = to_dataset(points)
    coordinates = full_data.to_distinct(validate_coordinates(coordinates, full_data))
    data = full_data.distinct
    known_dim = bind_scalars({"intrinsic_dim": intrinsic_dim})["intrinsic_dim"]
    if known_dim is None and data.manifold is not None:
        known_dim = data.manifold.intrinsic_dim
    validate_intrinsic_dim(known_dim, data.points.shape[1])
    estimate = (
        dimension.DimensionEstimate(known_dim) if known_dim else estimate_data_dimension(data.distances)
    )
    intrinsic_dim = estimate.value
    residuals = compute_dsilva_residuals(coordinates)
    repeats = find_repeats(coordinates, residuals)
    result = Diagnosis(
        data.n,
        intrinsic_dim,
        known_dim is None,
        residuals,
        repeats={k: sources for k, sources in repeats.items() if sources},
        constant=tuple(k for k, sources in repeats.items() if not sources),
        dimension_status=None if known_dim else estimate.status,
    )
    neighborhoods = find_neighborhoods(data)
    if neighborhoods is None:
        return result
    ranks = compute_local_ranks(neighborhoods, coordinates, intrinsic_dim)
    injectivity = measure_injectivity(neighborhoods, coordinates)
    rows = neighborhoods.rows[: len(ranks.local)]
    input_rows = neighborhoods.rows if full_data.first is None else full_data.first[neighborhoods.rows]
    order = np.argsort(rows)
    return replace(
        result,
        collapsed=ranks.collapsed,
        rank=ranks.median,
        threshold=ranks.threshold,
        rows=input_rows[order],
        local_rank=ranks.local[order],
        random=tuple(k for k in find_random(coordinates, neighborhoods) if k not in repeats),
        localized=find_localized(coordinates),
        overlap_fraction=injectivity.overlap_fraction,
        tear_fraction=injectivity.tear_fraction,
        overlap_rows=np.sort(input_rows[: len(rows)][injectivity.local_overlap > _MIN_LOCAL_OVERLAP]),
        tear_rows=np.sort(input_rows[injectivity.tear_mask]),
        region=find_lost_region(data, coordinates, rows, ranks.local < ranks.threshold),
    )


def intrinsic_dimension(points: Any, method: str = "auto") -> float:
    """Estimate the dimension of the manifold near which the points lie.

    Args:
        points: An n x D array or a `Dataset`.
        method: "local_pca" counts the local principal components before a clear gap, at the finest scale
            that has one, so it is robust to noise. "likelihood" (MacKay and Ghahramani's variant of Levina
            and Bickel's) and "correlation" (Grassberger and Procaccia) give fractions, and count noise as
            dimensions. "auto" is the integer that `embed` and `diagnose` assume: the gap if there is one,
            or else the rounded likelihood estimate.

    Returns:
        The estimated dimension.

    Warns:
        UserWarning: If the estimate is only a lower bound, or "auto" finds no clear gap.

    Raises:
        InputError: If there are too few distinct points, or "local_pca" finds no gap.
    """
    if not isinstance(method, str) or method not in _METHODS:
        raise InputError(f"There is no method {method!r}. {format_suggestion(str(method), _METHODS)}")
    distances = to_dataset(points).distinct.distances
    if distances.n < dimension.MIN_POINTS:
        raise InputError(
            f"A dimension needs {dimension.MIN_POINTS} distinct points, and there are {distances.n}. "
            "Give more."
        )
    value: float | None
    if method == "auto":
        estimate = estimate_data_dimension(distances)
        value, status = estimate.value, estimate.status
    elif distances.local_points is None:
        raise InputError(
            f"method={method!r} needs dense features, or distances that Euclidean coordinates reproduce. "
            'Use method="auto", which needs only the distances to neighbours.'
        )
    elif (value := _ESTIMATORS[method](distances.local_points)) is None:
        raise InputError(
            "Local PCA shows no clear gap at any scale: the data is too sparse or too noisy. "
            'Try method="likelihood".'
        )
    elif method != "local_pca" and neighbor_dimension.is_undersampled(value, distances.n):
        status = "lower bound"
    else:
        return value
    if status in _CAVEATS:
        warnings.warn(f"The estimated dimension {value:.3g} {_CAVEATS[status]}.", stacklevel=2)
    return value
