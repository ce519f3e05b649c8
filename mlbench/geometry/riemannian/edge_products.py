"""Multiply the vectors at the two endpoints of each edge of a graph, without gathering them."""

import numpy as np

from mlbench.geometry.neighbors.index import to_float64
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array


def compute_edge_products(
    source_vectors: Array, target_vectors: Array, indptr: Array, targets: Array, order: Array
) -> Array:
    """Compute source_vectors[i] @ target_vectors[j].T (edges x a x b) for each edge (i, j) of a CSR pattern.

    The vectors are n x a x D and n x b x D. The sources are visited in `order`, which affects only speed.
    """
    products = np.empty((len(targets), source_vectors.shape[1], target_vectors.shape[1]))
    vectors = to_float64(source_vectors), to_float64(target_vectors)
    indptr, targets, order = (indices.astype(np.int64) for indices in (indptr, targets, order))
    map_blocks(
        lambda start, stop: _fill_products(*vectors, indptr, targets, order[start:stop], products),
        len(order),
        4096,
    )
    return products


@compile_kernel(fastmath={"reassoc", "contract"})
def _fill_products(
    source_vectors: Array,
    target_vectors: Array,
    indptr: Array,
    targets: Array,
    sources: Array,
    products: Array,
) -> None:
    for source in sources:
        for edge in range(indptr[source], indptr[source + 1]):
            target = targets[edge]
            for row in range(products.shape[1]):
                for column in range(products.shape[2]):
                    product = 0.0
                    for axis in range(source_vectors.shape[2]):
                        product += source_vectors[source, row, axis] * target_vectors[target, column, axis]
                    products[edge, row, column] = product
