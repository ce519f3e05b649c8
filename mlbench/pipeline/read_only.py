"""Read-only stage results: plugins share them, so no array may be writable."""

import dataclasses
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.core.manifold import Manifold
from mlbench.validation import make_read_only_view


def make_read_only(value: Any) -> Any:
    """Return `value` with every array read-only and C-ordered, as if loaded from the cache."""
    if isinstance(value, np.ndarray):
        return make_read_only_view(np.asarray(value, order="C"))
    if sparse.issparse(value):
        matrix = sparse.csr_array(value)
        matrix.sum_duplicates()  # SciPy would otherwise sort the indices in place on first use
        matrix.data, matrix.indices, matrix.indptr = map(
            make_read_only, (matrix.data, matrix.indices, matrix.indptr)
        )
        return matrix
    if isinstance(value, dict):
        return {name: make_read_only(item) for name, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Manifold):
        fields = {
            field.name: make_read_only(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
        return dataclasses.replace(value, **fields)
    return value
