"""A fill-reducing elimination order for sparse symmetric factorization.

Approximate minimum degree (Amestoy, Davis and Duff 1996), with pivots ranked by the mean fill that they would
cause (Rothberg and Eisenstat 1998).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_NONE = -1


@dataclass(frozen=True, eq=False)
class Elimination:
    """An elimination order, partitioned into fronts: runs of vertices eliminated as one dense block.

    The fronts form a forest and are listed in postorder.
    """

    order: Array  # order[i] is the vertex that is eliminated i-th
    pivot_counts: Array  # per front: the number of vertices that it eliminates
    border_sizes: Array  # per front: the number of later vertices adjacent to it
    parents: Array  # per front: the front that inherits its border, or -1

    @property
    def entry_count(self) -> int:
        """The number of values that the Cholesky factor stores."""
        return int(self.pivot_counts @ (self.pivot_counts + self.border_sizes))

    @property
    def update_entry_count(self) -> int:
        """The approximate peak number of values in the update matrices, beside the factor."""
        return 3 * int(self.border_sizes.max()) ** 2

    @property
    def flop_count(self) -> float:
        """The number of floating-point operations in the factorization."""
        borders = self.border_sizes.astype(float)
        return float(((self.pivot_counts + borders) ** 3 - borders**3).sum() / 3)


class Traversal(NamedTuple):
    """A breadth-first traversal, with the CSR arrays of the graph relabeled in its order."""

    order: Array  # order[i] is the vertex that is visited i-th
    offsets: Array
    adjacency: Array
    max_level_width: int  # an estimate of the largest front


def has_symmetric_pattern(matrix: sparse.csr_array) -> bool:
    """Return whether the sparsity pattern of a CSR matrix is symmetric, by comparing 64-bit fingerprints."""
    left, right = np.random.default_rng(0).integers(0, 2**64, (2, matrix.shape[0]), np.uint64)
    pattern = sparse.csr_array((np.ones(matrix.nnz, np.uint64), matrix.indices, matrix.indptr), matrix.shape)
    return bool(left @ (pattern @ right) == right @ (pattern @ left))


def order_by_minimum_degree(matrix: sparse.csr_array, traversal: Traversal | None = None) -> Elimination:
    """Compute the minimum degree ordering of a CSR matrix with a symmetric pattern.

    Pass the matrix's `traversal` to reuse it; its `adjacency` is overwritten.
    """
    n = matrix.shape[0]
    visit_order, offsets, adjacency, _ = traversal or traverse_breadth_first(matrix)
    pivot_order, pivots, borders, parents, representative = result = np.full((5, n), _NONE, np.int32)
    clique_members = np.empty(2 * len(adjacency) + n, np.uint32)
    state = np.full((12, n), _NONE, np.int32)
    pivot_count = _eliminate(offsets, adjacency, clique_members, np.zeros(n, np.int64), state, result)
    pivot_order = pivot_order[:pivot_count]
    front_indices = np.empty(n, np.int32)
    _merge_fronts(result, pivot_count, np.zeros((3, n), np.int64), front_indices)

    fronts = pivot_order[representative[pivot_order] == pivot_order]
    fronts = fronts[np.argsort(front_indices[fronts])]
    parent_pivots = parents[fronts]
    return Elimination(
        visit_order[np.argsort(front_indices[representative], kind="stable")],
        pivots[fronts].astype(np.int64),
        borders[fronts].astype(np.int64),
        np.where(parent_pivots == _NONE, _NONE, front_indices[representative[parent_pivots]]).astype(
            np.int64
        ),
    )


def traverse_breadth_first(matrix: sparse.csr_array) -> Traversal:
    """Traverse the graph of a square CSR matrix, restarting from the first vertex that is not reached."""
    n = matrix.shape[0]
    # Unsigned indices skip numba's negative-index check in the inner loops.
    offsets, adjacency = np.empty(n + 1, np.uint32), np.empty(matrix.nnz + 1, np.uint32)
    visit_order, labels = np.empty(n, np.int32), np.full((2, n), _NONE, np.int32)
    max_width = _relabel_vertices(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        labels,
        visit_order,
        offsets,
        adjacency,
    )
    return Traversal(visit_order, offsets, adjacency, max_width)


@compile_kernel
def _relabel_vertices(
    indptr: Array, indices: Array, labels: Array, visit_order: Array, offsets: Array, adjacency: Array
) -> int:
    """Copy the graph in breadth-first order, for cache locality, without self-loops or duplicate edges.

    Returns the size of the largest level.
    """
    label, last_source = labels[0], labels[1]
    visited_count = edge_count = root = level_end = max_width = 0
    for new_index in range(len(label)):
        if new_index == visited_count:
            while label[root] != _NONE:
                root += 1
            label[root], visit_order[visited_count] = visited_count, root
            visited_count += 1
        if new_index == level_end:
            level_end, max_width = visited_count, max(max_width, visited_count - new_index)
        offsets[new_index], old_index = edge_count, visit_order[new_index]
        last_source[old_index] = new_index
        for edge in range(indptr[old_index], indptr[old_index + 1]):
            neighbor = indices[edge]
            if label[neighbor] == _NONE:
                label[neighbor], visit_order[visited_count] = visited_count, neighbor
                visited_count += 1
            if last_source[neighbor] != new_index:
                adjacency[edge_count], last_source[neighbor] = label[neighbor], new_index
                edge_count += 1
    offsets[len(label)] = edge_count
    return max_width


@compile_kernel(error_model="numpy")
def _eliminate(
    offsets: Array,
    adjacency: Array,
    clique_members: Array,
    clique_offsets: Array,
    state: Array,
    result: Array,
) -> int:
    """Eliminate all vertices on the quotient graph, where a clique represents each pivot's fill.

    A vertex's segment of `adjacency` lists its cliques, then its other neighbors. `clique_members` lists each
    clique's vertices. Vertices with equal lists merge into one, whose `weight` counts them. Returns the
    number of pivots.
    """
    pivot_order, pivots, border = result[0], result[1], result[2]
    parent, representative = result[3], result[4]
    weight, degree, length, clique_count = state[0], state[1], state[2], state[3]
    last_pivot, outside_weight, rank, head = state[4], state[5], state[6], state[7]
    next_vertex, previous_vertex, bucket, duplicate_mark = state[8], state[9], state[10], state[11]
    n = len(weight)
    for v in range(n):
        weight[v], clique_count[v], clique_members[v] = 1, 0, v
        length[v] = degree[v] = np.int64(offsets[v + 1]) - offsets[v]
    pivot_count = eliminated_count = min_score = clique_start = size = 0
    clique_end = n
    while True:
        # Queue the last clique's vertices (initially all vertices) by the square root of their mean fill.
        write_index = clique_start
        for position in range(clique_start, clique_end):
            v = clique_members[position]
            if weight[v] > 0:
                clique_members[write_index] = v
                write_index += 1
                clique_degree = max(size - weight[v], 0)
                degree[v] = external_degree = min(degree[v] + clique_degree, n - eliminated_count - weight[v])
                rank[v] = score = int(
                    np.sqrt((external_degree * external_degree - clique_degree * clique_degree) / weight[v])
                )
                next_vertex[v], previous_vertex[v] = head[score], _NONE
                if head[score] != _NONE:
                    previous_vertex[head[score]] = v
                head[score], min_score = v, min(min_score, score)
        clique_end = write_index if pivot_count else 0
        if pivot_count:
            length[pivot_order[pivot_count - 1]] = write_index - clique_start
        if eliminated_count == n:
            return pivot_count

        while head[min_score] == _NONE:
            min_score += 1
        p = head[min_score]
        head[min_score] = next_vertex[p]
        if next_vertex[p] != _NONE:
            previous_vertex[next_vertex[p]] = _NONE
        pivots[p], weight[p], representative[p] = weight[p], 0, p

        if clique_end + n > len(clique_members):
            clique_end = 0
            for step in range(pivot_count):
                e = pivot_order[step]
                if parent[e] == _NONE:
                    for offset in range(length[e]):
                        clique_members[clique_end + offset] = clique_members[clique_offsets[e] + offset]
                    clique_offsets[e] = clique_end
                    clique_end += length[e]

        # The new clique: the pivot's cliques, which it absorbs, and its other neighbours.
        clique_start, size = clique_end, 0
        for index in range(clique_count[p] + 1):
            if index < clique_count[p]:
                e = adjacency[offsets[p] + index]
                parent[e] = p
                begin, end = clique_offsets[e], clique_offsets[e] + length[e]
            else:
                begin, end = offsets[p] + index, offsets[p] + length[p]
            for position in range(begin, end):
                v = clique_members[position] if index < clique_count[p] else adjacency[position]
                if weight[v] > 0 and last_pivot[v] != p:
                    last_pivot[v], clique_members[clique_end] = p, v
                    clique_end += 1
                    size += weight[v]
                    if next_vertex[v] != _NONE:
                        previous_vertex[next_vertex[v]] = previous_vertex[v]
                    if previous_vertex[v] != _NONE:
                        next_vertex[previous_vertex[v]] = next_vertex[v]
                    else:
                        head[rank[v]] = next_vertex[v]

        # Compute the weight of each adjacent clique that lies outside the new one.
        for position in range(clique_start, clique_end):
            v = clique_members[position]
            for edge in range(offsets[v], offsets[v] + clique_count[v]):
                e = adjacency[edge]
                previous_outside, clique_size = outside_weight[e], border[e]
                outside_weight[e] = (previous_outside if last_pivot[e] == p else clique_size) - weight[v]
                last_pivot[e] = p

        # Drop the edges that the new clique covers, and bound each degree by the remainder.
        for position in range(clique_start, clique_end):
            v = clique_members[position]
            begin = write_index = offsets[v]
            external_degree = checksum = 0
            for edge in range(begin, begin + clique_count[v]):
                adjacency[np.uint64(write_index)] = e = adjacency[np.uint64(edge)]
                if outside_weight[e] == 0 and parent[e] == _NONE:
                    parent[e] = p
                is_kept = parent[e] == _NONE  # used as a factor, because a branch here is unpredictable
                write_index = write_index + is_kept
                external_degree = external_degree + is_kept * outside_weight[e]
                checksum = checksum + is_kept * np.int64(e)
            neighbor_start = write_index
            for edge in range(begin + clique_count[v], begin + length[v]):
                adjacency[np.uint64(write_index)] = u = adjacency[np.uint64(edge)]
                is_kept = (weight[u] > 0) & (last_pivot[u] != p)
                write_index, external_degree = write_index + is_kept, external_degree + is_kept * weight[u]
                checksum = checksum + is_kept * np.int64(u)
            if write_index == begin:  # no neighbor outside the clique: eliminate it with the pivot
                pivots[p] += weight[v]
                size -= weight[v]
                weight[v], representative[v] = 0, p
                continue
            adjacency[write_index] = adjacency[neighbor_start]
            adjacency[neighbor_start] = p
            clique_count[v], length[v] = neighbor_start - begin + 1, write_index - begin + 1
            degree[v] = min(degree[v], external_degree)
            # For dequeued vertices, `rank` and `next_vertex` form a hash chain by checksum.
            rank[v] = key = checksum % (clique_end - clique_start)
            next_vertex[v], bucket[key] = bucket[key], v
            outside_weight[v] = checksum & 0x7FFFFFFF

        for key in range(clique_end - clique_start):
            v, bucket[key] = bucket[key], _NONE
            while v != _NONE:
                u = next_vertex[v]
                while u != _NONE and weight[v] > 0:
                    if outside_weight[u] == outside_weight[v] and weight[u] > 0 and length[u] == length[v]:
                        for edge in range(offsets[v], offsets[v] + length[v]):
                            duplicate_mark[adjacency[edge]] = v
                        is_duplicate = True
                        for edge in range(offsets[u], offsets[u] + length[u]):
                            is_duplicate &= duplicate_mark[adjacency[edge]] == v
                        for edge in range(offsets[v], offsets[v] + length[v]):
                            duplicate_mark[adjacency[edge]] = _NONE
                        if is_duplicate:
                            weight[v] += weight[u]
                            weight[u], representative[u] = 0, v
                    u = next_vertex[u]
                v = next_vertex[v]

        pivot_order[pivot_count], border[p], clique_offsets[p] = p, size, clique_start
        pivot_count += 1
        eliminated_count += pivots[p]


@compile_kernel
def _merge_fronts(result: Array, pivot_count: int, scratch: Array, front_indices: Array) -> None:
    """Merge each front into its parent if that stores few zeros, and number the rest in postorder.

    On return, `representative` contains each vertex's front, and `front_indices` each front's postorder
    index.
    """
    pivot_order, pivots, border = result[0], result[1], result[2]
    parent, representative = result[3], result[4]
    zero_count, subtree_size, next_index = scratch[0], scratch[1], scratch[2]
    total = 0
    for step in range(pivot_count):
        e = pivot_order[step]
        p = parent[e]
        subtree_size[e] += 1
        if p == _NONE:
            total += subtree_size[e]
            continue
        width = pivots[e] + pivots[p]
        padding = zero_count[e] + zero_count[p] + pivots[e] * (pivots[p] + border[p] - border[e])
        if padding <= 150 + 0.05 * width * (width / 2 + border[p]):
            pivots[p], zero_count[p], representative[e] = width, padding, p
            subtree_size[e] -= 1
        subtree_size[p] += subtree_size[e]
    for v in range(len(representative)):
        front = v
        while representative[front] != front:
            front = representative[front]
        u = v
        while u != front:
            representative[u], u = front, representative[u]
    for step in range(pivot_count - 1, -1, -1):
        e = pivot_order[step]
        if representative[e] != e:
            continue
        if parent[e] == _NONE:
            front_indices[e] = total - 1
            total -= subtree_size[e]
        else:
            p = representative[parent[e]]
            front_indices[e] = next_index[p] - 1
            next_index[p] -= subtree_size[e]
        next_index[e] = front_indices[e]
