import cloudpickle
import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA, KernelPCA
from sklearn.linear_model import Ridge
from sklearn.manifold import Isomap
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import mlbench
from mlbench.core.plugins import registry
from mlbench.store.store import Store
from mlbench.study.prepare import prepare_study

POINTS = np.random.default_rng(0).normal(size=(60, 5))


def test_an_instance_gives_the_defaults_and_dim_the_components():
    assert mlbench.from_estimator(KernelPCA(kernel="rbf", gamma=0.1)).__name__ == "sklearn_kernel_pca"
    for given, gamma in (({}, 0.1), ({"gamma": 0.3}, 0.3)):
        ours = mlbench.embed(POINTS, "sklearn_kernel_pca", dim=3, **given).coordinates
        assert np.allclose(ours, KernelPCA(3, kernel="rbf", gamma=gamma).fit_transform(POINTS))


def test_seed_is_used_only_with_random_state():
    mlbench.from_estimator(GaussianRandomProjection(random_state=5))
    mlbench.from_estimator(Isomap)
    first, again, other = (
        mlbench.embed(POINTS, "gaussian_random_projection", seed=s).coordinates for s in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.allclose(first, other)
    assert "rng" not in registry.find_plugin("embedding", "sklearn_isomap").inputs


def test_a_pipeline_keeps_its_earlier_components():
    def build_pipeline(last):
        return make_pipeline(StandardScaler(copy=False), PCA(4), last)

    mlbench.from_estimator(build_pipeline(Isomap()), "reduced")
    ours = mlbench.embed(POINTS, "reduced", dim=1, isomap__n_neighbors=9).coordinates
    assert np.allclose(
        ours, build_pipeline(Isomap(n_components=1, n_neighbors=9)).fit_transform(POINTS.copy())
    )


def test_estimator_plugin_has_callers_module_and_is_picklable():
    function = mlbench.from_estimator(PCA, "mine")
    assert function.__module__ == __name__
    plugin = cloudpickle.loads(cloudpickle.dumps(registry.find_plugin("embedding", "mine")))
    output = plugin.bind({"whiten": True})(points=POINTS, dim=2, rng=np.random.default_rng(0))
    assert np.allclose(output.coordinates.std(axis=0, ddof=1), 1)


def test_from_estimator_rejects_invalid_input():
    with pytest.raises(mlbench.InputError, match="get_params"):
        mlbench.from_estimator(np.mean)
    with pytest.raises(mlbench.InputError, match="fit_transform"):
        mlbench.from_estimator(Ridge)
    with pytest.raises(mlbench.InputError, match="another name"):
        mlbench.from_estimator(PCA, "pca")
    mlbench.from_estimator(Isomap)
    with pytest.raises(mlbench.InputError, match="n_neighbors"):
        mlbench.embed(POINTS, "sklearn_isomap", n_neighbors=-1)


def test_study_sweeps_estimator_parameters(tmp_path):
    def compute_stresses():
        overrides = (
            "manifold=strip n=100 embedding=mine embedding.whiten=false,true metrics=[geodesic] jobs=1"
        )
        return mlbench.run(*overrides.split(), results=tmp_path)["geodesic_stress"].tolist()

    mlbench.from_estimator(PCA, "mine")
    plain, whitened = compute_stresses()
    assert plain < 1e-9 < 0.1 < whitened


class FractionOrCount(TransformerMixin, BaseEstimator):
    """Scales the second axis by 2 for a float `count` and by 3 for an int `fraction`."""

    def __init__(self, count=1, fraction=1.0):
        self.count, self.fraction = count, fraction

    def fit(self, points):
        return self

    def transform(self, points):
        scale = (2 if isinstance(self.count, float) else 1) * (3 if isinstance(self.fraction, int) else 1)
        return points[:, :2] * [1, scale]


@pytest.mark.parametrize(
    ("parameters", "scale"),
    [({}, 1), ({"count": 1.0}, 2), ({"fraction": 1}, 3), ({"count": 2.0, "fraction": 3}, 6)],
)
def test_numbers_are_passed_as_typed(parameters, scale):
    mlbench.from_estimator(FractionOrCount)
    coordinates = mlbench.embed(POINTS, "fraction_or_count", **parameters).coordinates
    assert np.allclose(coordinates, POINTS[:, :2] * [1, scale])


def test_int_and_float_are_different_trials_and_cache_keys():
    mlbench.from_estimator(FractionOrCount)
    study = prepare_study(
        ["embedding=fraction_or_count", "embedding.count=1,1.0", "embedding.fraction=1,1.0"]
    )
    trials = [study.planner.plan_trial(request) for request in study.requests.values()]
    assert len({trial.id for trial in trials}) == len({trial.nodes[-1].key for trial in trials}) == 4


def test_duplicate_rows_are_weighted_as_in_scikit_learn():
    points = np.vstack([POINTS, np.repeat(POINTS[:1], 30, axis=0)])
    mlbench.from_estimator(PCA, "mine")
    assert np.allclose(mlbench.embed(points, "mine").coordinates, PCA(2).fit_transform(points))


def test_library_warnings_reach_every_trial_including_cached_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore")
    mlbench.from_estimator(Isomap(n_neighbors=2))
    arguments = ["manifold=strip", "n=60", "embedding=sklearn_isomap", "dim=1,2", "metrics=[]", "jobs=1"]
    for name in ("computed", "cached"):
        mlbench.run(*arguments, f"name={name}", results=tmp_path)
    with Store(tmp_path) as store:
        stage_warnings = [" ".join(result.stages[-1].warnings) for result in store.read_results()]
    assert ["connected components" in text for text in stage_warnings] == [True] * 4
