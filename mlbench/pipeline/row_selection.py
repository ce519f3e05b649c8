"""Random subsets of rows: the split by a fraction, and each seed's under `manifold.sample_size`."""

import hashlib

import numpy as np
from scipy import sparse

from mlbench.core.dataset import Dataset
from mlbench.core.recording import record
from mlbench.errors import InputError
from mlbench.validation import Array


def split_distinct_rows(data: Dataset, fraction: float, key: str, rng: np.random.Generator) -> Array:
    """Return a mask (n) of a random `fraction` of the distinct rows, with their copies.

    `key` names the fraction in the error message.
    """
    distinct_count = data.distinct.n
    selected_count = round(fraction * distinct_count)
    if min(selected_count, distinct_count - selected_count) < 2:
        raise InputError(
            f"{key}={fraction} of {distinct_count:,} distinct rows leaves fewer than 2 in one of the two "
            "parts. Move it towards 0.5, or use more rows."
        )
    return data.to_all_rows(rng.permutation(distinct_count) < selected_count)


def select_phase_rows(data: Dataset, tuning_fraction: float, is_tuning: bool) -> Dataset:
    """Return the tuning rows of `data`, or all the others. Copies of a row are in the same part."""
    is_tuning_row = split_distinct_rows(data, tuning_fraction, "tuning_fraction", np.random.default_rng(0))
    return data.select_rows(np.flatnonzero(is_tuning_row == is_tuning))


def sample_rows(data: Dataset, sample_size: int, rng: np.random.Generator) -> Dataset:
    """Return `sample_size` random rows of `data`, drawn without replacement, in their original order."""
    if sample_size >= data.n:
        raise InputError(
            f"manifold.sample_size={sample_size} must be below the {data.n:,} available rows, or every seed "
            "would get the same ones. Lower it, or omit it to use every row."
        )
    record(available_rows=data.n, content_hash=hash_content(data))
    return data.select_rows(np.sort(rng.choice(data.n, sample_size, replace=False)))


def hash_content(data: Dataset) -> str:
    """Hash the rows that are drawn from, so that the report can tell which subsets share them."""
    points = data.points
    arrays = [points.data, points.indices, points.indptr] if sparse.issparse(points) else [points]
    digest = hashlib.sha256()
    for array in [*arrays, data.target, data.coordinates]:
        if array is not None:
            digest.update(np.ascontiguousarray(array).view(np.uint8))
    return digest.hexdigest()[:16]
