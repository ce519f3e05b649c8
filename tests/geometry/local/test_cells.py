import numpy as np
import pytest
from scipy.spatial import distance

import mlbench
from mlbench.geometry.local import smoothing
from mlbench.geometry.local.cell_basis import build_cell
from mlbench.geometry.local.cell_planes import sum_members
from mlbench.geometry.local.cells import BoundProjector, CandidateIndex, group_into_cells
from mlbench.geometry.local.smoothing import Smoother
from mlbench.runtime.parallel import limit_threads
from mlbench_plugins.denoisers.local_pca import local_pca
from mlbench_plugins.denoisers.multiscale_pca import multiscale_pca
from mlbench_plugins.denoisers.scms import scms


@pytest.fixture(scope="module")
def surface():
    return mlbench.sample("s_curve", n=400, ambient_dim=60, noise=0.002, lift="fourier").points


def fit_individually(points, bandwidth, **options):
    return Smoother(points, 2).fit_planes(points, bandwidth, residuals=True, individually=True, **options)


@pytest.mark.parametrize("row_count", [1, 4, 7])
@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_sum_members_matches_the_dense_product(row_count, density):
    rng = np.random.default_rng(0)
    members, columns = rng.standard_normal((30, 21), np.float32), rng.permutation(30)[:20]
    coefficients = rng.standard_normal((row_count, 20), np.float32) * (rng.random((row_count, 20)) < density)
    assert sum_members(coefficients, columns, members) == pytest.approx(
        coefficients @ members[columns], abs=1e-5
    )


@pytest.mark.parametrize("kind", ["surface", "gaussian"])
def test_candidates_include_every_point_within_the_radii(surface, kind):
    points = surface if kind == "surface" else np.random.default_rng(0).standard_normal((400, 60))
    coordinates, subset = BoundProjector(points)(points), np.arange(0, 400, 2)
    index, cells = CandidateIndex(coordinates, subset), group_into_cells(coordinates)
    assert np.array_equal(np.sort(np.concatenate(cells)), np.arange(400))
    for rows in cells:
        squares, center = distance.cdist(points[rows], points[subset], "sqeuclidean"), coordinates[rows[0]]
        max_squares, excluded = np.sort(squares)[:, 19], index.select_nearest(center, 10)[0]
        actual = index.select_within(center, coordinates[rows] - center, max_squares, excluded)
        assert set(subset[(squares <= max_squares[:, None]).any(axis=0)]) - set(excluded) <= set(actual)
        assert not set(actual) & set(excluded)


@pytest.mark.parametrize("are_scattered", [False, True])
def test_cell_distances_match_brute_force(surface, are_scattered):
    coordinates = BoundProjector(surface)(surface)
    rows = np.arange(20) if are_scattered else group_into_cells(coordinates)[0]
    index, queries = CandidateIndex(coordinates, np.arange(400)), surface[rows]
    cell = build_cell(surface, index, queries, coordinates[rows], 2, 20, 0.3)
    actual = np.sort(cell.measure(cell.to_offsets(queries))[1])[:, 1:20] * cell.unit**2
    expected = np.sort(distance.cdist(queries, surface, "sqeuclidean"))[:, 1:20]
    assert actual == pytest.approx(expected, abs=0.05 * 0.3**2)


@pytest.mark.parametrize("steps", [1, 20])
def test_cell_planes_match_individual_planes(surface, steps):
    actual = Smoother(surface, 2).fit_planes(surface, 0.3, steps=steps, residuals=True)
    expected = fit_individually(surface, 0.3, steps=steps)
    error = np.linalg.norm(actual.projections - expected.projections)
    assert 0 < error < 0.05 * np.linalg.norm(expected.projections - surface)
    assert actual.tangents.mT @ actual.tangents == pytest.approx(np.tile(np.eye(2), (400, 1, 1)), abs=1e-9)
    assert np.median(np.linalg.svdvals(actual.tangents.mT @ expected.tangents)[:, -1]) > 0.9999
    assert np.median(actual.residual_variances / expected.residual_variances) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("denoiser", [local_pca, multiscale_pca, scms])
