"""Develop a manifold into flat space, by propagating positions and tangent frames outward from a root."""

import heapq

import numpy as np

from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_RELAXATION_SWEEPS = 4
_ORTHOGONALIZATION_STEPS = 4


def develop_from_root(
    neighborhoods: TangentNeighborhoods, transports: Array, tolerances: Array, root: int
) -> Array:
    """Compute positions (n x d) that are locally isometric, and discontinuous at the cut locus of `root`.

    Points are visited in order of their distance from `root` in the result. Each visited neighbour predicts
    a point's position and rotation, and the point takes the mean of the largest group of predictions that
    agree within its entry of `tolerances` (n). Sweeps of the same update then move the points at a
    discontinuity to the side that has more of their neighbours. The graph must be connected.
    """
    edges = (
        neighborhoods.indptr.astype(np.int64),
        neighborhoods.targets.astype(np.int64),
        neighborhoods.steps,
        neighborhoods.steps[neighborhoods.reverse_edges],
        neighborhoods.weights,
        transports,
    )
    return _develop(edges, tolerances, root)


@compile_kernel
def _develop(edges: tuple[Array, ...], tolerances: Array, root: int) -> Array:
    indptr, targets, steps = edges[0], edges[1], edges[2]
    n, d = len(tolerances), steps.shape[1]
    positions, rotations = np.zeros((n, d)), np.zeros((n, d, d))
    is_visited, priorities = np.zeros(n, np.bool_), np.full(n, np.inf)
    for axis in range(d):
        rotations[root, axis, axis] = 1.0
    queue, visit_order = [(0.0, root)], []
    while queue:
        point = heapq.heappop(queue)[1]
        if is_visited[point]:
            continue
        if point != root:
            _update_point(edges, tolerances[point], is_visited, positions, rotations, point)
        is_visited[point] = True
        visit_order.append(point)
        for edge in range(indptr[point], indptr[point + 1]):
            target, priority = targets[edge], 0.0
            for axis in range(d):
                value = positions[point, axis]
                for inner in range(d):
                    value += steps[edge, inner] * rotations[point, inner, axis]
                priority += value * value
            if not is_visited[target] and priority < priorities[target]:
                priorities[target] = priority
                heapq.heappush(queue, (priority, target))
    for _ in range(_RELAXATION_SWEEPS):
        for point in visit_order:
            _update_point(edges, tolerances[point], is_visited, positions, rotations, point)
    return positions


@compile_kernel
def _update_point(
    edges: tuple[Array, ...],
    tolerance: float,
    is_visited: Array,
    positions: Array,
    rotations: Array,
    point: int,
) -> None:
    """Set the position and rotation of `point` to the consensus of its visited neighbours."""
    indptr, targets, steps, reverse_steps, weights, transports = edges
    d, degree = steps.shape[1], indptr[point + 1] - indptr[point]
    predictions, frames = np.zeros((degree, d)), np.zeros((degree, d, d))
    prediction_weights, count = np.empty(degree), 0
    for edge in range(indptr[point], indptr[point + 1]):
        neighbor = targets[edge]
        if not is_visited[neighbor]:
            continue
        for axis in range(d):
            predictions[count, axis] = positions[neighbor, axis]
            for row in range(d):
                for inner in range(d):
                    frames[count, row, axis] += (
                        transports[edge, row, inner] * rotations[neighbor, inner, axis]
                    )
                predictions[count, axis] += (
                    reverse_steps[edge, row] * rotations[neighbor, row, axis]
                    - steps[edge, row] * frames[count, row, axis]
                ) / 2
        prediction_weights[count] = weights[edge]
        count += 1

    best, best_support = 0, 0
    for candidate in range(count):
        support = 0
        for other in range(count):
            support += _are_consistent(predictions, frames, candidate, other, tolerance)
        if support > best_support:
            best, best_support = candidate, support
        if support == count:
            break

    total_weight = 0.0
    for other in range(count):
        if not _are_consistent(predictions, frames, best, other, tolerance):
            prediction_weights[other] = 0.0
        total_weight += prediction_weights[other]
    positions[point], rotations[point] = 0.0, 0.0
    for other in range(count):
        weight = prediction_weights[other] / total_weight
        for axis in range(d):
            positions[point, axis] += weight * predictions[other, axis]
            for row in range(d):
                rotations[point, row, axis] += weight * frames[other, row, axis]
    _orthogonalize(rotations[point])


@compile_kernel(inline="always")
def _are_consistent(predictions: Array, frames: Array, first: int, second: int, tolerance: float) -> bool:
    """Test whether two predictions are within `tolerance`, with rotations less than 60° apart."""
    squared_distance, squared_rotation_distance = 0.0, 0.0
    for axis in range(predictions.shape[1]):
        squared_distance += (predictions[first, axis] - predictions[second, axis]) ** 2
        for row in range(predictions.shape[1]):
            squared_rotation_distance += (frames[first, row, axis] - frames[second, row, axis]) ** 2
    return squared_distance <= tolerance**2 and squared_rotation_distance < 2.0


@compile_kernel
def _orthogonalize(matrix: Array) -> None:
    """Replace `matrix`, a mean of nearby rotations, by its polar factor, using Newton-Schulz iteration."""
    d = len(matrix)
    for _ in range(_ORTHOGONALIZATION_STEPS):
        previous = matrix.copy()
        for row in range(d):
            for other in range(d):
                factor = 0.5 if row == other else 0.0
                for axis in range(d):
                    factor -= previous[row, axis] * previous[other, axis] / 2
                for axis in range(d):
                    matrix[row, axis] += factor * previous[other, axis]
