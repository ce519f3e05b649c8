"""The ground truth of blob_images, rotation_group and klein_bottle, against independent computations."""

import math

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation

import mlbench


@pytest.mark.parametrize("parameters", [{}, {"width": 15, "height": 20}, {"sigma": 2.5}])
def test_blob_geodesics_match_path_lengths_in_pixel_space(parameters):
    data = mlbench.sample("blob_images", n=8, **parameters)
    manifold = data.manifold
    for start, end in [manifold.box.T, *data.coordinates.reshape(4, 2, 2)]:
        path = manifold.embed(np.linspace(start, end, 1001))
        fine, coarse = (np.linalg.norm(np.diff(path[::step], axis=0), axis=1).sum() for step in (1, 2))
        expected = (4 * fine - coarse) / 3  # Richardson extrapolation
        assert manifold.geodesic(start[None], end[None])[0] == pytest.approx(expected, rel=1e-7)
    images = data.points.reshape(8, manifold.height, manifold.width)
    assert np.array_equal(images.sum(axis=1).argmax(axis=1), data.coordinates[:, 0].round())


def test_rotation_group_matches_scipy_and_the_haar_measure():
    data = mlbench.sample("rotation_group", n=4000)
    rotations = Rotation.from_euler("ZYZ", data.coordinates[:, [1, 0, 2]])
    assert np.allclose(data.points, rotations.as_matrix().reshape(-1, 9), atol=1e-14)
    angles = (rotations[:2000].inv() * rotations[2000:]).magnitude()
    assert data.geodesic(np.arange(2000), np.arange(2000, 4000)) == pytest.approx(2**0.5 * angles, rel=1e-12)
    assert stats.kstest(rotations.magnitude(), lambda t: (t - np.sin(t)) / np.pi).pvalue > 1e-3


def test_rotation_group_spectrum_matches_the_laplacian_and_weyls_law():
    manifold, step = mlbench.sample("rotation_group", n=2).manifold, 1e-3
    center, spectrum = Rotation.random(rng=0), manifold.spectrum(100_000)
    neighbors = center * Rotation.from_rotvec(step / 2**0.5 * np.vstack([np.eye(3), -np.eye(3)]))
    for degree, index in [(1, 0), (1, 8), (2, 9), (2, 33), (3, 34)]:
        values, value = (
            np.sin((degree + 0.5) * r.magnitude()) / np.sin(r.magnitude() / 2) for r in (neighbors, center)
        )
        assert -np.sum(values - value) / step**2 / value == pytest.approx(spectrum[index], rel=1e-4)
    volume = 8 * np.pi**2 * 2**1.5
    assert volume * spectrum[-1] ** 1.5 / (6 * np.pi**2) == pytest.approx(len(spectrum), rel=0.05)
    assert [len(manifold.spectrum(count)) for count in range(1, 200)] == list(range(1, 200))


def test_klein_bottle_geodesics_match_dijkstra_on_a_fine_mesh():
    manifold, size = mlbench.sample("klein_bottle", n=2).manifold, 96
    nodes = np.indices((size, size)).reshape(2, -1).T
    coordinates, rows, columns, lengths = nodes * math.tau / size, [], [], []
    for step in [(i, j) for i in range(5) for j in range(-7, 8) if math.gcd(i, j) == 1]:
        u, v = (nodes + step).T
        rows.append(np.arange(len(nodes)))
        columns.append(u % size * size + np.where(u >= size, -v, v) % size)
        # Simpson's rule on the first fundamental form, for R = 2 and r = 1.
        angles = np.linspace(nodes[:, 1], v, 3) * math.tau / size
        speeds = np.sqrt(((2 + np.cos(angles)) ** 2 + np.sin(angles) ** 2 / 4) * step[0] ** 2 + step[1] ** 2)
        lengths.append(np.array([1, 4, 1]) @ speeds / 6 * math.tau / size)
    graph = sparse.csr_array((np.concatenate(lengths), (np.concatenate(rows), np.concatenate(columns))))
    sources, targets = np.split(np.random.default_rng(0).permutation(len(nodes))[:206], [6])
    expected = dijkstra(graph, directed=False, indices=sources)[:, targets].ravel()
    ratios = manifold.geodesic(coordinates[sources.repeat(200)], coordinates[np.tile(targets, 6)]) / expected
    # A mesh path is a curve on the surface, and so an upper bound.
    assert ratios.min() > 0.97 and np.median(ratios) > 0.995 and ratios.max() < 1.002


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [("blob_images", {"sigma": 3}, "at least 29"), ("klein_bottle", {"minor_radius": 2}, "reaches the axis")],
)
def test_invalid_shapes_are_rejected(name, parameters, message):
    with pytest.raises(mlbench.InputError, match=message):
        mlbench.sample(name, **parameters)
