"""The checks of manifolds: their samples, and the metric axioms of their geodesics."""

import typing
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra

from mlbench.conformance.harness import are_identical, copy_arrays
from mlbench.conformance.violations import Check, ContractViolation
from mlbench.core.dataset import Dataset, sample_dataset
from mlbench.core.graph import Graph
from mlbench.core.manifold import Manifold, Sampling, Source
from mlbench.core.plugins.contract import BoundPlugin
from mlbench.errors import InputError
from mlbench.geometry.neighbors.search import query_knn
from mlbench.validation import Array, validate_matrix

_POINT_COUNT = 2000
_PAIR_COUNT = 300
_MIN_TOLERANCE = 1e-3
_NEAR_TOLERANCE = 0.03
_MAX_PATH_RATIO = 1.15  # how much longer than the truth a path through a dense neighbour graph may be


def iterate_manifold_checks(choice: BoundPlugin) -> Iterator[Check]:
    if issubclass(choice.plugin.function, Source):  # type: ignore[arg-type]
        yield Check("loads the same dataset each time", lambda: _check_loading(choice))
        return
    harness = _ManifoldHarness(choice)
    yield Check("samples finite points, the same for the same seed", harness.check_sampling, required=True)
    yield Check("supports or rejects each sampling", harness.check_sampling_modes)
    yield Check("maps each row by itself", harness.check_row_independence)
    yield Check("samples uniformly by area", harness.check_uniformity)
    yield Check(
        "has geodesics that are symmetric, and zero from a point to itself",
        harness.check_symmetry,
        required=True,
    )
    yield Check("has geodesics that obey the triangle inequality", harness.check_triangle_inequality)
    yield Check("has geodesics that equal short chords, and are never shorter", harness.check_chords)
    yield Check("has geodesics that stay on the manifold", harness.check_graph_paths)
    yield Check("has an isometric chart, or none", harness.check_chart)
    yield Check("has a positive, ascending spectrum, or none", harness.check_spectrum)


def _check_loading(choice: BoundPlugin) -> None:
    first, second = choice().load(), choice().load()
    if not isinstance(first, Dataset):
        raise ContractViolation(f"`load` returned {type(first).__name__}. Return mlbench.Dataset.of(points).")
    if not np.array_equal(validate_matrix(first.points, "The data"), second.points):
        raise ContractViolation("Two loads gave different points. Seed every random generator.")


