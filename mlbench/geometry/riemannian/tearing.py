"""Find a seam: the edges to cut so that a closed manifold embeds in its own dimension."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph

from mlbench.geometry.linalg.lbfgs import PreconditionedLbfgs
from mlbench.geometry.linalg.pca import subtract_mean
from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.riemannian.development import develop_from_root
from mlbench.geometry.riemannian.rigidity import Strain
from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods
from mlbench.runtime.parallel import map_blocks, map_lazily
from mlbench.validation import Array

MAX_OVERLAP = 0.002  # the largest `measure_overlap` of a layout that counts as injective
_TOLERANCE = 3.0  # the elongation at which an edge is cut, in local mean edge lengths
_MIN_ROOTS, _MAX_ROOTS, _POINT_BUDGET = 4, 12, 50_000  # the budget bounds roots x points
_MAX_ROUNDS, _STEPS_PER_ROUND = 12, 8
_PROBE_COUNT = 4096
_BLOCK_ENTRIES = 1 << 16


@dataclass(frozen=True, eq=False)
class TornLayout:
    coordinates: Array  # n x d
    seam: Array  # m x 2: the endpoints of each cut edge, the lower index first
    energy: float  # the strain energy of the other edges
    step_count: int


def tear_manifold(
    neighborhoods: TangentNeighborhoods, transports: Array, points: Array, iterations: int
) -> TornLayout | None:
    """Cut and flatten the manifold of `points` (n x D), or return None if no edge needs a cut.

    The developments from several roots are refined in ascending order of their cut edge count, until one
    does not overlap itself; if all do, the least overlapping one is returned. Each takes at most
    `iterations` steps. `transports` is the result of `compute_transports`.
    """
    selector, roots = _SeamSelector(neighborhoods), _select_roots(points)

    def develop_root(root: int) -> tuple[int, Array]:
        positions = develop_from_root(neighborhoods, transports, selector.tolerances, root)
        return int(np.count_nonzero(selector.measure_elongations(positions) > 1)), positions

    developments = []
    for cut_count, positions in map_lazily(develop_root, roots):
        if not cut_count:
            return None
        developments.append((cut_count, positions))
    developments.sort(key=lambda development: development[0])
    candidates = []
    for _, development in developments:
        if (layout := _refine_layout(neighborhoods, selector, development, iterations)) is None:
            return None
        overlap = measure_overlap(neighborhoods, layout.coordinates)
        if overlap <= MAX_OVERLAP:
            return layout
        candidates.append((overlap, layout))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _refine_layout(
    neighborhoods: TangentNeighborhoods, selector: _SeamSelector, coordinates: Array, iterations: int
) -> TornLayout | None:
    """Alternate strain minimisation with reselection of the seam. Return None if the seam closes."""
    is_cut, step_count = selector.select_edges(coordinates), 0
    is_final = False
    for round_index in range(_MAX_ROUNDS):
        if not is_cut.any():
            return None
        strain = Strain(replace(neighborhoods, weights=neighborhoods.weights * ~is_cut))
        is_final = is_final or round_index == _MAX_ROUNDS - 1
        step_limit = iterations - step_count if is_final else min(_STEPS_PER_ROUND, iterations - step_count)
        coordinates, energy, steps = PreconditionedLbfgs(strain.laplacian).minimize(
            strain, subtract_mean(coordinates), step_limit, 1e-7
        )
        step_count += steps
        if is_final:
            break
        previous_is_cut, is_cut = is_cut, selector.select_edges(coordinates)
        is_final = np.array_equal(previous_is_cut, is_cut)
    seam = np.column_stack([selector.sources[is_cut], neighborhoods.targets[is_cut]])
    return TornLayout(coordinates, seam[seam[:, 0] < seam[:, 1]], energy, step_count)


def measure_overlap(neighborhoods: TangentNeighborhoods, coordinates: Array) -> float:
    """Return the fraction of probed points whose nearest point in `coordinates` is over three edges away."""
    probes = np.arange(0, neighborhoods.n, 1 + neighborhoods.n // _PROBE_COUNT)
    nearest = query_knn(coordinates, 1, probes)[0][:, 0]
    adjacency = neighborhoods.build_edge_matrix(np.ones(len(neighborhoods.targets)))
    adjacency = adjacency + sparse.eye_array(neighborhoods.n)
    path_counts = (adjacency[probes] @ adjacency).multiply(adjacency[nearest]).sum(axis=1)
    return float(np.mean(path_counts == 0))


class _SeamSelector:
    """Select the edges that a layout elongates by more than the tolerance of their endpoints."""

    def __init__(self, neighborhoods: TangentNeighborhoods) -> None:
        self._neighborhoods = neighborhoods
        degrees = np.diff(neighborhoods.indptr)
        self.sources = np.repeat(np.arange(neighborhoods.n), degrees)
        lengths = np.linalg.norm(neighborhoods.steps, axis=1)
        self._lengths = np.maximum(lengths, lengths[neighborhoods.reverse_edges])
        scales = np.add.reduceat(self._lengths, neighborhoods.indptr[:-1]) / degrees
        # The floor keeps a cluster of near-duplicates from being cut by the errors of its surroundings.
        self.tolerances = _TOLERANCE * np.maximum(scales, np.median(scales) or scales.mean())
        self._edge_tolerances = np.maximum(
            self.tolerances[self.sources], self.tolerances[neighborhoods.targets]
        )

    def measure_elongations(self, coordinates: Array) -> Array:
        """Return each edge's increase in length in `coordinates`, divided by its tolerance."""
        offsets = coordinates.take(self.sources, axis=0) - coordinates.take(
            self._neighborhoods.targets, axis=0
        )
        return (np.linalg.norm(offsets, axis=1) - self._lengths) / self._edge_tolerances

    def select_edges(self, coordinates: Array) -> Array:
        """Return the symmetric mask of the edges to cut. The other edges form a connected graph."""
        elongations = self.measure_elongations(coordinates)
        is_cut = elongations > 1
        kept: sparse.csr_array = self._neighborhoods.build_edge_matrix(~is_cut).copy()
        kept.eliminate_zeros()
        if csgraph.connected_components(kept, return_labels=False) > 1:
            costs = self._neighborhoods.build_edge_matrix(np.maximum(elongations, 0.5))
            tree = csgraph.minimum_spanning_tree(costs)
            is_cut &= (tree + tree.T)[self.sources, self._neighborhoods.targets] == 0
        return is_cut


def _select_roots(points: Array) -> list[int]:
    """Select roots by farthest-point sampling, so that they do not depend on the order of the rows."""
    distances = _measure_distances(subtract_mean(points), 0.0)
    roots = [int(distances.argmax())]
    while len(roots) < np.clip(_POINT_BUDGET // len(points), _MIN_ROOTS, _MAX_ROOTS):
        root_distances = _measure_distances(points, points[roots[-1]])
        distances = np.minimum(distances, root_distances) if len(roots) > 1 else root_distances
        roots.append(int(distances.argmax()))
    return roots


def _measure_distances(points: Array, origin: Array | float) -> Array:
    """Return the distance (n) of each of `points` from `origin`, without a temporary n x D array."""
    return np.concatenate(
        map_blocks(
            lambda start, stop: np.linalg.norm(points[start:stop] - origin, axis=1),
            len(points),
            max(64, _BLOCK_ENTRIES // points.shape[1]),
        )
    )
