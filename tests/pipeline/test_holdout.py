import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.neighbors import KNeighborsClassifier

import mlbench
from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.holdout import join_coordinates
from mlbench.pipeline.settings import Settings, bind_metrics, bind_plugin, bind_scalars
from mlbench.pipeline.stages import build_pipeline


def run_trial(manifold, metrics=(), test_fraction=0.2, **specs):
    groups = {kind: bind_plugin(kind, specs.get(kind)) for kind in METHOD_GROUPS}
    scalars = bind_scalars({"n": 300, "test_fraction": test_fraction})
    settings = Settings(
        groups | {"manifold": bind_plugin("manifold", manifold)}, scalars, bind_metrics(metrics)
    )
    pipeline = build_pipeline(settings)
    values, _ = evaluate_stages([pipeline.embedding, *pipeline.metrics.values()], {})
    scores = {name: value for stage in pipeline.metrics.values() for name, value in values[stage].items()}
    return values[pipeline.sample], values[pipeline.embedding], scores


def write_points(directory, points, **parameters):
    np.save(directory / "points.npy", points)
    return {"name": "file", "path": str(directory / "points.npy"), **parameters}


@pytest.fixture(scope="module")
def points():
    distinct = mlbench.sample("gaussian_bump", n=200).points + np.array([1, 2, 6])
    return np.vstack([distinct, distinct[:50]])


def test_test_rows_and_their_duplicates_do_not_influence_the_fit(tmp_path, points):
    stages = {"embedding": "diffusion_maps", "denoise": "local_pca"}
    data, first, _ = run_trial(write_points(tmp_path, points, preprocess=["standardize"]), **stages)
    assert np.array_equal(data.is_test[:50], data.is_test[200:]) and data.is_test[:200].sum() == 40
    changed = np.where(data.is_test[:, None], 100 * points, points)
    _, second, _ = run_trial(write_points(tmp_path, changed, preprocess=["standardize"]), **stages)
    assert np.array_equal(first.coordinates, second.coordinates)
    assert not np.allclose(first.test_coordinates, second.test_coordinates)


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_a_trial_maps_test_rows_as_the_estimator_does(tmp_path, points, distance):
    is_precomputed = distance == "precomputed"
    options = {"distance": distance, "preprocess": None if is_precomputed else ["standardize"]}
    matrix = cdist(points, points) if is_precomputed else points
    stages = {"embedding": "diffusion_maps", "selection": "residual"}
    data, embedding, _ = run_trial(write_points(tmp_path, matrix, **options), **stages)
    features = matrix[:, ~data.is_test] if is_precomputed else matrix
    model = mlbench.ManifoldEmbedding(**stages, **options).fit(features[~data.is_test])
    assert np.allclose(embedding.test_coordinates, model.transform(features[data.is_test]))


def test_geodesic_and_neighborhood_scores_equal_their_definitions():
    data, embedding, scores = run_trial("swiss_roll", ["geodesic", "neighborhood"], embedding="pca")
    unsplit, coordinates = mlbench.sample("swiss_roll", n=300), join_coordinates(data, embedding)
    pairs = np.array(np.triu_indices(300, 1))
    has_test_row = data.is_test[pairs].any(axis=0)
    true, embedded = unsplit.geodesic(*pairs)[has_test_row], pdist(coordinates)[has_test_row]
    stress = np.sqrt(1 - (true @ embedded) ** 2 / (true @ true) / (embedded @ embedded))
    assert scores["test_geodesic_stress"] == pytest.approx(stress)
    ranks, embedded_ranks = (
        squareform(pdist(space))[data.is_test].argsort().argsort() for space in (unsplit.points, coordinates)
    )
    penalty = np.maximum(ranks - 12, 0)[embedded_ranks <= 12].sum()
    assert scores["test_trustworthiness"] == pytest.approx(1 - 2 * penalty / (60 * 12 * (600 - 37)))
    assert scores["geodesic_stress"] == mlbench.score(data, embedding, "geodesic")["geodesic_stress"]


def test_accuracy_equals_a_classifier_of_the_training_rows(tmp_path, points):
    frame = pd.DataFrame(points[:200], columns=["x", "y", "z"])
    classes = np.where(frame["x"] + np.random.default_rng(0).normal(size=200) > 1, "a", "b")
    frame.assign(kind=classes).to_csv(tmp_path / "points.csv", index=False)
    manifold = {"name": "file", "path": str(tmp_path / "points.csv"), "target": "kind"}
    data, embedding, scores = run_trial(manifold, [{"name": "labels", "k": 9}])
    classifier = KNeighborsClassifier(9).fit(embedding.coordinates, data.target)
    expected = classifier.score(embedding.test_coordinates, classes[data.is_test])
    assert scores["test_knn_accuracy"] == pytest.approx(expected)


def test_the_splits_of_a_file_share_one_content_hash(tmp_path, points):
    results = []
    for seed in (0, 1):
        groups = {kind: bind_plugin(kind, None) for kind in METHOD_GROUPS}
        groups["manifold"] = bind_plugin("manifold", write_points(tmp_path, points))
        stage = build_pipeline(Settings(groups, bind_scalars({"seed": seed, "test_fraction": 0.2}))).sample
        values, chosen = evaluate_stages([stage], {})
        results.append((values[stage].is_test, chosen["manifold.content_hash"]))
    assert results[0][1] == results[1][1] and not np.array_equal(results[0][0], results[1][0])


def test_a_fraction_that_leaves_no_rows_is_refused():
    with pytest.raises(mlbench.InputError, match="fewer than 2"):
        run_trial("strip", test_fraction=0.001)


def test_workers_store_the_scores_of_the_calling_process(tmp_path):
    overrides = "manifold=strip n=300 embedding=diffusion_maps selection=residual metrics=[geodesic] jobs=1"
    frame = mlbench.run(*overrides.split(), "test_fraction=0.2", results=tmp_path)
    _, embedding, scores = run_trial("strip", ["geodesic"], embedding="diffusion_maps", selection="residual")
    assert frame["test_geodesic_stress"].item() == pytest.approx(scores["test_geodesic_stress"])
    stored = mlbench.load_embedding(frame["trial"].item(), results=tmp_path)
    assert np.allclose(stored.test_coordinates, embedding.test_coordinates)
    assert stored.chosen["embedding.out_of_sample"] == "Nyström"