@pytest.mark.parametrize("max_neighbors", [512, 48], ids=["all points", "subsets"])
def test_denoising_in_cells_matches_individual_planes(monkeypatch, surface, denoiser, max_neighbors):
    monkeypatch.setattr(smoothing, "_MAX_NEIGHBORS", max_neighbors)
    actual = denoiser(surface, 2, bandwidth=0.2)
    monkeypatch.setattr(smoothing, "_MIN_CELL_CODIMENSION", np.inf)
    expected = denoiser(surface, 2, bandwidth=0.2)
    errors, shifts = (np.linalg.norm(points - expected.points, axis=1) for points in (actual.points, surface))
    assert 0 < np.quantile(errors, 0.9) < 0.1 * np.median(shifts)
    assert np.quantile(np.linalg.svdvals(actual.tangents.mT @ expected.tangents)[:, -1], 0.1) > 0.999


@pytest.mark.parametrize("denoiser", [local_pca, multiscale_pca, scms])
def test_rows_that_fail_in_a_cell_are_denoised_again(denoiser):
    # The cluster is too small for float32 in the unit of its cell.
    points = mlbench.sample("strip", n=200, ambient_dim=30).points
    points = np.vstack([points, points[0] + 1e-9 * (points[1:20] - points[0])])
    result = denoiser(points, 2, bandwidth=1e-12)
    assert np.abs(result.points - points)[200:].max() < 1e-13
    assert np.linalg.svdvals(result.tangents.mT @ result.tangents[1]) == pytest.approx(1, abs=1e-3)


def test_batches_partition_the_rows_and_a_sample_selects_some(monkeypatch, surface):
    monkeypatch.setattr(smoothing, "_SAMPLED_CELL_COUNT", 2)
    smoother, batches = Smoother(surface, 2), {False: [], True: []}
    for sample, visited in batches.items():
        smoother.run_in_batches(lambda rows, _, visited=visited: visited.append(tuple(rows)), [0.3], sample)
    assert sorted(row for rows in batches[False] for row in rows) == list(range(400))
    assert set() < set(batches[True]) < set(batches[False])


def test_multiscale_pca_does_not_depend_on_the_thread_count(surface):
    results = []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            results.append(multiscale_pca(surface, 2))
    assert np.array_equal(results[0].points, results[1].points)
    assert np.array_equal(results[0].tangents, results[1].tangents)


def test_data_of_full_local_rank_is_fitted_individually():
    points = np.random.default_rng(0).standard_normal((120, 100))
    expected = fit_individually(points, 3.0).projections
    assert np.array_equal(Smoother(points, 2).fit_planes(points, 3.0).projections, expected)
    assert local_pca(points, 2, bandwidth=3.0).points == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("bandwidth", [1e-9, 0.2, 1e9])
def test_cell_planes_preserve_flat_data(bandwidth):
    points = mlbench.sample("strip", n=200, ambient_dim=30).points
    planes = Smoother(points, 2).fit_planes(points, bandwidth)
    assert np.abs(planes.projections - points).max() < 1e-4


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e6)])
def test_cell_planes_are_equivariant_to_scale_and_translation(surface, scale, shift):
    expected, moved = Smoother(surface, 2).fit_planes(surface, 0.3).projections, surface * scale + shift
    actual = Smoother(moved, 2).fit_planes(moved, 0.3 * scale).projections
    assert np.abs((actual - shift) / scale - expected).max() < 1e-4


def test_an_outlier_does_not_change_other_planes(surface):
    expected, points = Smoother(surface, 2).fit_planes(surface, 0.3).projections, surface.copy()
    points = np.vstack([points, np.full(60, 1e7)])
    actual = Smoother(points, 2).fit_planes(points, 0.3).projections
    assert np.isfinite(actual).all()
    assert np.linalg.norm(actual[:-1] - expected) < 0.05 * np.linalg.norm(expected - surface)


def test_cell_planes_do_not_depend_on_the_thread_count(surface):
    results = []
    for thread_count in (1, 2):
        with limit_threads(thread_count):
            results.append(Smoother(surface, 2).fit_planes(surface, 0.3).projections)
    assert np.array_equal(*results)