class _ManifoldHarness:
    def __init__(self, choice: BoundPlugin) -> None:
        self.choice = choice
        self.a, self.b, self.c = np.arange(3 * _PAIR_COUNT).reshape(3, -1)

    @cached_property
    def manifold(self) -> Manifold:
        manifold = self.choice()
        if not isinstance(manifold, Manifold):
            raise ContractViolation(
                "Derive it from mlbench.Manifold or mlbench.Surface, or give it a `load` method."
            )
        return manifold

    @cached_property
    def data(self) -> Any:
        return self._draw_sample("uniform", _POINT_COUNT)

    @cached_property
    def tolerance(self) -> float:
        return max(_MIN_TOLERANCE, 2 * self.manifold.geodesic_error)

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_neighbors(*query_knn(self.data.points, 20))

    def check_sampling(self) -> None:
        rows, columns = self.data.coordinates.shape
        if rows != _POINT_COUNT:
            raise ContractViolation(f"`sample` gave {rows} points for n={_POINT_COUNT}.")
        if len(self.manifold.coordinate_names) != columns:
            raise ContractViolation(f"It has {columns} coordinates. Give as many `coordinate_names`.")
        if not are_identical(
            copy_arrays(self.data.points), copy_arrays(self._draw_sample("uniform", _POINT_COUNT).points)
        ):
            raise ContractViolation(
                "Two equal calls gave different points. Take every random number from `rng`."
            )

    def check_sampling_modes(self) -> str | None:
        unsupported = []
        for sampling in typing.get_args(Sampling):
            try:
                self._draw_sample(sampling, 200)
            except InputError:
                unsupported.append(sampling)
        return f"rejected {', '.join(unsupported)}" if unsupported else None

    def check_row_independence(self) -> None:
        subset_points = self.manifold.points_at(self.data.coordinates[:5])
        if not np.allclose(subset_points, self.data.points[:5], rtol=0, atol=1e-9 * np.ptp(self.data.points)):
            raise ContractViolation(
                "The output of `embed` for a row depends on the other rows. Do not centre or scale."
            )

    def check_uniformity(self) -> None:
        """Detect a density that falls where the map stretches, as when sampling is uniform in coordinates."""
        if (
            type(self.manifold).sample is Manifold.sample
            and type(self.manifold).area_element is Manifold.area_element
        ):
            return
        jacobian = self.manifold.jacobian(self.data.coordinates)
        stretch = np.log(np.linalg.svd(jacobian, compute_uv=False).clip(1e-300)).sum(axis=1)
        log_volumes = self.manifold.intrinsic_dim * np.log(self.graph.distances[self.graph.indptr[1:] - 1])
        if stretch.std() > 0.1 and np.polyfit(stretch, log_volumes, 1)[0] > 0.6:
            raise ContractViolation(
                "With sampling=uniform, the density is lower where the map stretches. Weight them by area, "
                "or leave `sample` to the base class."
            )

    def check_symmetry(self) -> None:
        forward, backward = self._compute_geodesics(self.a, self.b), self._compute_geodesics(self.b, self.a)
        if not np.isfinite(forward).all():
            raise ContractViolation(
                f"`geodesic` is not finite {self._describe_pair(~np.isfinite(forward), self.a, self.b)}."
            )
        self_distances = self._compute_geodesics(self.a, self.a)
        if (violations := ~(abs(self_distances) <= 1e-6 * forward.max())).any():
            pair = self._describe_pair(violations, self.a, self.a)
            raise ContractViolation(f"`geodesic` is {self_distances[violations][0]:.3g} {pair}.")
        if (violations := ~np.isclose(forward, backward, rtol=self.tolerance, atol=0)).any():
            lengths = f"{forward[violations][0]:.5g} one way and {backward[violations][0]:.5g} the other"
            raise ContractViolation(
                f"`geodesic` is {lengths} {self._describe_pair(violations, self.a, self.b)}."
            )

    def check_triangle_inequality(self) -> None:
        direct = self._compute_geodesics(self.a, self.b)
        indirect = self._compute_geodesics(self.a, self.c) + self._compute_geodesics(self.c, self.b)
        if (violations := direct > indirect * (1 + self.tolerance)).any():
            pair = self._describe_pair(violations, self.a, self.b)
            raise ContractViolation(
                f"`geodesic` is {direct[violations][0]:.5g} {pair}, and a route by "
                f"way of a third point is {indirect[violations][0]:.5g}. Return the shortest path's length."
            )

    def check_chords(self) -> None:
        if (
            violations := self._compute_geodesics(self.a, self.b)
            < self._compute_chords(self.a, self.b) * (1 - self.tolerance)
        ).any():
            pair = self._describe_pair(violations, self.a, self.b)
            raise ContractViolation(f"`geodesic` is shorter than the straight line {pair}.")
        rows, near = self._near_pairs
        ratio = self._compute_geodesics(rows, near) / self._compute_chords(rows, near)
        if (violations := abs(ratio - 1) > _NEAR_TOLERANCE + self.tolerance).any():
            pair = self._describe_pair(violations, rows, near)
            raise ContractViolation(
                f"`geodesic` is {ratio[violations][0]:.3g} times the chord {pair}, "
                "which are neighbours. Measure along `embed`'s surface, and wrap periodic coordinates."
            )

    def check_graph_paths(self) -> str | None:
        if self.manifold.intrinsic_dim > 3:
            return "not checked above three dimensions"
        sources = self.a[:10]
        paths = dijkstra(self.graph.matrix, indices=sources)[np.arange(_PAIR_COUNT) % len(sources), self.b]
        starts = np.resize(sources, _PAIR_COUNT)
        true = self._compute_geodesics(starts, self.b)
        violations = np.isfinite(paths) & (paths > _MAX_PATH_RATIO * true) & (true > np.median(true))
        if violations.mean() > 0.05:
            pair = self._describe_pair(violations, starts, self.b)
            raise ContractViolation(
                f"`geodesic` is {true[violations][0]:.3g} {pair}, and a path "
                f"through a dense sample is {paths[violations][0]:.3g}. It cuts across a bend or a hole."
            )
        return None

    def check_chart(self) -> None:
        if self.data.chart is None:
            return
        chart = validate_matrix(self.data.chart, "The output of `chart`", _POINT_COUNT)
        rows, near = self._near_pairs
        ratio = np.linalg.norm(chart[rows] - chart[near], axis=1) / self._compute_chords(rows, near)
        if (violations := abs(ratio - 1) > _NEAR_TOLERANCE).any():
            pair = self._describe_pair(violations, rows, near)
            raise ContractViolation(
                f"`chart` stretches lengths {ratio[violations][0]:.3g} times {pair}. "
                "Return arc lengths, or None if the manifold does not unroll."
            )

    def check_spectrum(self) -> None:
        if (spectrum := self.manifold.spectrum(10)) is None:
            return
        values = np.asarray(spectrum, dtype=float)
        if values.shape != (10,) or not (values[0] > 0 and (np.diff(values) >= 0).all()):
            raise ContractViolation(
                f"`spectrum(10)` is {values.round(4)}. Return the first 10 eigenvalues after 0, ascending."
            )

    @cached_property
    def _near_pairs(self) -> tuple[Array, Array]:
        """Return the closest pairs of points, which no fold of the manifold separates."""
        first = self.graph.indptr[:-1]
        lengths = self.graph.distances[first]
        rows = np.argsort(np.where(lengths > 0, lengths, np.inf))[:_PAIR_COUNT]
        return rows, self.graph.indices[first[rows]]

    def _draw_sample(self, sampling: Sampling, n: int) -> Dataset:
        return sample_dataset(self.manifold, n, sampling, 0.0, None, np.random.default_rng(0))

    def _compute_geodesics(self, i: Array, j: Array) -> Array:
        lengths = np.asarray(self.manifold.geodesic(self.data.coordinates[i], self.data.coordinates[j]))
        if lengths.shape != i.shape:
            raise ContractViolation(
                f"`geodesic` returned shape {lengths.shape} for {len(i)} pairs. Return one length each."
            )
        return lengths

    def _compute_chords(self, i: Array, j: Array) -> Array:
        return np.linalg.norm(self.data.points[i] - self.data.points[j], axis=1)

    def _describe_pair(self, violations: Array, i: Array, j: Array) -> str:
        start, end = (self.data.coordinates[rows[violations][0]].round(4).tolist() for rows in (i, j))
        return f"between the coordinates {start} and {end}"
