import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

import mlbench
from mlbench.geometry.rep.residuals import compute_dsilva_residuals

parametrize_selections = pytest.mark.parametrize("selection", ["ies", "residual"])


def select(data, selection, method="diffusion_maps", **options):
    return mlbench.embed(data, method, selection=selection, **options)


def compute_rank_ratio(data, coordinates):
    """Return the median σ_d/σ₁ of the Jacobian of `coordinates` on the clean manifold.

    Each gradient is scaled to a mean square of 1. The oracle shares no code with the `rep` metric.
    """
    patches = cKDTree(data.clean).query(data.clean[:300], 20)[1]
    offsets = data.clean[patches] - data.clean[patches].mean(axis=1, keepdims=True)
    tangents = np.linalg.svd(offsets, full_matrices=False).Vh[:, : data.manifold.intrinsic_dim]
    jacobians = np.linalg.pinv(offsets @ tangents.mT) @ coordinates[patches]
    jacobians /= np.sqrt(np.sum(jacobians**2, axis=1).mean(axis=0))
    singular_values = np.linalg.svd(jacobians, compute_uv=False)
    return np.median(singular_values[:, -1] / singular_values[:, 0])


def has_full_rank(data, result):
    return compute_rank_ratio(data, result.coordinates) > 0.2


@pytest.mark.parametrize("manifold", [{"name": "strip", "aspect": 4.5}, {"name": "torus", "major_radius": 6}])
def test_leading_eigenvectors_of_long_manifold_lack_full_rank(manifold):
    data = mlbench.sample(manifold, n=2000)
    assert not has_full_rank(data, mlbench.embed(data, "diffusion_maps"))


@parametrize_selections
@pytest.mark.parametrize("aspect", [1.5, 2.5, 4.5])
def test_the_first_mode_across_a_strip_is_chosen(selection, aspect):
    assert select(mlbench.sample("strip", n=2000, aspect=aspect), selection).selected == (1, int(aspect) + 1)


@parametrize_selections
@pytest.mark.parametrize(
    "manifold", [{"name": "strip", "aspect": 16.5}, {"name": "torus", "major_radius": 6}, "flat_torus"]
)
def test_selection_has_full_rank_on_long_manifolds(selection, manifold):
    data = mlbench.sample(manifold, n=4000)
    result = select(data, selection)
    assert has_full_rank(data, result)
    assert data.manifold.dim == 2 or result.selected[:2] == (1, 2)


@parametrize_selections
@pytest.mark.parametrize("method", ["laplacian_eigenmaps", "lle", "ltsa", "hessian_lle", "modified_lle"])
def test_every_eigenvector_method_can_select(selection, method):
    data = mlbench.sample("torus", n=1000)
    result = select(data, selection, method)
    assert has_full_rank(data, result)
    assert (method == "laplacian_eigenmaps") == any(name.startswith("kernel.") for name in result.chosen)


@parametrize_selections
def test_too_few_candidates_give_no_harmonic(selection):
    data = mlbench.sample("strip", n=3000, aspect=8.5)
    result = select(data, {"name": selection, "candidates": 5})
    assert result.selected[1] >= 8
    assert has_full_rank(data, result)


@parametrize_selections
def test_more_eigenvectors_are_computed_when_none_is_new(selection):
    result = select(mlbench.sample("strip", n=5000, aspect=26.5), selection)
    assert result.chosen["selection.candidates"] > 20
    assert compute_dsilva_residuals(result.coordinates)[1] > 0.5


@parametrize_selections
def test_selection_raises_for_missing_direction(selection):
    with pytest.raises(mlbench.InputError, match=r"harmonic"):
        select(mlbench.sample("helix", n=300).points, selection, dim=2, intrinsic_dim=2)


@parametrize_selections
def test_selection_is_invariant_to_scale_and_translation(selection):
    points = mlbench.sample("strip", n=800, aspect=3.5).points
    assert {select(moved, selection).selected for moved in (points * 1e-6, points * 1e6, points + 1e8)} == {
        (1, 4)
    }


@parametrize_selections
def test_selection_returns_first_eigenvector_for_dim_one(square, selection):
    assert select(square, selection, dim=1).selected == (1,)


@parametrize_selections
@pytest.mark.parametrize(("true_dim", "intrinsic_dim"), [(1, 2), (2, 3), (2, 8)])
def test_overestimated_dimension_keeps_the_circles_of_a_noisy_torus(selection, true_dim, intrinsic_dim):
    rng = np.random.default_rng(7)
    angles = rng.uniform(0, 2 * np.pi, (800, true_dim))
    circles = np.hstack([np.cos(angles), np.sin(angles)])
    points = circles @ np.eye(2 * true_dim, 12) + 0.15 * rng.normal(size=(800, 12))
    # With this method and a given k, only the selection reads `intrinsic_dim`.
    options = {"dim": 2 * true_dim, "intrinsic_dim": intrinsic_dim, "neighbors": {"k": 12}}
    result = select(points, selection, "laplacian_eigenmaps", **options)
    assert result.selected == tuple(range(1, 2 * true_dim + 1))
    assert result.chosen["selection.tangent_dim"] == true_dim


def test_greedy_search_matches_exhaustive_search():
    data = mlbench.sample("box", n=3000, sides=[3.5, 1.5, 1])
    greedy, exhaustive = (
        select(data, {"name": "ies", "search": search}) for search in ("greedy", "exhaustive")
    )
    assert greedy.chosen["selection.search"] == "greedy"
    assert greedy.selected == exhaustive.selected
    assert has_full_rank(data, greedy)


@pytest.mark.parametrize(("hole", "published"), [(0, (1, 7)), ([1 / 6, 1 / 3], (1, 4))])
def test_ies_picks_the_sets_of_chen_and_meila(hole, published):
    data = mlbench.sample("strip", n=10_000, aspect=2 * np.pi, hole=hole, noise=0.05 / 4, ambient_dim=3)
    stages = {"neighbors": {"name": "radius", "radius": 0.75}, "kernel": {"bandwidth": 0.25}}
    assert select(4 * data.points, "ies", intrinsic_dim=2, **stages).selected == published


def test_the_papers_width_cannot_follow_high_harmonics():
    x = np.pi * np.random.default_rng(0).random(2000)
    for order, expected in ((5, 0.52), (8, 0.84)):
        pair = np.column_stack([np.cos(x), np.cos(order * x)])
        assert compute_dsilva_residuals(pair, width=1 / 3)[1] == pytest.approx(expected, abs=0.05)
        assert compute_dsilva_residuals(pair)[1] < 0.015


def test_the_papers_width_still_returns_no_harmonic():
    data = mlbench.sample("strip", n=1000, aspect=4.5)
    result = select(data, {"name": "residual", "width": 1 / 3})
    assert has_full_rank(data, result)
    assert len(result.chosen["selection.wide_residuals"]) == 20


@pytest.mark.parametrize(("major_radius", "published"), [(3, (7, 8)), (5, (11, 12))])
def test_residual_finds_the_tubes_pair_of_dsilva(major_radius, published):
    data = mlbench.sample("torus", n=1000, major_radius=major_radius, sampling="parameter")
    stages = {"neighbors": {"k": 400}, "kernel": {"bandwidth": np.median(pdist(data.points)) / 3}}
    selected = select(data, "residual", dim=4, alpha=0, **stages).selected
    np.testing.assert_allclose(selected, (1, 2, *published), atol=1)
