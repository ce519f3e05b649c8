"""Build overlapping patches of points, and assemble a sparse matrix from one quadratic form per patch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mlbench.geometry.linalg.ordering import traverse_breadth_first
from mlbench.geometry.linalg.simd import prefetch_item
from mlbench.geometry.local.batching import run_in_batches
from mlbench.geometry.local.gram_schmidt import orthonormalize_segments
from mlbench.geometry.local.local_pca import LocalPCA, fit_local_pca, prepend_self_indices
from mlbench.runtime.parallel import compile_kernel, get_thread_count, map_blocks
from mlbench.validation import Array

_CACHE_BYTES = 8 << 20
_MIN_BLOCK_SIZE = 4096  # patches; fewer take less time than starting a thread
_SPAN_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Patches:
    """Hold one patch per point: patch i is members[indptr[i]:indptr[i + 1]], and starts with point i."""

    members: Array
    indptr: Array

    @classmethod
    def from_neighbors(cls, indices: Array, indptr: Array) -> Patches:
        """Build the patches of each point and its neighbours from a graph's CSR `indices` and `indptr`."""
        return cls(*prepend_self_indices(indices.astype(np.int32), indptr.astype(np.int64)))

    @property
    def sizes(self) -> Array:
        return np.diff(self.indptr)

    def repeat_per_member(self, values: Array) -> Array:
        """Repeat each patch's row of `values` once per member."""
        return np.repeat(values, self.sizes, axis=0)

    def extend_until_connected(self, overlap: int) -> tuple[Patches, int]:
        """Return patches that are connected through `overlap` shared points, and the number of extended ones.

        Where groups of patches share fewer points, as at a bridge, they can rotate independently. At each
        such weak link, one patch is extended by the members of its neighbour's patch.
        """
        n = len(self.sizes)
        weak_links = np.empty((n, 2), np.int32)
        weak_links = weak_links[
            : _find_weak_links(self.members, self.indptr, overlap, np.full((2, n), -1), weak_links)
        ]
        if not len(weak_links):
            return self, 0
        membership = sparse.csr_array((np.ones(len(self.members)), self.members, self.indptr), (n, n))
        extended = (
            membership + sparse.csr_array((np.ones(len(weak_links)), weak_links.T), (n, n)) @ membership
        ).tocsr()
        extended.setdiag(0)
        extended.eliminate_zeros()
        extended.sort_indices()
        return Patches.from_neighbors(extended.indices, extended.indptr), len(np.unique(weak_links[:, 0]))

    def fit_pca(self, points: Array, dim: int) -> LocalPCA:
        """Compute the `dim` leading principal components of each patch of `points`."""
        return fit_local_pca(points, self.members, dim, indptr=self.indptr)

    def compute_polynomial_basis(self, pca: LocalPCA, is_quadratic: bool) -> Array:
        """Return polynomials of the coordinates in `pca`, orthonormal on each patch (len(members) x r).

        The columns come from 1, each coordinate and, if `is_quadratic`, each product of two coordinates.
        """
        dim, leading_stds = pca.coordinates.shape[1], np.sqrt(pca.variances[:, :1])
        units = np.where(leading_stds > 0, leading_stds, 1)
        columns = np.ones((1 + dim, len(self.members)))
        np.divide(pca.coordinates.T, self.repeat_per_member(units[:, 0]), out=columns[1:])
        products = 1 + np.transpose(np.triu_indices(dim if is_quadratic else 0))
        return orthonormalize_segments(columns, products, self.indptr, _SPAN_TOLERANCE)

    def orthonormalize_columns(self, columns: Array, tolerance: float = _SPAN_TOLERANCE) -> Array:
        """Apply Gram-Schmidt within each patch to `columns` (len(members) x r, with entries of order 1).

        A column whose residual norm is below `tolerance` is in the span of earlier ones, and is set to zero.
        """
        return orthonormalize_segments(columns.T, np.empty((0, 2), np.intp), self.indptr, tolerance)

    def compute_reconstruction_weights(self, points: Array, reg: float) -> Array:
        """Compute, per member, the weights that sum to 1 and best reconstruct the first point of the patch.

        They solve (G + reg trace(G) I) w ∝ 1, for the Gram matrix G of the offsets from the first point,
        whose own weight is 0.
        """
        weights = np.zeros(len(self.members))

        def solve_batch(_rows: Array, positions: Array) -> None:
            offsets = (
                points.take(self.members[positions[:, 1:]], axis=0) - points[self.members[positions[:, :1]]]
            )
            _, k, ambient_dim = offsets.shape
            gram = offsets.mT @ offsets if ambient_dim < k else offsets @ offsets.mT
            traces = np.einsum("ijj->i", gram)[:, None]
            ridges = reg * np.where(traces > 0, traces, 1)
            if ambient_dim < k:  # Woodbury's identity makes the system D x D
                gram += ridges[:, None] * np.eye(ambient_dim)
                sums = np.einsum("ikj->ij", offsets)[:, :, None]
                solutions = 1 - (offsets @ np.linalg.solve(gram, sums))[:, :, 0]
            else:
                solutions = np.linalg.solve(gram / ridges[:, None] + np.eye(k), np.ones(k))
            weights[positions[:, 1:]] = solutions / solutions.sum(axis=1, keepdims=True)

        run_in_batches(solve_batch, self.indptr, points.shape[1])
        return weights

    def assemble_matrix(
        self, factors: Array, signs: Array | float = 1.0, diagonal: Array | float = 0.0
    ) -> sparse.csr_array:
        """Assemble the n x n sum of diag(`diagonal`) + F diag(`signs`) Fᵀ over the patches.

        F is the patch's rows of `factors` (len(members) x r). `signs` broadcasts to n x r, one row per patch;
        a row's trailing zeros save time.
        """
        n = len(self.sizes)
        positions = np.arange(len(self.members))
        by_patch = sparse.csr_array((positions, self.members, self.indptr), (n, n))
        by_point = by_patch.tocsc()
        # Neighbours share patches, so in breadth-first order the factors are read from the cache.
        is_reordered = factors.nbytes > _CACHE_BYTES
        order = traverse_breadth_first(by_patch).order if is_reordered else np.arange(n, dtype=np.int32)
        incidence = (by_point.indptr.astype(np.int64), by_point.indices.astype(np.uint32), by_point.data)
        signs = np.full((n, factors.shape[1]), signs, np.float64)
        forms = (
            np.ascontiguousarray(factors),
            signs,
            (signs.shape[1] - (signs[:, ::-1] != 0).argmax(axis=1)).astype(np.uint32),
            np.bincount(self.members, np.broadcast_to(diagonal, positions.shape), n),
        )
        patch_lists = (self.members.astype(np.uint32), self.indptr.astype(np.uint64))

        def assemble_rows(start: int, stop: int) -> sparse.csr_array:
            # Pages that are never written use no physical memory.
            capacity = 10 * int(np.diff(by_point.indptr)[order[start:stop]].sum()) + 2 * n
            while True:
                data, indices = np.empty(capacity), np.empty(capacity, np.uint32)
                indptr = np.zeros(stop - start + 1, np.int64)
                scratch = (np.full(n + 1, -1, np.int32), np.zeros(n + 1), np.empty(factors.shape[1]))
                if _accumulate_forms(
                    order[start:stop], patch_lists, incidence, forms, scratch, (data, indices, indptr)
                ):
                    break
                capacity *= 4
            indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
            arrays = (data[: indptr[-1]], indices[: indptr[-1]].view(np.int32), indptr)
            return sparse.csr_array(arrays, (stop - start, n))

        # No row depends on the division into blocks.
        blocks = map_blocks(assemble_rows, n, max(_MIN_BLOCK_SIZE, -(-n // get_thread_count())))
        matrix = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
        blocks.clear()
        return matrix[np.argsort(order)] if is_reordered else matrix


@compile_kernel
def _find_weak_links(members: Array, indptr: Array, overlap: int, scratch: Array, weak_links: Array) -> int:
    """Write to `weak_links` the edges that connect the groups of patches, and return their count.

    Union-find first merges neighbouring patches that share `overlap` points, then those that share fewer.
    `scratch` is 2 x n and filled with -1.
    """
    parent, last_patch = scratch[0], scratch[1]
    link_count = 0
    for min_shared in range(overlap, -1, -1):
        for patch in range(len(parent)):
            for position in range(indptr[patch], indptr[patch + 1]):
                last_patch[members[position]] = patch
            for position in range(indptr[patch] + 1, indptr[patch + 1]):
                other = members[position]
                root, other_root = patch, other
                while parent[root] >= 0:
                    root = parent[root]
                while parent[other_root] >= 0:
                    other_root = parent[other_root]
                if root == other_root:
                    continue
                shared_count = 0
                for other_position in range(indptr[other], indptr[other + 1]):
                    shared_count += last_patch[members[other_position]] == patch
                if shared_count < min_shared:
                    continue
                if parent[root] > parent[other_root]:  # a root stores its group's negated size
                    root, other_root = other_root, root
                parent[root] += parent[other_root]
                parent[other_root] = root
                if parent[root] == -len(parent) and min_shared == overlap:
                    return 0
                if min_shared < overlap:
                    weak_links[link_count, 0], weak_links[link_count, 1] = patch, other
                    link_count += 1
    return link_count


@compile_kernel(fastmath={"contract"})
def _accumulate_forms(
    points: Array, patch_lists: Any, incidence: Any, forms: Any, scratch: Any, output: Any
) -> bool:
    """Fill the CSR arrays of `output` with the rows of `points`, summing over each point's patches.

    Return False if their capacity is too small. In `scratch`, `last_row` is filled with -1 and `row` with
    zeros; both have n + 1 entries, the last for padding.
    """
    members, indptr = patch_lists
    incident_ptr, incident_patches, incident_positions = incidence
    factors, signs, ranks, diagonal = forms
    last_row, row, signed_factors = scratch
    data, indices, output_indptr = output
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    entry_count, padding = np.uint64(0), np.uint64(len(diagonal))
    for offset in range(len(points)):
        point = points[offset]
        if entry_count + len(row) >= len(data):
            return False
        row[point], last_row[padding] = diagonal[point], point
        for item in range(incident_ptr[point], incident_ptr[point + 1]):
            patch, point_position = incident_patches[item], np.uint64(incident_positions[item])
            start, stop, rank = indptr[patch], indptr[patch + 1], ranks[patch]
            next_patch = incident_patches[min(item + 1, incident_ptr[point + 1] - 1)]
            for position in range(indptr[next_patch], indptr[next_patch + np.uint64(1)]):
                prefetch_item(factors, np.int64(position) * factors.shape[1])
            prefetch_item(members, indptr[next_patch])
            for column in range(rank):
                signed_factors[column] = signs[patch, column] * factors[point_position, column]
            # Four members at once hide the latency of an addition.
            last = stop - one
            for position in range(start, stop, four):
                second, third, fourth = (
                    min(position + one, last),
                    min(position + two, last),
                    min(position + three, last),
                )
                a = b = c = d = 0.0
                for column in range(rank):
                    factor = signed_factors[column]
                    a, b = a + factor * factors[position, column], b + factor * factors[second, column]
                    c, d = c + factor * factors[third, column], d + factor * factors[fourth, column]
                i, j = (
                    np.uint64(members[position]),
                    np.uint64(members[second]) if second > position else padding,
                )
                k = np.uint64(members[third]) if third > second else padding
                m = np.uint64(members[fourth]) if fourth > third else padding
                # A branch on whether a column is new would be unpredictable.
                j_index = entry_count + np.uint64(last_row[i] != point)
                k_index = j_index + np.uint64(last_row[j] != point)
                m_index = k_index + np.uint64(last_row[k] != point)
                next_count = m_index + np.uint64(last_row[m] != point)
                row[i] += a
                row[j] += b
                row[k] += c
                row[m] += d
                last_row[i] = last_row[j] = last_row[k] = last_row[m] = point
                indices[entry_count], indices[j_index], indices[k_index], indices[m_index] = i, j, k, m
                entry_count = next_count
        for index in range(np.uint64(output_indptr[offset]), entry_count):
            data[index], row[indices[index]] = row[indices[index]], 0.0
        output_indptr[offset + 1] = entry_count
    return True
