"""Composition of out-of-sample maps. They are classes and not closures, so that they can be pickled."""

from collections.abc import Callable, Sequence

import numpy as np

from mlbench.errors import PluginOutputError

# Lazy, because the terminal summary reads this module's constants and must not load SciPy.
lazy from mlbench.validation import Array, Matrix, validate_matrix

type Transform = Callable[[Matrix], Array]

INTERPOLATION = "interpolation"
MAP_KEY = "embedding.out_of_sample"  # in `chosen`


def get_map_name(transform: Transform) -> str:
    """Return the name under which `chosen` records `transform`."""
    return getattr(transform, "map_name", "transform")


def apply_transform(transform: Transform, queries: Matrix, column_count: int) -> Array:
    """Return `transform` of a copy of `queries`, validated as one finite row of `column_count` per query."""
    label = "The output of the embedding's transform"
    values = validate_matrix(transform(queries.copy()), label, queries.shape[0], PluginOutputError)
    if values.shape[1] != column_count:
        raise PluginOutputError(f"{label} has {values.shape[1]} columns. It must have {column_count}.")
    return np.array(values)


class ColumnTransform:
    """The `columns` of a transform with `column_count` outputs, multiplied by `factors`."""

    def __init__(
        self, transform: Transform, column_count: int, columns: Sequence[int], factors: Array | float
    ) -> None:
        self.transform, self.column_count = transform, column_count
        self.columns, self.factors = list(columns), factors
        self.map_name = get_map_name(transform)

    def __call__(self, queries: Matrix) -> Array:
        return apply_transform(self.transform, queries, self.column_count)[:, self.columns] * self.factors
