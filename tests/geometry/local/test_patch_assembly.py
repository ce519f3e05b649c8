import numpy as np
import pytest

from mlbench.geometry.local import patches as patches_module
from mlbench.geometry.local.patches import Patches
from mlbench.runtime.parallel import limit_threads


def make_random_patches(n, rng):
    others = [rng.choice(np.delete(np.arange(n), i), rng.integers(0, 40), replace=False) for i in range(n)]
    return Patches.from_neighbors(np.concatenate(others), np.cumsum([0, *map(len, others)]))


@pytest.mark.parametrize("rank", [1, 5])
def test_assemble_matrix_matches_dense_sum_in_any_row_order(rank, monkeypatch):
    rng = np.random.default_rng(rank)
    patches = make_random_patches(400, rng)
    factors, signs = rng.normal(size=(len(patches.members), rank)), rng.normal(size=rank)
    expected = np.zeros((400, 400))
    boundaries = patches.indptr[1:-1]
    for members, block in zip(
        np.split(patches.members, boundaries), np.split(factors, boundaries), strict=True
    ):
        expected[np.ix_(members, members)] += (block * signs) @ block.T + 0.5 * np.eye(len(members))
    actual = patches.assemble_matrix(factors, signs, diagonal=0.5)
    assert actual.nnz == np.count_nonzero(expected)
    assert abs(actual.toarray() - expected).max() < 1e-12

    monkeypatch.setattr(patches_module, "_CACHE_BYTES", 0)
    monkeypatch.setattr(patches_module, "_MIN_BLOCK_SIZE", 1)
    with limit_threads(3):
        reordered = patches.assemble_matrix(factors, signs, diagonal=0.5)
    assert np.array_equal(reordered.indices, actual.indices)
    assert np.array_equal(reordered.data, actual.data)


def test_orthonormalize_columns_matches_qr_and_zeroes_dependent_columns():
    rng = np.random.default_rng(0)
    patches = make_random_patches(60, rng)
    columns = rng.normal(size=(len(patches.members), 5))
    boundaries, basis = patches.indptr[1:-1], patches.orthonormalize_columns(columns)
    for block, actual in zip(np.split(columns, boundaries), np.split(basis, boundaries), strict=True):
        q, r = np.linalg.qr(block)
        assert abs(actual[:, : len(r)] - q * np.sign(r.diagonal())).max() < 1e-12
        assert not actual[:, len(r) :].any()
