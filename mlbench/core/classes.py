"""The encoding of a column of class labels as integers."""

import numpy as np

from mlbench.validation import Array

MISSING = -1


def encode_classes(column: Array) -> tuple[Array, Array]:
    """Return the sorted classes of `column`, and each row's index among them.

    The index is `MISSING` for None, NaN and a blank string.
    """
    if column.dtype.kind in "biuf":
        is_labeled = ~np.isnan(column)
    else:
        if column.dtype.kind == "O":
            # NaN and NaT are the only values that differ from themselves.
            column = np.array(["" if value is None or value != value else str(value) for value in column])
        column = column.astype(str)
        is_labeled = np.strings.strip(column) != ""
    codes = np.full(len(column), MISSING)
    classes, codes[is_labeled] = np.unique(column[is_labeled], return_inverse=True)
    return classes, codes


def merge_classes(column: Array, first: Array, inverse: Array) -> Array:
    """Return the most frequent class of each group of rows, or a missing value where classes tie.

    `first` is each group's first row of `column`, and `inverse` is each row's group.
    """
    classes, codes = encode_classes(column)
    if (codes == codes[first][inverse]).all():
        return column[first]
    is_labeled = codes != MISSING
    pairs, counts = np.unique([inverse[is_labeled], codes[is_labeled]], axis=1, return_counts=True)
    max_counts = np.zeros(len(first), int)
    np.maximum.at(max_counts, pairs[0], counts)
    groups, winners = pairs[:, counts == max_counts[pairs[0]]]
    is_unique = np.bincount(groups)[groups] == 1
    merged = (
        np.full(len(first), "", classes.dtype) if classes.dtype.kind == "U" else np.full(len(first), np.nan)
    )
    merged[groups[is_unique]] = classes[winners[is_unique]]
    return merged
