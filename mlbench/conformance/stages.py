"""The checks of denoisers, neighbour searches, kernels, embeddings, selections and refinements."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist

from mlbench.conformance.harness import (
    DATA_TRANSFORMS,
    TOLERANCE,
    PluginHarness,
    SampleSpec,
    get_invariance_remedy,
)
from mlbench.conformance.violations import Check, ConformanceWarning, ContractViolation, format_error
from mlbench.core.plugins.contract import BoundPlugin
from mlbench.errors import InputError, PluginOutputError
from mlbench.geometry.neighbors.search import query_knn
from mlbench.validation import Array

_JITTER = 1e-6
_NEIGHBOR_RECALL_TOLERANCE = 0.1
_OTHER_SHAPES: dict[str, dict[str, Any]] = {
    "dim=1": {"dim": 1},
    "dim=3 on points with 10 columns": {"dim": 3, "ambient_dim": 10},
}


def iterate_stage_checks(choice: BoundPlugin) -> Iterator[Check]:
    harness = _StageHarness(choice, SampleSpec())
    yield from harness.list_common_checks()
    if choice.plugin.kind in ("embedding", "refinement") and not choice.plugin.control:
        yield Check("depends on the data", harness.check_data_dependence, required=True)
    if choice.plugin.kind == "neighbors":
        yield Check("gives near points, and their distances", harness.check_neighbors)
    for description, transform in DATA_TRANSFORMS.items():
        yield Check(
            f"gives the same with the data {description}", partial(harness.check_data_invariance, transform)
        )
    for description, shape in _OTHER_SHAPES.items():
        if "ambient_dim" in shape or choice.plugin.kind in ("embedding", "selection", "refinement"):
            yield Check(f"supports or rejects {description}", partial(harness.check_shape, shape))
    yield Check("supports or rejects 15 points", harness.check_small_sample)


class _StageHarness(PluginHarness):
    def check_data_dependence(self) -> None:
        coordinates = self.baseline.coordinates
        if not np.ptp(coordinates, axis=0).any():
            raise ContractViolation("It maps every point to the same coordinates.")
        correlation = np.corrcoef(pdist(coordinates), pdist(self.spec.create_dataset().points))[0, 1]
        if correlation < 0.1 and self._compute_neighbor_recall(self.baseline) < 0.1:
            raise ContractViolation(
                "Its coordinates are unrelated to the points. Return the rows in the order given, "
                "or declare a baseline as @mlbench.embedding(control=True)."
            )

    def check_neighbors(self) -> None:
        graph, points = self.baseline, self.spec.create_dataset().points
        lengths = np.linalg.norm(points[graph.sources] - points[graph.indices], axis=1)
        if np.median(lengths) > np.median(pdist(points)) / 2:
            raise ConformanceWarning(
                "Its neighbours are hardly nearer than any other points. Check the indices."
            )
        if np.allclose(graph.distances, lengths**2, rtol=TOLERANCE):
            raise ContractViolation(
                "It returns squared distances, and methods add them up as lengths. Take the root."
            )
        if not np.allclose(graph.distances, lengths, rtol=TOLERANCE):
            raise ConformanceWarning(
                "Its distances are not the Euclidean ones. Methods will take them as edge lengths."
            )

    def check_data_invariance(self, transform: dict[str, float]) -> str | None:
        try:
            transformed = self.run_with(**transform)
        except Exception as error:
            raise ContractViolation(
                f"{format_error(error, self.plugin)} {get_invariance_remedy(transform)}"
            ) from None
        change = self._measure_change(transformed, transform)
        if change <= TOLERANCE:
            return None
        if not self._is_chaotic:
            raise ContractViolation(
                f"The result changes by {change:.2%}, beyond a similarity. {get_invariance_remedy(transform)}"
            )
        baseline, actual = (
            self._compute_neighbor_recall(self.baseline),
            self._compute_neighbor_recall(transformed),
        )
        if abs(baseline - actual) > _NEIGHBOR_RECALL_TOLERANCE:
            raise ContractViolation(
                f"It keeps {actual:.0%} of each point's neighbours, and not {baseline:.0%}. "
                f"{get_invariance_remedy(transform)}"
            )
        return "compared by score, as rounding errors alone change its output"

    def check_shape(self, shape: dict[str, Any]) -> str | None:
        try:
            self.run_with(**shape)
        except PluginOutputError:
            raise
        except InputError as error:
            return f"rejected. {error}"
        return None

    def check_small_sample(self) -> None:
        try:
            self.check_shape({"n": 15})
        except Exception as error:
            raise ConformanceWarning(
                f"{format_error(error, self.plugin)} Raise mlbench.InputError with the cause and the remedy."
            ) from None

    @cached_property
    def _is_chaotic(self) -> bool:
        """Return whether a rounding-level perturbation changes the coordinates, as in an optimiser."""
        has_coordinates = self.plugin.kind in ("embedding", "refinement")
        return has_coordinates and self._measure_change(self.run_with(jitter=_JITTER), {}) > TOLERANCE

    def _compute_neighbor_recall(self, embedding: Any) -> float:
        true, embedded = (
            query_knn(item, 10)[0] for item in (self.spec.create_dataset().points, embedding.coordinates)
        )
        return float((true[:, :, None] == embedded[:, None, :]).any(axis=2).mean())

    def _measure_change(self, transformed: Any, transform: dict[str, float]) -> float:
        """Return the distance from the baseline output, relative to its norm."""
        if self.plugin.kind == "denoise":
            restored = (transformed.points - transform.get("shift", 0)) / transform.get("scale", 1)
            # Relative to the noise, which is all that a denoiser changes.
            return float(np.sqrt(np.mean((restored - self.baseline.points) ** 2)) / self.spec.noise)
        if self.plugin.kind in ("neighbors", "kernel"):
            baseline, actual = (
                _normalize_rms(item.matrix.toarray()) for item in (self.baseline, transformed)
            )
            # An approximate search may swap a few neighbours, so edges are counted and not summed.
            return float(
                (abs(baseline - actual) > TOLERANCE * baseline.max()).sum() / np.count_nonzero(baseline)
            )
        baseline, actual = (
            _normalize_rms(item.coordinates - item.coordinates[0]) for item in (self.baseline, transformed)
        )
        if not (baseline.any() and actual.any()):
            return float(baseline.any() != actual.any())
        return float(np.sqrt(procrustes(baseline, actual)[2]))


def _normalize_rms(values: Array) -> Array:
    return values / (np.sqrt(np.mean(values**2)) or 1)
