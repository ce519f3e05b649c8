"""The compiled loops of brute-force queries, each over a block of rows."""

import numpy as np

from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_TILE_SIZE = 256  # points, whose columns stay in cache for all rows of a block
_CANCELLATION_RATIO = 1e-6


@compile_kernel
def count_ranks(block: Array, targets: Array, mask: Array, ranks: Array) -> None:
    """Write to `ranks[mask]` the number of entries of `block` (m x n) that precede `targets` (m x k)."""
    for row in range(len(block)):
        for column in range(targets.shape[1]):
            if mask[row, column]:
                target = targets[row, column]
                before, after, count = block[row][:target], block[row][target:], 0
                limit = after[0]
                for i in range(len(before)):
                    count += before[i] <= limit
                for i in range(len(after)):
                    count += after[i] < limit
                ranks[row, column] = count


@compile_kernel
def add_manhattan_distances(queries: Array, columns: Array, lengths: Array) -> None:
    """Add to `lengths` (m x n) the distances from `queries` (m x D) to the points in `columns` (D x n)."""
    dim, n = columns.shape
    for start in range(0, n, _TILE_SIZE):
        for row in range(len(queries)):
            query, totals = queries[row], lengths[row][start : start + _TILE_SIZE]
            for j in range(0, dim - 3, 4):  # four columns for each load and store of `totals`
                a, b, c, d = query[j], query[j + 1], query[j + 2], query[j + 3]
                w, x = columns[j][start:], columns[j + 1][start:]
                y, z = columns[j + 2][start:], columns[j + 3][start:]
                for i in range(len(totals)):
                    totals[i] = totals[i] + abs(w[i] - a) + abs(x[i] - b) + abs(y[i] - c) + abs(z[i] - d)
            for j in range(dim - dim % 4, dim):
                a, w = query[j], columns[j][start:]
                for i in range(len(totals)):
                    totals[i] += abs(w[i] - a)


@compile_kernel
def compute_sparse_distances(
    rows: Array,
    matrix: tuple[Array, Array, Array],
    transposed: tuple[Array, Array, Array],
    norms: Array,
    offsets: Array,
    is_manhattan: bool,
    lengths: Array,
) -> None:
    """Write the distances from `rows` (m) to all rows of the CSR `matrix` into `lengths`, m x n zeros.

    A distance is the sum of two `norms` (n), which are squared if Euclidean, less the terms of the columns
    that both rows store and the squared difference of `offsets` (n). It is -1 where these nearly cancel.
    """
    indptr, indices, values = matrix
    column_indptr, column_indices, column_values = transposed
    for position, row in enumerate(rows):
        totals = lengths[position]
        for entry in range(indptr[row], indptr[row + 1]):
            value, column = values[entry], indices[entry]
            entries = range(column_indptr[column], column_indptr[column + 1])
            if is_manhattan:
                sign = np.sign(value)
                for other in entries:
                    totals[column_indices[other]] += max(0.0, min(abs(value), sign * column_values[other]))
            else:
                for other in entries:
                    totals[column_indices[other]] += value * column_values[other]
        norm, offset = norms[row], offsets[row]
        for i in range(len(totals)):
            total = norm + norms[i] - 2 * totals[i] - (offset - offsets[i]) ** 2
            length = total if is_manhattan else np.sqrt(max(total, 0.0))
            totals[i] = -1.0 if total < _CANCELLATION_RATIO * (norm + norms[i]) else length
