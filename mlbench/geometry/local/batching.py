"""Process variable-length lists in dense batches of equal length."""

from collections.abc import Callable

import numpy as np

from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_BATCH_ELEMENTS = 1 << 17  # a batch of this many doubles fits in the CPU cache


def run_in_batches(
    process_batch: Callable[[Array, Array], None], indptr: Array, width: int = 0, order: Array | None = None
) -> None:
    """Call `process_batch(rows, positions)` on batches of non-empty lists of equal length, in parallel.

    `indptr` delimits the lists. `rows` are the indices of a batch's lists, and `positions` (rows x length)
    index their entries in the flat array. `width`, the number of values per entry, sets the batch size.
    Lists of equal length are visited in `order`, a permutation; the default is ascending.
    """
    lengths = np.diff(indptr)
    order = np.arange(len(lengths)) if order is None else order
    order = order[np.argsort(lengths[order], kind="stable")]
    batches: list[Array] = []
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        if len(rows) and (length := int(lengths[rows[0]])):
            batch_size = max(1, _BATCH_ELEMENTS // (length * max(width, 8)))
            batches += [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]

    def run_batch(index: int, _: int) -> None:
        rows = batches[index]
        process_batch(rows, indptr[rows, None] + np.arange(lengths[rows[0]]))

    map_blocks(run_batch, len(batches), 1)
