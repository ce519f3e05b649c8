import re

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from stage_outputs import capture_stage_outputs

import mlbench
from mlbench import InputError

KERNELS = ["gaussian", {"bandwidth": "consistency"}, "constant", "self_tuning", "variable_bandwidth"]


def test_weights_follow_their_formulas(square):
    distances = cdist(square, square)
    sorted_distances = np.sort(distances)
    near = (distances <= sorted_distances[:, 12:13]) & (distances > 0)
    h, sigma = np.median(sorted_distances[:, 12]), sorted_distances[:, 7]
    for kernel, weights in [
        ("gaussian", np.maximum(np.exp(-(distances**2) / h**2), 0.3)),
        ({"floor": 0}, np.exp(-(distances**2) / h**2)),
        ({"bandwidth": 0.1, "floor": 0.5}, np.maximum(np.exp(-(distances**2) / 0.01), 0.5)),
        ({"bandwidth": 0.3}, np.exp(-(distances**2) / 0.09)),
        ("constant", 1),
        ("self_tuning", np.exp(-(distances**2) / np.outer(sigma, sigma))),
        ({"name": "variable_bandwidth", "beta": 0}, np.exp(-(distances**2) / h**2)),
    ]:
        assert np.allclose(
            capture_stage_outputs(square, None, kernel)[1].matrix.toarray(), weights * (near | near.T)
        )


def test_the_variable_bandwidth_follows_the_density():
    # With a density of e^x along a line, ρ² = e^(-x) at β = -1/2.
    x = np.log(np.linspace(1, 20, 1000))
    _, affinity, chosen = capture_stage_outputs(x[:, None], None, "variable_bandwidth")
    i = np.arange(50, 950)
    widths = (x[i + 1] - x[i]) ** 2 / -np.log(affinity.matrix[i, i + 1])
    assert widths == pytest.approx(chosen["kernel.bandwidth"] ** 2 * np.exp(np.median(x) - x[i]), rel=0.03)


@pytest.mark.parametrize("kernel", KERNELS)
def test_weights_ignore_units_and_position(square, kernel):
    weights = capture_stage_outputs(square, None, kernel)[1].matrix
    for moved in (square * 1e-6, square * 1e6, square + 1e8):
        assert abs(capture_stage_outputs(moved, None, kernel)[1].matrix - weights).max() < 1e-5


def test_consistency_minimises_the_distortion_of_a_dense_calculation(square):
    def compute_distortion(h):
        distances = cdist(square, square)
        kernel = np.exp(-((distances / h) ** 2)) * (distances > 0) * (distances <= 0.4)
        walk = kernel / kernel.sum(axis=0)
        walk /= walk.sum(axis=1, keepdims=True)
        steps = square - square[:, None]
        dual = 2 / h**2 * np.einsum("ij,ija,ijb->iab", walk, steps, steps)
        return np.linalg.norm(dual - np.eye(2), 2, axis=(1, 2)).mean()

    chosen = capture_stage_outputs(square, {"name": "radius", "radius": 0.4}, {"bandwidth": "consistency"})[2]
    assert compute_distortion(chosen["kernel.bandwidth"]) < 1.002 * min(
        map(compute_distortion, np.geomspace(0.02, 0.4, 25))
    )


@pytest.mark.parametrize("name", ["gaussian", "variable_bandwidth"])
@pytest.mark.parametrize("regular", [False, True])
def test_tiny_bandwidth_error_suggests_valid_value(square, name, regular):
    points = np.indices((15, 15)).reshape(2, -1).T / 100 if regular else square
    with pytest.raises(InputError, match=r"kernel.bandwidth=0.001 is too small") as error:
        capture_stage_outputs(points, None, {"name": name, "bandwidth": 0.001})
    suggested = float(re.search(r"Use kernel.bandwidth=(\S+)", str(error.value))[1])
    assert suggested < 0.3
    assert (
        capture_stage_outputs(points, None, {"name": name, "bandwidth": suggested})[1]
        .matrix.sum(axis=1)
        .min()
        > 0.1
    )


@pytest.mark.parametrize(
    "kernel, outliers",
    [(kernel, far) for kernel in KERNELS for far in ([[3, 3]], [[300, 300]], [[30, 30], [30.01, 30]])]
    # To a kernel that adapts to the spacing, a pair this near is a cluster of its own.
    + [(kernel, [[3, 3], [3.01, 3]]) for kernel in KERNELS[:3]],
)
def test_automatic_bandwidth_is_robust_to_outliers(square, kernel, outliers):
    points = np.vstack([square * [1.5, 1], outliers])
    coordinates = mlbench.embed(points, "diffusion_maps", kernel=kernel).coordinates[:300]
    assert np.abs(np.corrcoef(coordinates.T, square.T)[[0, 1], [2, 3]]).min() > 0.85


@pytest.mark.parametrize(
    "weigh, message",
    [
        (lambda d: None, "not NoneType"),
        (lambda d: d[1:], "each of the 3,600 edges"),
        (lambda d: np.where(np.arange(len(d)) == 30, np.nan, d), "NaN, first in row 2"),
        (lambda d: -d, "not negative"),
        (lambda d: 0 * d, r"falls apart into 300 components.*bandwidth"),
        (lambda d: np.exp(-((d / 0.005) ** 2)), r"falls apart.*bandwidth.*length 0\.\d"),
    ],
)
def test_invalid_kernel_output_raises(square, weigh, message):
    mlbench.kernel(lambda graph: weigh(graph.distances), name="mine")
    with pytest.raises(InputError, match=message):
        capture_stage_outputs(square, None, "mine")


def test_consistent_bandwidth_is_the_same_in_many_columns():
    bandwidths = [
        mlbench.embed(
            mlbench.sample("s_curve", 150, ambient_dim=column_count),
            "laplacian_eigenmaps",
            kernel={"bandwidth": "consistency"},
        ).chosen["kernel.bandwidth"]
        for column_count in (3, 100)
    ]
    assert bandwidths[1] == pytest.approx(bandwidths[0])
