"""An index for exact neighbor queries, which chooses between a k-d tree and brute force."""

from functools import cached_property

import numpy as np

from mlbench.geometry.neighbors import rank_kernels, search_kernels
from mlbench.geometry.neighbors.ball_search import MAX_GROUP_DIM, allocate_ball_buffer, search_balls
from mlbench.geometry.neighbors.brute_force import BruteForce
from mlbench.geometry.neighbors.distance_kernels import CHUNK_SIZE
from mlbench.geometry.neighbors.kd_tree import EPSILON, KdTree, PcaProjector, Projection, build_tree
from mlbench.geometry.neighbors.rank_kernels import RankCounts, get_squared_radii
from mlbench.geometry.neighbors.search_kernels import NeighborLists
from mlbench.geometry.neighbors.tiling import Tiling, measure_needed_fraction, split_evenly, split_tree
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array, make_read_only_view, validate_matrix

_ERROR_PER_MAGNITUDE = 4 * EPSILON
_PROBE_COUNT = 8
_TILE_PAIR_COST = 30_000  # nanoseconds in Python
_MAX_TREE_DEPTH = 64
_MAX_LOW_DIM = 5  # columns up to which the tree is always used
# A ball search guesses each radius from the last, which pays for long lists or for dense queries.
_MIN_LONG_LIST_SIZE = 64
_MAX_POINTS_PER_DENSE_QUERY = 16


def to_float64(points: Array) -> Array:
    """Convert `points` to the read-only, C-ordered float64 array that the kernels are compiled for."""
    return make_read_only_view(np.ascontiguousarray(points, dtype=np.float64))


