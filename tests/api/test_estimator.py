import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlbench
from mlbench import ManifoldEmbedding
from mlbench.geometry.neighbors.interpolation import interpolate_values


@parametrize_with_checks(
    [ManifoldEmbedding(name, neighbors={"k": 5, "connect": True}) for name in ("isomap", "diffusion_maps")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def roll():
    return mlbench.sample("swiss_roll", n=2000)


def test_fit_matches_embed(square):
    stages = {"embedding": {"name": "diffusion_maps", "alpha": 0.5}, "neighbors": {"k": 9}}
    model = ManifoldEmbedding(**stages, dim=3)
    assert np.array_equal(model.fit_transform(square), mlbench.embed(square, dim=3, **stages).coordinates)
    assert np.array_equal(model.transform(square), model.embedding_)


def test_defaults_reject_disconnected_clusters(square):
    square[150:] += 50
    with pytest.raises(mlbench.InputError, match="disconnected"):
        ManifoldEmbedding().fit(square)


def test_set_params_does_not_mutate_the_callers_dict():
    neighbors = {"k": 5}
    model = ManifoldEmbedding("isomap", neighbors=neighbors)
    model.set_params(embedding__alpha=0.5, embedding="diffusion_maps", neighbors__k=8, kernel__bandwidth=2)
    parameters = clone(model).get_params()
    assert parameters["embedding"] == {"name": "diffusion_maps", "alpha": 0.5}
    assert (parameters["neighbors__k"], parameters["kernel__bandwidth"], neighbors) == (8, 2, {"k": 5})
    with pytest.raises(ValueError, match=r"neighbors\.k\?"):
        model.set_params(neighbors__kk=3).fit(np.eye(30))
    with pytest.raises(ValueError, match="colour"):
        model.set_params(colour__k=3)


def test_a_grid_search_finds_the_unrolling_method(roll):
    pipeline = make_pipeline(ManifoldEmbedding(dim=1), KNeighborsRegressor())
    grid = {"manifoldembedding__embedding": ["pca", "isomap"], "manifoldembedding__neighbors__k": [7, 8]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(roll.points, roll.coordinates[:, 0])
    assert search.best_params_["manifoldembedding__embedding"] == "isomap" and search.best_score_ > 0.95


def test_transform_is_as_accurate_on_test_points_as_on_training_points(roll):
    model = ManifoldEmbedding("ltsa").fit(roll.points[:1600])
    design = np.column_stack([model.transform(roll.points), np.ones(2000)])
    errors = np.linalg.norm(
        design @ np.linalg.lstsq(design[:1600], roll.chart[:1600])[0] - roll.chart, axis=1
    )
    assert errors[1600:].mean() < 1.2 * errors[:1600].mean()


def test_interpolation_is_accurate_on_the_data_and_bounded_off_it(roll):
    known, chart, new = roll.points[:1600], roll.chart[:1600], roll.points[1600:]
    errors = np.linalg.norm(interpolate_values(known, chart, new) - roll.chart[1600:], axis=1)
    assert errors.mean() < 0.02  # the nearest known point is 0.5 away
    normals = np.cross(*roll.manifold.jacobian(roll.coordinates[1600:]).transpose(2, 0, 1))
    errors = np.linalg.norm(interpolate_values(known, chart, new + normals) - roll.chart[1600:], axis=1)
    assert errors.mean() < 0.2
    far = interpolate_values(known, chart, new * 1e6)
    assert (far > chart.min(axis=0) - 5).all() and (far < chart.max(axis=0) + 5).all()
    assert np.allclose(interpolate_values(known, chart, known + 1e-9), chart, rtol=0, atol=1e-6)
    assert np.allclose(
        interpolate_values(known * 1e-6, chart, new * 1e-6), interpolate_values(known, chart, new)
    )


@pytest.mark.parametrize("shape", [(200, 6), (20, 60)])
def test_linear_methods_are_exact_anywhere(shape):
    rng = np.random.default_rng(0)
    points, new = rng.normal(size=shape), 50 * rng.normal(size=(10, shape[1]))
    ours, theirs = ManifoldEmbedding("pca").fit(points), PCA(2, svd_solver="full").fit(points)
    assert np.allclose(abs(ours.transform(new)), abs(theirs.transform(new)))
    together = mlbench.embed(np.vstack([points, new]), "random_projection").coordinates
    apart = ManifoldEmbedding("random_projection").fit(points).transform(np.vstack([points, new]))
    assert np.allclose(apart - apart[0], together - together[0])


def test_a_users_linear_method_is_recognised(square):
    @mlbench.embedding
    def shear(points):
        return points @ [[1, 2], [0, 1]] + 3

    assert np.allclose(ManifoldEmbedding("shear").fit(square).transform([[100, -50]]), [[103, 153]])


def test_frames_names_and_pickling(square):
    frame = pd.DataFrame(square, columns=["a", "b"])
    model = ManifoldEmbedding("diffusion_maps").set_output(transform="pandas").fit(frame)
    placed = pickle.loads(pickle.dumps(model)).transform(frame[:5])
    assert list(placed) == ["manifoldembedding0", "manifoldembedding1"]
    assert np.array_equal(placed, model.embedding_[:5])
    with pytest.raises(mlbench.InputError, match="feature names"):
        model.transform(frame[["b", "a"]])


def test_editing_the_training_array_changes_nothing(square):
    original = square.copy()
    model = ManifoldEmbedding().fit(square)
    square *= 2
    assert np.array_equal(model.transform(original), model.embedding_)
