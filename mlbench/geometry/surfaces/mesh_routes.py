"""Find approximate paths on a surface mesh: one for each geodesic that may be the shortest.

A mesh's shortest path is a few per cent too long, so it can pass on the wrong side of a bump or a tube. The
point at the fraction t of any geodesic from p to q is a local minimum of d(p, v)²/t + d(v, q)²/(1 - t) over
v, so those minima identify the alternative routes.
"""

import math

import numpy as np
from scipy import sparse
lazy from scipy.sparse.csgraph import dijkstra

from mlbench.geometry.surfaces.spline import SurfacePatch
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_MAX_EDGE_SPAN = 3  # in cells along each axis
_MIN_GRID_LINES = 12
_MAX_ROUTES = 12
_FRACTIONS = (0.5, 0.2, 0.8)


class RoutingMesh:
    """Hold a grid of about `node_count` nodes at a patch's cell centres, and all their shortest paths."""

    def __init__(self, patch: SurfacePatch, node_count: int) -> None:
        side_lengths = patch.side_lengths
        row_count = int(
            np.clip(
                math.sqrt(node_count * side_lengths[0] / side_lengths[1]),
                _MIN_GRID_LINES,
                node_count / _MIN_GRID_LINES,
            )
        )
        self.patch, self.shape = patch, np.array([row_count, node_count // row_count])
        self.spacing = float((side_lengths / self.shape).min())
        self.cells = np.indices(tuple(self.shape)).reshape(2, -1).T
        self.nodes = (self.cells + 0.5) / self.shape
        self.neighbors = np.column_stack(
            [self._shift_nodes(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        )
        distances, self.predecessors = dijkstra(
            self._build_edge_matrix(), directed=False, return_predecessors=True
        )
        self.distances = (distances / self.spacing).astype(np.float32)
        self.diagonals = np.take_along_axis(self.distances, self.neighbors, axis=1).max(axis=1)

    def _shift_nodes(self, *step: int) -> Array:
        """Return the index of each node's neighbour at offset `step`, or its own if that is outside."""
        shifted = np.where(self.patch.periodic, (self.cells + step) % self.shape, self.cells + step)
        is_inside = ((shifted >= 0) & (shifted < self.shape)).all(axis=1)
        return np.where(is_inside, shifted[:, 0] * self.shape[1] + shifted[:, 1], np.arange(len(shifted)))

    def _build_edge_matrix(self) -> sparse.csr_array:
        """Build the sparse matrix of edge lengths, each measured along a polyline on the surface."""
        starts, ends, lengths = [], [], []
        for i in range(_MAX_EDGE_SPAN + 1):
            for j in range(-_MAX_EDGE_SPAN, _MAX_EDGE_SPAN + 1):
                if math.gcd(i, j) == 1 and (i, j) > (0, 0):
                    targets = self._shift_nodes(i, j)
                    rows = np.flatnonzero(targets != np.arange(len(targets)))
                    fractions = np.linspace(0, 1, 2 * max(i, abs(j)) + 1)[:, None, None]
                    line = (self.nodes[rows] + fractions * (i, j) / self.shape) % 1
                    points = self.patch.formula(line.reshape(-1, 2)).reshape(*line.shape[:2], -1)
                    lengths.append(np.linalg.norm(np.diff(points, axis=0), axis=2).sum(axis=0))
                    starts.append(rows)
                    ends.append(targets[rows])
        entries = np.concatenate(lengths), (np.concatenate(starts), np.concatenate(ends))
        return sparse.csr_array(entries, shape=(len(self.nodes),) * 2)

    def _find_enclosing_nodes(self, parameters: Array) -> tuple[Array, Array]:
        """Return the four nodes around each of `parameters` (... x 2), nearest first, and their weights."""
        position = parameters * self.shape - 0.5
        nearest = np.rint(position)
        steps = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
        offset = (position - nearest)[..., None, :]
        cells = (nearest[..., None, :] + steps * np.sign(offset)).astype(int)
        cells = np.where(self.patch.periodic, cells % self.shape, cells.clip(0, self.shape - 1))
        weights = np.where(steps, np.abs(offset), 1 - np.abs(offset)).prod(axis=-1)
        return cells[..., 0] * self.shape[1] + cells[..., 1], weights.astype(np.float32)

    def find_routes(self, start: Array, end: Array, slack: float) -> tuple[Array, Array, Array]:
        """Find candidate routes in the unit square; return their vertices, indptr and pair indices.

        `start` is pairs x 2. `end` is images x pairs x 2: all parameters that map to the same endpoint. An
        alternative route is kept if it is within the fraction `slack` of the mesh's shortest path.
        """
        parameters = np.concatenate([start[None], end])
        end_nodes, weights = self._find_enclosing_nodes(parameters)
        first, last = end_nodes[0, :, 0], end_nodes[1:, :, 0]
        limits = (1 + slack) * self.distances[first, last].min(axis=0)
        limits += self.diagonals[first] + self.diagonals[last].max(axis=0)
        route_count, capacity = -1, 16 * len(start) + _MAX_ROUTES * len(self.nodes)
        while route_count < 0:
            capacity *= 4
            nodes = np.empty(capacity, int)
            indptr = np.zeros(capacity, int)
            route_keys = np.empty((capacity, 2), int)
            route_count = _enumerate_routes(
                self.distances,
                self.predecessors,
                self.neighbors,
                self.diagonals,
                end_nodes,
                weights,
                limits,
                nodes,
                indptr,
                route_keys,
            )
        indptr, (pairs, images) = indptr[: route_count + 1], route_keys[:route_count].T
        vertices = self.nodes[nodes[: indptr[-1]]]
        vertices[indptr[:-1]], vertices[indptr[1:] - 1] = start[pairs], parameters[images, pairs]
        return vertices, indptr, pairs


@compile_kernel
def _enumerate_routes(
    distances: Array,
    predecessors: Array,
    neighbors: Array,
    diagonals: Array,
    end_nodes: Array,
    weights: Array,
    limits: Array,
    nodes: Array,
    indptr: Array,
    route_keys: Array,
) -> int:
    """Fill `nodes`, `indptr` and `route_keys` (pair, image), and return the number of routes.

    Return -1 if the arrays are too small.
    """
    route_count, candidates = 0, np.empty(len(distances), dtype=np.int64)
    to_p, to_q = np.empty(len(distances), dtype=np.float32), np.empty(len(distances), dtype=np.float32)
    for pair in range(len(limits)):
        _interpolate_distances(distances, end_nodes[0, pair], weights[0, pair], to_p)
        for image in range(1, len(end_nodes)):
            p, q, first_route = end_nodes[0, pair, 0], end_nodes[image, pair, 0], route_count
            if distances[p, q] > limits[pair]:
                continue
            if indptr[route_count] + 2 * _MAX_ROUTES * len(distances) > len(nodes):
                return -1
            _interpolate_distances(distances, end_nodes[image, pair], weights[image, pair], to_q)
            candidate_count = 0
            for v in range(len(distances)):
                candidates[candidate_count] = v
                candidate_count += to_p[v] + to_q[v] <= limits[pair]
            indptr[route_count + 1] = _trace_path(predecessors, p, p, q, nodes, indptr[route_count])
            route_count += 1
            for t in _FRACTIONS:
                for v in candidates[:candidate_count]:
                    if (
                        abs((1 - t) * to_p[v] - t * to_q[v]) > diagonals[v]
                        or route_count - first_route == _MAX_ROUTES
                    ):
                        continue
                    value, is_new = (1 - t) * to_p[v] ** 2 + t * to_q[v] ** 2, True
                    for k in range(neighbors.shape[1]):
                        w = neighbors[v, k]
                        if (1 - t) * to_p[w] ** 2 + t * to_q[w] ** 2 < value:
                            is_new = False
                            break
                    for route in range(first_route, route_count if is_new else first_route):
                        for k in range(indptr[route] + 1, indptr[route + 1]):
                            a, b = nodes[k - 1], nodes[k]
                            is_new &= distances[a, v] + distances[b, v] > distances[a, b] + 0.5
                    if is_new:
                        indptr[route_count + 1] = _trace_path(
                            predecessors, p, v, q, nodes, indptr[route_count]
                        )
                        route_count += 1
            for route in range(first_route, route_count):
                route_keys[route, 0], route_keys[route, 1] = pair, image
    return route_count


@compile_kernel
def _interpolate_distances(distances: Array, nodes: Array, weights: Array, out: Array) -> None:
    """Write to `out` the weighted sum of the four rows `nodes` of `distances`."""
    a, b, c, d = distances[nodes[0]], distances[nodes[1]], distances[nodes[2]], distances[nodes[3]]
    weight_a, weight_b, weight_c, weight_d = weights[0], weights[1], weights[2], weights[3]
    for v in range(len(out)):
        out[v] = weight_a * a[v] + weight_b * b[v] + weight_c * c[v] + weight_d * d[v]


@compile_kernel
def _trace_path(predecessors: Array, p: int, via: int, q: int, nodes: Array, position: int) -> int:
    """Write the shortest path from p through `via` to q at `nodes[position:]`; return its end offset.

    The path has at least two nodes.
    """
    start, node = position, p
    nodes[position] = p
    for target in (via, q):
        while node != target:
            node, position = predecessors[target, node], position + 1
            nodes[position] = node
    if position == start:
        position += 1
        nodes[position] = q
    return position + 1
