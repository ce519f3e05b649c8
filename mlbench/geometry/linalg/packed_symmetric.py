"""Packed storage of a dense symmetric matrix, in half the memory."""

from collections.abc import Callable

import numpy as np

from mlbench.runtime.buffer_pool import buffer_pool
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

PANEL_WIDTH = 64


def estimate_packed_bytes(n: int) -> int:
    """Return an upper bound on the bytes that a `PackedSymmetricMatrix` of n rows allocates."""
    return 4 * (n + PANEL_WIDTH) * (n + 2 * PANEL_WIDTH)


class PackedSymmetricMatrix:
    """The lower triangle of a symmetric n x n matrix, as panels of PANEL_WIDTH columns.

    The matrix is padded with zeros to full panels, and a panel runs from its diagonal block down.
    Entry (i, j), for j in panel p and i at or below that block, is
    `rows[row_offsets[p] + i, j % PANEL_WIDTH]`. The entries of a new matrix are uninitialized.
    """

    def __init__(self, n: int) -> None:
        self.n = n
        self.panel_count = -(-n // PANEL_WIDTH)
        self.padded_size = self.panel_count * PANEL_WIDTH
        first_rows = np.arange(self.panel_count) * PANEL_WIDTH
        ends = np.cumsum(self.padded_size - first_rows)
        self.row_offsets = ends - self.padded_size
        self.rows = _align_rows(buffer_pool.allocate_array(int(ends[-1]) * PANEL_WIDTH + 8))
        for index in range(self.panel_count):
            self.get_panel(index)[n - index * PANEL_WIDTH :] = 0.0
        self.get_panel(self.panel_count - 1)[:] = 0.0

    @classmethod
    def build_from_blocks(
        cls, n: int, compute_block: Callable[[slice, slice], Array]
    ) -> PackedSymmetricMatrix:
        """Build the matrix from `compute_block`, which maps a row and a column slice to a submatrix."""
        matrix = cls(n)

        def fill_panel(panel: int, _: int) -> None:
            first_row = panel * PANEL_WIDTH
            values = compute_block(slice(first_row, n), slice(first_row, min(first_row + PANEL_WIDTH, n)))
            matrix.get_panel(panel)[: n - first_row, : values.shape[1]] = values

        map_blocks(fill_panel, matrix.panel_count, 1)
        return matrix

    def get_panel(self, index: int) -> Array:
        """Return a writable view of panel `index`, from its diagonal block down."""
        return self.rows[
            self.row_offsets[index] + index * PANEL_WIDTH : self.row_offsets[index] + self.padded_size
        ]

    def get_entries(self, i: Array, j: Array) -> Array:
        """Return the entries at rows `i` and columns `j`, broadcast together."""
        column = np.minimum(i, j)
        return self.rows[self.row_offsets[column // PANEL_WIDTH] + np.maximum(i, j), column % PANEL_WIDTH]

    def take(self, row_indices: Array) -> Array:
        """Return the full rows (m x n) at `row_indices` (m), which must be ascending."""
        result = np.empty((len(row_indices), self.padded_size))
        bounds = np.searchsorted(row_indices, np.arange(self.panel_count + 1) * PANEL_WIDTH)
        for index in range(self.panel_count):
            panel, first_row = self.get_panel(index), index * PANEL_WIDTH
            first, last = bounds[index], bounds[index + 1]
            result[first:, first_row : first_row + PANEL_WIDTH] = panel[row_indices[first:] - first_row]
            for i in range(first, last):
                result[i, first_row:] = panel[:, row_indices[i] - first_row]
        return result[:, : self.n]


def allocate_aligned_zeros(row_count: int) -> Array:
    """Allocate zeros (`row_count` x PANEL_WIDTH) aligned to a cache line, for fast vector loads."""
    return _align_rows(np.zeros(row_count * PANEL_WIDTH + 8))


def _align_rows(buffer: Array) -> Array:
    """Return all but 8 values of `buffer` as rows of PANEL_WIDTH that start at a cache line."""
    offset = -buffer.ctypes.data % 64 // 8
    return buffer[offset : offset + len(buffer) - 8].reshape(-1, PANEL_WIDTH)
