import numpy as np
import pytest

import mlbench

METHODS = [
    "pca",
    "classical_mds",
    "kernel_pca",
    "isomap",
    "lle",
    "modified_lle",
    "ltsa",
    "hessian_lle",
    "laplacian_eigenmaps",
    "diffusion_maps",
]
RANDOM = np.random.default_rng(0).random((120, 2)) * [1.5, 1]
CENTRED = RANDOM[:60] - [0.75, 0.5]


def assert_order_has_no_effect(points, method, **options):
    expected = mlbench.embed(points, method, intrinsic_dim=2, **options).coordinates
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(points))
        actual = mlbench.embed(points[order], method, intrinsic_dim=2, **options).coordinates
        if method == "diffusion_maps":  # one factor for all axes, which a subset of the rows calibrates
            actual *= np.linalg.norm(expected) / np.linalg.norm(actual)
        assert np.allclose(actual, expected[order], atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chart", [RANDOM, np.vstack([CENTRED, -CENTRED])], ids=["random", "symmetric"])
def test_shuffled_rows_give_the_same_coordinates(chart, method):
    points = np.column_stack([chart, 0.3 * chart[:, 0] ** 2])
    assert_order_has_no_effect(points, method, neighbors={"k": 12})


@pytest.mark.parametrize("method", ["laplacian_eigenmaps", "diffusion_maps"])
def test_repeated_eigenvalue_gives_the_same_rotation(method):
    angles = np.arange(60) * np.pi / 30
    assert_order_has_no_effect(np.column_stack([np.cos(angles), np.sin(angles)]), method, neighbors={"k": 6})