def _find_varying_columns(points: Array) -> Array:
    """Return the mask (D) of the columns of `points` (n x D) that are not constant."""
    mask = np.asarray((points[:: 1 + len(points) // 64] != points[0]).any(axis=0))
    return mask if mask.all() else np.asarray((points != points[0]).any(axis=0))


def _compute_row_magnitudes(values: Array) -> Array:
    """Return the largest absolute value (n) in each row of `values` (n x D)."""
    magnitudes = np.empty(len(values))

    def reduce_block(start: int, stop: int) -> None:
        # NumPy is slow along short rows.
        block = np.abs(values[start:stop], order="F" if values.shape[1] <= 32 else "C")
        block.max(axis=1, initial=0.0, out=magnitudes[start:stop])

    map_blocks(reduce_block, len(values), max(1, 2**19 // max(values.shape[1], 1)))
    return magnitudes


def estimate_rounding_errors(points: Array, varying_mask: Array | None = None) -> Array:
    """Estimate the error (n) in each point's distances due to the rounding of its coordinates."""
    # A constant column, however large, cancels exactly.
    varying_mask = _find_varying_columns(points) if varying_mask is None else varying_mask
    return _ERROR_PER_MAGNITUDE * _compute_row_magnitudes(
        points if varying_mask.all() else points[:, varying_mask]
    )


def _estimate_brute_force_costs(
    n: int, dim: int, query_count: int, is_search: bool, is_symmetric: bool
) -> tuple[float, float]:
    """Return the fixed cost of brute force, and the cost of all its products.

    Costs are approximate nanoseconds, from operation counts, which unlike timings are deterministic.
    """
    pair_cost = (0.25 if is_search else 0.8) + dim / (80 if is_symmetric else 40)
    return 2000 * query_count + 4 * n * dim, query_count * n * pair_cost


class NeighborIndex:
    """Points (n x D) with a lazily built k-d tree. Stored coordinates and lengths are divided by `unit`."""

    def __init__(self, points: Array) -> None:
        self._magnitudes = _compute_row_magnitudes(points)
        max_magnitude = self._magnitudes.max()
        if not np.isfinite(max_magnitude):
            validate_matrix(points, "The array to search")
        exponent = int(np.frexp(max_magnitude)[1])
        # Far from 1, float32 squares would overflow or underflow. Division by a power of two is exact.
        self.unit = 2.0 ** (exponent - 1) if abs(exponent) > 32 else 1.0
        self.points = self.rescale(points)
        self._cost_without_tree = 0.0

    @cached_property
    def projector(self) -> PcaProjector:
        return PcaProjector.fit(self.points)

    @cached_property
    def projection(self) -> Projection:
        return self.projector(self.points)

    @cached_property
    def tree(self) -> KdTree:
        return build_tree(self.projection.coordinates)

    @cached_property
    def tree_positions(self) -> Array:
        """Each point's position in the tree's order (n + 1); the extra entry, for index n, is -1."""
        positions = np.full(len(self.points) + 1, -1)
        positions[self.tree.order] = np.arange(len(self.points))
        return positions

    def rescale(self, points: Array) -> Array:
        """Convert `points` (m x D) to the index's unit and array type."""
        return to_float64(points if self.unit == 1 else points / self.unit)

    @cached_property
    def varying_mask(self) -> Array:
        """The mask (D) of the non-constant columns."""
        return _find_varying_columns(self.points)

    @cached_property
    def rounding_errors(self) -> Array:
        """The rounding error (n) of each point's distances."""
        if self.varying_mask.all():
            return _ERROR_PER_MAGNITUDE * (self._magnitudes / self.unit)
        return estimate_rounding_errors(self.points, self.varying_mask)

    def select_queries(self, rows: Array | None) -> Array:
        """Return the points at `rows`, or all points if None."""
        return self.points if rows is None else to_float64(self.points[rows])

    def run_queries(self, output: NeighborLists | RankCounts, rows: Array | None = None) -> None:
        """Fill `output` by tree search or brute force, whichever is estimated to be faster.

        Its queries are `points`, the subset `rows` of them, or new points.
        """
        if output.indptr[-1] == 0:
            return
        (n, dim), sizes = self.points.shape, np.diff(output.indptr)
        query_count = int(np.count_nonzero(sizes))
        is_symmetric = output.queries is self.points and query_count > 0.8 * n
        costs = _estimate_brute_force_costs(
            n, dim, query_count, isinstance(output, NeighborLists), is_symmetric
        )
        if isinstance(output, NeighborLists) and dim > _MAX_LOW_DIM and "tree" not in vars(self):
            # The tree is built once the searches without it would cost more than building it.
            self._cost_without_tree += sum(costs)
            if self._cost_without_tree < n * (600 + 6 * dim):
                BruteForce(
                    output, split_evenly(np.arange(n)), np.flatnonzero(sizes), is_symmetric
                ).fill_output()
                return
        projection, pending = self._prepare_queries(output.queries, rows)
        projection = projection._replace(coordinates=to_float64(projection.coordinates))
        pending = pending[sizes[pending] > 0]
        if dim > _MAX_LOW_DIM and query_count > _PROBE_COUNT:
            probes, tree_cost = self._probe_tree(output, projection, pending, sum(costs))
            tiling = self._choose_tiling(output, pending[probes], tree_cost, costs, is_symmetric)
            pending = np.delete(pending, probes)
            if tiling is not None:
                BruteForce(output, tiling, pending, is_symmetric).fill_output()
                return
        is_dense = (rows is not None or is_symmetric) and query_count * _MAX_POINTS_PER_DENSE_QUERY >= n
        use_balls = (is_dense and dim <= MAX_GROUP_DIM) or (
            sizes.min() >= _MIN_LONG_LIST_SIZE and dim <= _MAX_LOW_DIM
        )
        tree = self.tree

        def run_batch(start: int, stop: int) -> None:
            batch = pending[start:stop]
            if use_balls and isinstance(output, NeighborLists):
                self._traverse_tree(output, projection, batch[:1])
                buffer = allocate_ball_buffer(dim, int(sizes[batch].max()))
                search_balls(output, tree, output.squared_radii[batch[0]], batch[1:], buffer)
                batch = batch[output.sizes[batch] == 0]
            self._traverse_tree(output, projection, batch)

        map_blocks(run_batch, len(pending), int(np.clip(len(pending) // 8, 512, 4096)))

    def _traverse_tree(
        self, output: NeighborLists | RankCounts, projection: Projection, batch: Array
    ) -> tuple[int, int]:
        """Fill `output` for the queries `batch`. Return the numbers of estimated and exact distances."""
        kernel = search_kernels.search_tree if isinstance(output, NeighborLists) else rank_kernels.count_tree
        scratch = np.empty(CHUNK_SIZE, np.float32), np.empty((3, _MAX_TREE_DEPTH))
        return kernel(output, self.tree, *projection, batch, *scratch)

    def _probe_tree(
        self, output: NeighborLists | RankCounts, projection: Projection, pending: Array, max_cost: float
    ) -> tuple[Array, float]:
        """Fill `output` for a few of `pending`. Return their positions, and the estimated cost of all.

        Probing stops once the cost exceeds `max_cost`.
        """
        width = projection.coordinates.shape[1]
        estimate_cost = (4 + 1.2 * width) if isinstance(output, NeighborLists) else (1.5 + 0.4 * width)
        exact_cost = 15 + self.points.shape[1] / 4
        positions, cost = (2 * np.arange(_PROBE_COUNT) + 1) * len(pending) // (2 * _PROBE_COUNT), 0.0
        for probe_count, position in enumerate(positions, 1):
            estimate_count, exact_count = self._traverse_tree(output, projection, pending[[position]])
            cost += (estimate_count * estimate_cost + exact_count * exact_cost) * len(pending) / _PROBE_COUNT
            if cost > max_cost:
                return positions[:probe_count], cost
        return positions, cost

    def _choose_tiling(
        self,
        output: NeighborLists | RankCounts,
        probes: Array,
        tree_cost: float,
        costs: tuple[float, float],
        is_symmetric: bool,
    ) -> Tiling | None:
        """Return the tiling for brute force, whose `costs` are given, or None if `tree_cost` is lower."""
        fixed_cost, product_cost = costs
        if is_symmetric and tree_cost > fixed_cost:
            tiling = split_tree(self.tree, self.projection.overestimate, is_small=True)
            if isinstance(output, NeighborLists):
                squared_radii = np.full(len(self.points), output.squared_radii[probes].max())
            else:
                squared_radii = get_squared_radii(output)
            all_pairs_cost = 1.15 * product_cost + _TILE_PAIR_COST * len(tiling.bounds) ** 2 / 2
            pruned_cost = measure_needed_fraction(tiling, squared_radii) * all_pairs_cost
            # Small tiles scale worse over threads than either alternative: their overhead holds the GIL.
            if pruned_cost < 0.5 * min(tree_cost - fixed_cost, product_cost):
                return tiling
        return split_tree(self.tree, self.projection.overestimate) if tree_cost > sum(costs) else None

    def _prepare_queries(self, queries: Array, rows: Array | None) -> tuple[Projection, Array]:
        """Return the projection of `queries`, and an order of them with good cache locality."""
        if queries is self.points:
            return self.projection, self.tree.order.astype(np.int64)
        if rows is None:
            projection = self.projector(queries).merge_bounds(self.projection)
            return projection, np.argsort(projection.coordinates[:, 0])
        return self.projection._replace(coordinates=self.projection.coordinates[rows]), np.argsort(
            self.tree_positions[rows]
        )
