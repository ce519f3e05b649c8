import math

import numpy as np
import pytest

import mlbench
from mlbench.runtime.parallel import limit_threads


def build_surface(formula, bounds, **attributes):
    members = {"formula": staticmethod(formula), "bounds": bounds, **attributes}
    return type("Mine", (mlbench.Surface,), members)()


def sample_pairs(manifold, count=1500):
    start, end = manifold.sample(2 * count, "parameter", np.random.default_rng(1)).reshape(2, count, 2)
    end[::5] = start[::5] + (end[::5] - start[::5]) * np.logspace(-7, 0, len(end[::5]))[:, None]
    return start, end


def compute_max_error(numerical, exact):
    return np.abs(numerical / exact - 1).max()


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("torus", {}),
        ("torus", {"major_radius": 100}),
        ("sphere", {"cap_degrees": 60}),
        ("sphere", {"cap_degrees": 150}),
    ],
)
def test_a_formula_gives_the_exact_geodesics_within_its_stated_error(name, parameters):
    exact = mlbench.sample(name, n=2, **parameters).manifold
    mine = build_surface(
        lambda u, v: exact.embed(np.column_stack([u, v])).T, exact.bounds, periodic=exact.periodic
    )
    start, end = sample_pairs(exact)
    assert (
        compute_max_error(mine.geodesic(start, end), exact.geodesic(start, end))
        <= mine.geodesic_error
        < 0.005
    )


def test_a_flipped_seam_against_a_flat_band_with_a_half_twist():
    def embed_flat_band(u, v):
        return np.cos(u), np.sin(u), *(f(u / 2) * v for f in (np.cos, np.sin))

    # Its metric is (1 + v²/4) du² + dv², within 0.1% of flat in length.
    band = build_surface(embed_flat_band, ((0, math.tau), (-0.08, 0.08)), flipped=(True, False))
    start, end = sample_pairs(band)
    along = np.abs(start[:, 0] - end[:, 0])
    direct, round_seam = (
        np.hypot(along, start[:, 1] - end[:, 1]),
        np.hypot(math.tau - along, start[:, 1] + end[:, 1]),
    )
    assert compute_max_error(band.geodesic(start, end), np.minimum(direct, round_seam)) < 0.002
    assert band.geodesic(np.array([[0, 0.05]]), np.array([[math.tau, 0.05]])) == pytest.approx(0.1, rel=1e-3)


def test_a_crease_in_sheared_coordinates_at_any_scale():
    def embed_folded_sheet(u, v):
        return 1e-6 * np.array([u, 5 * u**2, v + 2 * u]) + 1e-3

    def unroll_sheet(parameters):
        u, v = parameters.T
        return np.column_stack([(10 * u * np.hypot(1, 10 * u) + np.arcsinh(10 * u)) / 20, v + 2 * u])

    sheet = build_surface(embed_folded_sheet, ((-1, 1), (-3, 3)))
    start, end = np.random.default_rng(0).uniform(-1, 1, (2, 1500, 2))
    exact = 1e-6 * np.linalg.norm(unroll_sheet(start) - unroll_sheet(end), axis=1)
    assert compute_max_error(sheet.geodesic(start, end), exact) < 0.001


@pytest.mark.parametrize("name", ["gaussian_bump", "twin_peaks", "mobius", "stretched_torus"])
def test_built_in_geodesics_satisfy_metric_axioms(name):
    data = mlbench.sample(name, n=40)
    i, j = np.indices((40, 40)).reshape(2, -1)
    table = data.geodesic(i, j).reshape(40, 40)
    assert np.array_equal(table, table.T)
    assert not table.diagonal().any()
    assert (table[:, None] <= 1.002 * (table[:, :, None] + table)).all()
    assert (table.ravel() >= np.linalg.norm(data.points[i] - data.points[j], axis=1)).all()
    start, end = sample_pairs(data.manifold, 500)
    assert (
        data.manifold.geodesic(start[::5], end[::5]) <= data.manifold.geodesic_bound(start[::5], end[::5])
    ).all()


def test_geodesics_are_independent_of_thread_count_and_batch():
    bump = mlbench.sample("gaussian_bump", n=2).manifold
    start, end = sample_pairs(bump, 4500)
    with limit_threads(2):
        together = bump.geodesic(start, end)
    assert np.array_equal(together[3000:3100], bump.geodesic(start[3000:3100], end[3000:3100]))


def test_the_stated_error_is_stored_with_the_scores():
    data = mlbench.sample("gaussian_bump", n=40)
    assert 0 < mlbench.score(data, data.coordinates, "geodesic")["geodesic_error"] < 0.005


def embed_tube(u, v):
    return np.cos(u), np.sin(u), v


def band(u, v):
    return (2 + v * np.cos(u / 2)) * np.cos(u), (2 + v * np.cos(u / 2)) * np.sin(u), v * np.sin(u / 2)


@pytest.mark.parametrize(
    ("formula", "end", "attributes", "message"),
    [
        (embed_tube, 6, {"periodic": (True, False)}, "do not join"),
        (embed_tube, math.tau, {}, "Declare it in `periodic`"),
        (band, math.tau, {"periodic": (True, False)}, r"flipped\[0\] = True"),
        (band, math.tau, {"flipped": (True, True)}, "at most one"),
        (embed_tube, 6, {"periodic": (True,)}, "for each coordinate"),
        (embed_tube, -1, {}, "low < high"),
        (lambda u, v: np.column_stack([u, v]), 1, {}, "one array for each"),
        (lambda u, v: (u, v, np.where(v > 0.5, np.nan, 0)), 1, {}, "NaN"),
        (lambda u, v: (u, 2 * u, 0), 1, {}, "no area"),
    ],
)
def test_invalid_surface_raises(formula, end, attributes, message):
    with pytest.raises(mlbench.InputError, match=message):
        build_surface(formula, ((0, end), (-1, 1)), **attributes).sample(
            10, "uniform", np.random.default_rng(0)
        )


def test_geodesics_converge_on_steep_slopes():
    assert mlbench.sample("twin_peaks", n=2, height=5).manifold.geodesic_error < 0.005
