"""Neighbor search and rank counting over all pairs, from matrix products of tiles of points."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlbench.geometry.neighbors import quantized_products
from mlbench.geometry.neighbors.candidate_buffer import allocate_buffer, prune_rows, search_tile
from mlbench.geometry.neighbors.distance_kernels import compute_squared_lengths
from mlbench.geometry.neighbors.kd_tree import VECTOR_WIDTH
from mlbench.geometry.neighbors.rank_kernels import RankCounts, count_tile, get_squared_radii, reorder_targets
from mlbench.geometry.neighbors.search_kernels import NeighborLists
from mlbench.geometry.neighbors.tiling import MAX_TILE_SIZE, Tiling, schedule_symmetric_pairs, split_evenly
from mlbench.geometry.neighbors.vector_intrinsics import MASK_WIDTH, TRANSPOSE_WIDTH
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_SAMPLE_SIZE = 512
_MIN_TASK_COUNT = 4
_MIN_QUANTIZED_QUERY_COUNT = 2000  # fewer do not repay the rounding and the compilation
_MAX_QUANTIZATION_ERROR = 2e-3  # relative to the d² of near points


class _Tile(NamedTuple):
    """Consecutive points or queries in their order."""

    start: int
    indices: Array
    queries: Array  # `indices`, with -1 for each that is not pending
    offsets: Any  # from the data's center: an array, or `QuantizedPoints`
    squares: Array  # the squared norms of `offsets`
    norms: Array  # the part of `squares` that the kernels add in float32
    centroid: Array


class BruteForce:
    """All pairs of the `pending` queries and the points of `output`, divided by `tiling`.

    Rank counts need a tiling in the tree's order. With `is_symmetric`, the queries are the points, one
    product serves both points of a pair, and the tiling's gaps rule out distant tiles.
    """

    def __init__(
        self, output: NeighborLists | RankCounts, tiling: Tiling, pending: Array, is_symmetric: bool
    ) -> None:
        self._output, points, queries = output, output.points, output.queries
        n, dim = points.shape
        sample = np.random.default_rng(0).integers(n, size=(2, _SAMPLE_SIZE), dtype=np.int32)
        center_sample = points[sample[0, :63]]
        self._center = np.partition(center_sample, 31, axis=0)[31]
        median_square = np.sort(((center_sample - self._center) ** 2).sum(axis=1))[31]
        sample_squares = np.empty(_SAMPLE_SIZE)
        compute_squared_lengths(points, sample[0], sample[1], sample_squares)
        near_square = np.sort(np.where(sample[0] == sample[1], np.inf, sample_squares))[_SAMPLE_SIZE // 100]
        # float32 is twice as fast, unless its error would make too many exact distances necessary.
        is_float32_enough = 1e-20 <= median_square < 1e5 * near_square / dim and (
            queries is points or np.abs(queries).max() <= 1e15
        )
        self._dtype = np.float32 if is_float32_enough else np.float64
        # This times the sum of two squared norms bounds the error of their d². It is subtracted in advance,
        # so an estimate is below d², by at most twice as much.
        self._relative_error = (dim + 10) * float(np.finfo(self._dtype).eps) / 2 * 1.01
        # A search has few points near each limit, so it tolerates a larger error than a rank count.
        quantization_error = quantized_products.compute_error_bound(dim)
        self._is_quantized = (
            isinstance(output, NeighborLists)
            and is_float32_enough
            and len(pending) >= _MIN_QUANTIZED_QUERY_COUNT
            and quantization_error * median_square < _MAX_QUANTIZATION_ERROR * near_square
            and quantized_products.is_supported()
        )
        self._relative_error += quantization_error if self._is_quantized else 0.0
        self._tiling, self._is_symmetric = tiling, is_symmetric
        self._is_pending = np.zeros(max(len(queries), n), bool)
        self._is_pending[pending] = True
        self._point_tiles = self._build_tiles(points, tiling)
        if is_symmetric:
            self._query_tiles = self._point_tiles
        else:  # few queries of many points must still run in parallel
            query_tiling = split_evenly(pending, min(len(self._point_tiles), _MIN_TASK_COUNT))
            self._query_tiles = self._build_tiles(queries, query_tiling)

    def fill_output(self) -> None:
        """Fill the lists or counts of the pending queries."""
        if isinstance(self._output, NeighborLists):
            self._fill_lists(self._output)
        else:
            self._count_ranks(self._output)

    def _fill_lists(self, lists: NeighborLists) -> None:
        # |y|² ≤ 2|x|² + 2d² bounds the error without the candidate's norm.
        error_scale, error_factor = 6 * self._relative_error, 1 / (1 - 4 * self._relative_error)
        buffers = [
            allocate_buffer(lists, tile.queries, error_scale * tile.squares, error_factor)
            for tile in self._query_tiles
        ]
        no_queries = allocate_buffer(lists, np.full(MAX_TILE_SIZE, -1), np.zeros(0), error_factor)
        limits = np.full(len(buffers), np.inf)

        def search_pair(i: int, j: int, products: Array, is_mutual: bool) -> None:
            rows, columns = self._query_tiles[i], self._point_tiles[j]
            search_tile(
                lists,
                products,
                *(buffers[i], rows.indices, rows.norms),
                *(buffers[j] if is_mutual else no_queries, columns.indices, columns.norms),
                np.empty(len(columns.indices) + MASK_WIDTH, np.float32),
            )
            for tile in (i, j) if is_mutual else (i,):
                limits[tile] = buffers[tile].limits.max()

        self._visit_pairs(search_pair, limits)
        map_blocks(
            lambda i, _: prune_rows(lists, buffers[i], 0, len(buffers[i].queries), True), len(buffers), 1
        )

    def _count_ranks(self, counts: RankCounts) -> None:
        # Every pair of tiles reads its queries' targets, which miss the cache unless they are contiguous.
        ordered, entries = reorder_targets(
            counts, np.concatenate([tile.indices for tile in self._query_tiles])
        )

        def count_direction(products: Array, is_transposed: bool, queries: _Tile, points: _Tile) -> None:
            padded_size = -(-len(points.indices) // VECTOR_WIDTH) * VECTOR_WIDTH
            count_tile(
                ordered,
                products,
                is_transposed,
                *(queries.queries, queries.norms, queries.start),
                *(points.indices, points.norms, points.start),
                2 * self._relative_error * (queries.squares + points.squares.max()),
                np.full((TRANSPOSE_WIDTH + 1, padded_size), np.inf, np.float32),
            )

        def count_pair(i: int, j: int, products: Array, is_mutual: bool) -> None:
            count_direction(products, False, self._query_tiles[i], self._point_tiles[j])
            if is_mutual:
                count_direction(products, True, self._point_tiles[j], self._query_tiles[i])

        limits = self._tiling.reduce_maximum(get_squared_radii(counts)) if self._is_symmetric else np.zeros(0)
        self._visit_pairs(count_pair, limits)
        counts.counts[entries] = ordered.counts

    def _build_tiles(self, points: Array, tiling: Tiling) -> list[_Tile]:
        order, bounds, _ = tiling

        def build_tile(i: int, _: int) -> _Tile:
            start, indices = int(bounds[i]), order[bounds[i] : bounds[i + 1]].astype(np.int32)
            offsets = points[indices]
            offsets -= self._center
            squares = np.einsum("ij,ij->i", offsets, offsets)
            norms = (
                (1 - self._relative_error) * squares if self._dtype == np.float32 else np.zeros(len(indices))
            )
            queries = np.where(self._is_pending[indices], indices.astype(np.int64), -1)
            operand = (
                quantized_products.quantize_points(offsets, squares)
                if self._is_quantized
                else offsets.astype(self._dtype, copy=False)
            )
            return _Tile(
                start, indices, queries, operand, squares, norms.astype(np.float32), offsets.mean(axis=0)
            )

        return map_blocks(build_tile, len(bounds) - 1, 1)

    def _multiply_tiles(self, rows: _Tile, columns: _Tile, scratch: Array) -> Array:
        """Return the float32 products from which, with the tiles' `norms`, the kernels estimate d²."""
        if self._is_quantized:
            return quantized_products.multiply_quantized(rows.offsets, columns.offsets, scratch)
        products = scratch[: len(rows.indices) * len(columns.indices)].reshape(len(rows.indices), -1)
        np.matmul(rows.offsets, columns.offsets.T, out=products)
        if self._dtype == np.float32:
            return products
        # The norms must cancel before the rounding to float32.
        products -= (1 - self._relative_error) / 2 * rows.squares[:, None]
        products -= (1 - self._relative_error) / 2 * columns.squares
        with np.errstate(over="ignore"):  # an infinite estimate meets an infinite limit
            return products.astype(np.float32)

    def _visit_pairs(self, visit: Callable[[int, int, Array, bool], None], limits: Array) -> None:
        """Call `visit(query tile, point tile, products, is_mutual)` for the pairs of tiles.

        Near pairs come first, so that far ones meet tight limits. With `is_mutual`, the call also stands for
        the reversed pair. `limits`, which `visit` may lower, has the largest d² that matters to each tile's
        queries. No two threads visit the same queries at once.
        """
        scratch_pool: list[Array] = []

        def run_task(tasks: list[list[tuple[int, int]]], task: int, _: int) -> None:
            try:
                scratch = scratch_pool.pop()
            except IndexError:
                scratch = np.empty(MAX_TILE_SIZE**2, self._dtype)
            for i, j in tasks[task]:
                products = self._multiply_tiles(self._query_tiles[i], self._point_tiles[j], scratch)
                visit(i, j, products, self._is_symmetric and i != j)
            scratch_pool.append(scratch)

        rounds = (
            schedule_symmetric_pairs(self._tiling, limits) if self._is_symmetric else [self._list_all_pairs()]
        )
        for tasks in rounds:
            map_blocks(partial(run_task, tasks), len(tasks), 1)

    def _list_all_pairs(self) -> list[list[tuple[int, int]]]:
        """List each query tile's pairs with all point tiles, nearest first."""
        centroids = np.array([tile.centroid for tile in self._point_tiles])
        return [
            [(i, j) for j in np.argsort(((centroids - tile.centroid) ** 2).sum(axis=1)).tolist()]
            for i, tile in enumerate(self._query_tiles)
        ]
