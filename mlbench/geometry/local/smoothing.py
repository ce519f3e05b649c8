"""Fit tangent planes to noisy points under a Gaussian kernel."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import batched
from typing import Protocol, TypedDict, Unpack

import numpy as np

from mlbench.errors import InputError
from mlbench.geometry.local.cell_basis import Cell, build_cell
from mlbench.geometry.local.cell_planes import CellQueries
from mlbench.geometry.local.cells import BoundProjector, CandidateIndex, group_into_cells
from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.geometry.local.planes import (
    SHIFT_TOLERANCE,
    Planes,
    compute_min_patch_size,
    compute_widths,
    fit_patch_planes,
)
from mlbench.geometry.local.smoothing_bandwidth import select_smoothing_bandwidth
from mlbench.geometry.neighbors.index import NeighborIndex
from mlbench.geometry.neighbors.search import query_knn_for_points
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_PROBE_COUNT = 256
_MAX_NEIGHBORS = 512
_CUTOFF_BANDWIDTHS = 2.5  # the kernel weight at this distance is 0.002
_MIN_CELL_CODIMENSION = 17  # with fewer normal directions, each plane is fitted in all columns
_BATCH_ENTRIES, _FIT_BLOCK_ENTRIES = 1 << 22, 1 << 19  # array elements per batch, and per thread
_SAMPLED_CELL_COUNT, _SAMPLED_ROW_COUNT = 32, 512

# Called with `tangents` (n x D x d) and `output_rows` (m): writes query i's tangents to row output_rows[i],
# unless that is negative.
type TangentWriter = Callable[[Array, Array], None]
type FitResult = tuple[Planes, TangentWriter]


class FitOptions(TypedDict, total=False):
    """The keywords of `Smoother.fit_planes`."""

    steps: int
    projections: bool
    tangents: bool
    residuals: bool


class PlaneFitter(Protocol):
    """Fit planes around fixed queries: those at `indices`, or all. The returned writer has the tangents."""

    def __call__(
        self, bandwidth: float, indices: Array | slice = ..., **options: Unpack[FitOptions]
    ) -> FitResult: ...


# Called with a query near the point of each row of a batch, and the bandwidths that the fitter must support.
type FitterFactory = Callable[[Array, Sequence[float]], PlaneFitter]
type BatchProcessor = Callable[[Array, FitterFactory], None]


class _NoBasisError(Exception):
    """No small basis spans the neighbours of a cell."""


class Smoother:
    """Fit planes to `points` (n x D) by PCA with weights exp(-distance²/bandwidth²) around query points.

    If the kernel covers more than a few hundred points, a fixed random subset of `points` is used.
    """

    def __init__(self, points: Array, dim: int) -> None:
        self._points, self._dim = np.ascontiguousarray(points, dtype=np.float64), dim
        self._min_size = _require_min_patch_size(points, dim)
        self._order = make_fixed_permutation(len(points))
        self._sizes: dict[float, tuple[int, int]] = {}  # by bandwidth
        self._probe_neighbors: dict[int, tuple[Array, Array]] = {}  # by subset size
        self._candidate_indices: dict[int, CandidateIndex] = {}  # by subset size
        self._subsets: dict[int, tuple[Array, NeighborIndex]] = {}  # by subset size
        self.uses_cells = points.shape[1] - dim >= _MIN_CELL_CODIMENSION

    def select_bandwidth(self) -> float:
        """Select the automatic bandwidth, by `select_smoothing_bandwidth`."""
        return select_smoothing_bandwidth(
            self._points, self._dim, *self._get_probe_neighbors(len(self._points))
        )

    def fit_planes(
        self,
        queries: Array,
        bandwidth: float,
        *,
        steps: int = 1,
        projections: bool = True,
        tangents: bool = True,
        residuals: bool = False,
        individually: bool = False,
    ) -> Planes:
        """Fit a plane around each of `queries` (m x D): in cells if possible, unless `individually`.

        With `steps` > 1, refit around the projected query until it converges, up to `steps` times in total.
        `projections`, `tangents` and `residuals` select the arrays of the result.
        """
        count, ambient_dim = queries.shape
        planes = Planes(
            np.empty((count if projections else 0, ambient_dim)),
            np.empty((count if tangents else 0, ambient_dim, self._dim)),
            np.empty(count if residuals else 0),
            np.empty(count),
        )
        use_cells = self.uses_cells and not individually
        rows = self._fit_cells(queries, bandwidth, steps, planes) if use_cells else np.arange(count)
        self._fit_patches(queries, rows, bandwidth, steps, planes)
        return planes

    def run_in_batches(
        self, process_batch: BatchProcessor, bandwidths: Sequence[float], sample: bool = False
    ) -> None:
        """Call `process_batch(rows, create_fitter)` on batches of rows, which it may fit at `bandwidths`.

        Without `uses_cells`, one batch holds all rows. With it, the batches are cells, which run in parallel,
        and all fits of a cell share one search and one basis per subset. A row for which that fails is
        processed again in a later batch, whose results must overwrite the first. `sample` limits the cells to
        a few hundred evenly spread rows.
        """
        if not self.uses_cells:
            process_batch(np.arange(len(self._points)), partial(self._create_fitter, True))
            return
        for bandwidth in bandwidths:
            self._get_candidate_index(self._get_sizes(bandwidth)[0])  # the threads only read the caches
        cells = _sample_cells(self._cells) if sample else self._cells
        failures = map_blocks(
            lambda i, _: self._process_cell(process_batch, cells[i], bandwidths), len(cells), 1
        )
        # Most of a cell may still have a basis for each bandwidth alone; a few rows would form poor cells.
        retries: dict[bool, list[int]] = {False: [], True: []}  # by whether the rows are fitted individually
        for rows, cell_rows in zip(failures, cells, strict=True):
            retries[2 * len(rows) < len(cell_rows)] += rows.tolist()
        for individually, failed_rows in retries.items():
            for batch in batched(failed_rows, max(1, _BATCH_ENTRIES // self._points.shape[1]), strict=False):
                process_batch(np.array(batch), partial(self._create_fitter, individually))

    def _create_fitter(self, individually: bool, queries: Array, _: Sequence[float]) -> PlaneFitter:
        """Return a fitter whose fits share nothing."""

        def fit(
            bandwidth: float, indices: Array | slice = slice(None), **options: Unpack[FitOptions]
        ) -> FitResult:
            planes = self.fit_planes(queries[indices], bandwidth, individually=individually, **options)
            return planes, partial(_copy_tangents, planes.tangents)

        return fit

    def _process_cell(self, process_batch: BatchProcessor, rows: Array, bandwidths: Sequence[float]) -> Array:
        """Call `process_batch` on the cell of `rows`, and return the rows for which a fit failed."""
        cells: dict[int, Cell | None] = {}  # by subset size
        is_fitted = np.ones(len(rows), bool)

        def create_fitter(queries: Array, query_bandwidths: Sequence[float]) -> PlaneFitter:
            @cache
            def locate_queries(subset_size: int) -> CellQueries:
                if subset_size not in cells:
                    projector, coordinates = self._projection
                    coordinates = projector(queries) if cells else coordinates[rows]
                    cells[subset_size] = self._build_cell(queries, coordinates, subset_size, bandwidths)
                if (cell := cells[subset_size]) is None:
                    raise _NoBasisError
                return CellQueries(
                    cell, queries, self._dim, self._get_requirements(subset_size, query_bandwidths)[0]
                )

            def fit(
                bandwidth: float, indices: Array | slice = slice(None), **options: Unpack[FitOptions]
            ) -> FitResult:
                subset_size, size = self._sizes[bandwidth]
                fitted = locate_queries(subset_size).fit_planes(
                    bandwidth, size, indices, options.get("steps", 1), options.get("projections", True)
                )
                is_fitted[indices] &= fitted.is_fitted
                return fitted.to_planes(options.get("residuals", False)), fitted.write_tangents

            return fit

        try:
            process_batch(rows, create_fitter)
        except _NoBasisError:
            return rows
        return rows[~is_fitted]

    def _build_cell(
        self, queries: Array, coordinates: Array, subset_size: int, bandwidths: Sequence[float]
    ) -> Cell | None:
        """Build the cell of `queries` for those of `bandwidths` that use this subset."""
        index = self._candidate_indices[subset_size]
        size, bandwidth = self._get_requirements(subset_size, bandwidths)
        return build_cell(self._points, index, queries, coordinates, self._dim, size, bandwidth)

    def _get_requirements(self, subset_size: int, bandwidths: Sequence[float]) -> tuple[int, float]:
        """Return the most neighbours and the least bandwidth among the `bandwidths` that use this subset."""
        bandwidths = [bandwidth for bandwidth in bandwidths if self._sizes[bandwidth][0] == subset_size]
        return max(self._sizes[bandwidth][1] for bandwidth in bandwidths), min(bandwidths)

    def _fit_cells(self, queries: Array, bandwidth: float, steps: int, planes: Planes) -> Array:
        """Fill `planes` a cell of queries at a time, and return the rows that need an individual fit."""
        subset_size, size = self._get_sizes(bandwidth)
        index, (projector, coordinates) = self._get_candidate_index(subset_size), self._projection
        coordinates = coordinates if queries is self._points else projector(queries)
        cells, is_fitted = group_into_cells(coordinates), np.zeros(len(queries), bool)

        def fit_cell(cell_index: int, _: int) -> None:
            cell_queries = queries[rows := cells[cell_index]]
            cell = build_cell(
                self._points, index, cell_queries, coordinates[rows], self._dim, size, bandwidth
            )
            if cell is None:
                return
            fitted = CellQueries(cell, cell_queries, self._dim, size).fit_planes(
                bandwidth, size, steps=steps, project=planes.projections.size > 0
            )
            is_fitted[rows] = fitted.is_fitted
            _copy_planes(fitted.to_planes(planes.residual_variances.size > 0), planes, rows)
            if planes.tangents.size:
                fitted.write_tangents(planes.tangents, rows)

        map_blocks(fit_cell, len(cells), 1)
        return np.flatnonzero(~is_fitted)

    def _fit_patches(self, queries: Array, rows: Array, bandwidth: float, steps: int, planes: Planes) -> None:
        """Fill `planes` at `rows`, with a separate PCA in all columns for each query."""
        batch_size = _BATCH_ENTRIES // max(self._get_sizes(bandwidth)[1], queries.shape[1]) or 1
        for start in range(0, len(rows), batch_size):
            self._fit_patch_batch(queries, rows[start : start + batch_size], bandwidth, steps, planes)

    def _fit_patch_batch(
        self, queries: Array, rows: Array, bandwidth: float, steps: int, planes: Planes
    ) -> None:
        subset_size, size = self._get_sizes(bandwidth)
        subset, index = self._subsets[subset_size] = self._get_subset(subset_size)
        members, distances = query_knn_for_points(index, queries[rows], size)

        def fit_block(start: int, stop: int) -> None:
            block_rows = rows[start:stop]
            widths = compute_widths(distances[start:stop, : self._min_size] ** 2, bandwidth)
            tolerance = SHIFT_TOLERANCE * bandwidth
            block = fit_patch_planes(
                subset, members[start:stop], queries[block_rows], widths, self._dim, steps, tolerance
            )
            _copy_planes(block, planes, block_rows)

        map_blocks(fit_block, len(rows), max(8, _FIT_BLOCK_ENTRIES // (size * queries.shape[1])))

    @cached_property
    def _projection(self) -> tuple[BoundProjector, Array]:
        projector = BoundProjector(self._points)
        return projector, projector(self._points)

    @cached_property
    def _cells(self) -> list[Array]:
        return group_into_cells(self._projection[1])

    def _get_candidate_index(self, subset_size: int) -> CandidateIndex:
        """Return the cached index of the fixed random subset of `subset_size` points."""
        if subset_size not in self._candidate_indices:
            rows = self._order[:subset_size]
            self._candidate_indices[subset_size] = CandidateIndex(self._projection[1], rows)
        return self._candidate_indices[subset_size]

    def _get_subset(self, count: int) -> tuple[Array, NeighborIndex]:
        """Return the fixed random subset of `count` points and its index, from `_subsets` if it is there."""
        if count in self._subsets:
            return self._subsets[count]
        if count == len(self._points):
            return self._subsets.setdefault(count, (self._points, NeighborIndex(self._points)))
        subset = self._points[np.sort(self._order[:count])]
        return subset, NeighborIndex(subset)

    def _get_probe_neighbors(self, count: int) -> tuple[Array, Array]:
        """Return the probes' cached neighbour indices and distances in the subset of `count` points."""
        if count not in self._probe_neighbors:
            index, probes = self._get_subset(count)[1], self._points[self._order[:_PROBE_COUNT]]
            self._probe_neighbors[count] = query_knn_for_points(index, probes, min(count, _MAX_NEIGHBORS))
        return self._probe_neighbors[count]

    def _get_sizes(self, bandwidth: float) -> tuple[int, int]:
        """Return the cached result of `_select_sizes`."""
        if bandwidth not in self._sizes:
            self._sizes[bandwidth] = self._select_sizes(bandwidth)
        return self._sizes[bandwidth]

    def _select_sizes(self, bandwidth: float) -> tuple[int, int]:
        """Return the size of the subset, and the number of its points that covers 90% of the kernels."""
        count = len(self._points)
        while True:
            squares = self._get_probe_neighbors(count)[1] ** 2
            max_squares = _CUTOFF_BANDWIDTHS**2 * compute_widths(squares[:, : self._min_size], bandwidth)
            neighbor_counts = (squares - squares[:, 1:2] < max_squares[:, None]).sum(axis=1)
            size = max(int(np.quantile(neighbor_counts, 0.9)), self._min_size)
            if size < _MAX_NEIGHBORS or count <= _MAX_NEIGHBORS or self._min_size >= _MAX_NEIGHBORS / 4:
                return count, size
            count = max(2 * count // 3, _MAX_NEIGHBORS)


def _require_min_patch_size(points: Array, dim: int) -> int:
    """Return `compute_min_patch_size`; raise InputError if `points` has fewer rows."""
    min_size = compute_min_patch_size(dim)
    if len(points) < min_size:
        raise InputError(
            f"Fitting planes with intrinsic_dim={dim} requires at least {min_size} distinct points, "
            f"got {len(points)}. Use more points, lower intrinsic_dim, or set denoise=none."
        )
    return min_size


def _sample_cells(cells: list[Array]) -> list[Array]:
    cells = cells[:: max(1, len(cells) // _SAMPLED_CELL_COUNT)]
    stride = max(1, sum(map(len, cells)) // _SAMPLED_ROW_COUNT)
    return [rows[::stride] for rows in cells]


def _copy_planes(source: Planes, planes: Planes, rows: Array) -> None:
    """Copy to `planes` at `rows` each array that both `source` and `planes` have."""
    for name, values in vars(planes).items():
        if values.size and getattr(source, name).size:
            values[rows] = getattr(source, name)


def _copy_tangents(source: Array, tangents: Array, output_rows: Array) -> None:
    is_selected = output_rows >= 0
    tangents[output_rows[is_selected]] = source[is_selected]
