"""The metric `labels`, against scikit-learn and closed forms."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import mlbench
from mlbench import Dataset
from mlbench.geometry.neighbors.leave_one_out import average_neighbor_values


def score_labels(embedded, k=10, **truth):
    points = np.arange(len(embedded), dtype=float)[:, None]
    return mlbench.score(Dataset.of(points, **truth), embedded, [{"name": "labels", "k": k}])


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    target = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    embedded = rng.normal(size=(200, 2)) + target[:, None]
    # Without queries, scikit-learn excludes each point from its own neighbours.
    votes = KNeighborsClassifier(10).fit(embedded, target).predict_proba(None)
    is_winner = votes == votes.max(axis=1, keepdims=True)
    expected = (is_winner[np.arange(200), target] / is_winner.sum(axis=1)).mean()
    assert score_labels(embedded, target=target)["knn_accuracy"] == pytest.approx(expected)

    binary = target > 0  # an odd k then has no tied vote
    predicted = KNeighborsClassifier(9).fit(embedded, binary).predict(None)
    assert score_labels(embedded, 9, target=binary) == pytest.approx(
        {
            "knn_accuracy": accuracy_score(binary, predicted),
            "balanced_knn_accuracy": balanced_accuracy_score(binary, predicted),
        }
    )


def test_r2_matches_scikit_learn():
    rng = np.random.default_rng(0)
    angle, height = rng.uniform(-180, 180, 60), rng.uniform(0, 5, 60)
    truth = np.column_stack([np.cos(np.radians(angle)), np.sin(np.radians(angle)), height])
    embedded = truth + rng.normal(scale=0.3, size=truth.shape)
    predicted = cross_val_predict(KNeighborsRegressor(10), embedded, truth, cv=LeaveOneOut())
    expected = [
        r2_score(truth[:, axes], predicted[:, axes], multioutput="variance_weighted")
        for axes in ([0, 1], [2])
    ]
    # A whole number of periods, and a constant coordinate, change nothing.
    coordinates = np.column_stack([angle + 360 * rng.integers(3, size=60), height, np.ones(60)])
    assert score_labels(
        embedded, coordinates=coordinates, coordinate_names=("phi", "z", "c"), periods=[360, None, None]
    ) == pytest.approx(
        {"coordinate_r2": np.mean(expected), "coordinate_r2_phi": expected[0], "coordinate_r2_z": expected[1]}
    )


def test_synthetic_manifold_supplies_its_periods():
    data = mlbench.sample("flat_torus", n=1000)
    assert mlbench.score(data, data.points, ["labels"])["coordinate_r2"] > 0.98
    angle = data.coordinates[:, 0]
    scores = mlbench.score(data, np.column_stack([np.cos(angle), np.sin(angle)]), ["labels"])
    assert scores["coordinate_r2_theta"] > 0.999
    assert scores["coordinate_r2_phi"] == pytest.approx(-0.1, abs=0.06)


@pytest.mark.parametrize("seed", range(6))
def test_tied_neighbors_share_their_weight(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(1 + 2 * seed, size=(80, 2)).astype(float)
    values, neighbor_counts = rng.normal(size=(80, 2)), rng.integers(1, 12, 80)
    expected = []
    for row, k in enumerate(neighbor_counts):
        distances = np.square(points - points[row]).sum(axis=1)
        distances[row] = np.inf
        cutoff = np.sort(distances)[k - 1]
        nearer, tied = values[distances < cutoff], values[distances == cutoff]
        expected.append((nearer.sum(axis=0) + (k - len(nearer)) * tied.mean(axis=0)) / k)
    actual = average_neighbor_values(points, values, np.arange(80), neighbor_counts)
    assert actual == pytest.approx(np.array(expected))


def test_constant_embedding_predicts_the_largest_class():
    scores = score_labels(np.zeros((100, 2)), target=np.repeat(["a", "b"], [30, 70]))
    assert scores == pytest.approx({"knn_accuracy": 0.7, "balanced_knn_accuracy": 0.5})


def test_duplicate_rows_do_not_vote_for_each_other():
    rng = np.random.default_rng(0)
    points, target = rng.normal(size=(100, 2)), rng.integers(4, size=100)
    repeated = Dataset.of(np.repeat(points, 12, axis=0), target=np.repeat(target, 12))
    expected = mlbench.score(Dataset.of(points, target=target), points, ["labels"])
    assert mlbench.score(repeated, repeated.points, ["labels"]) == expected
    assert expected["knn_accuracy"] < 0.4


def test_duplicate_rows_take_their_most_frequent_class():
    points = np.array([0.0, 0, 0, 1, 1, 2, 2])[:, None]
    data = Dataset.of(points, target=["a", "b", "b", "a", "b", None, "a"])
    assert data.distinct.target.tolist() == ["b", "", "a"]


@pytest.mark.parametrize("missing", [np.nan, None, ""])
def test_unlabeled_rows_are_ignored(missing):
    rng = np.random.default_rng(0)
    embedded, target = rng.normal(size=(150, 2)), rng.integers(3, size=50).tolist()
    expected = score_labels(embedded[:50], target=target)
    assert score_labels(embedded, target=target + [missing] * 100) == pytest.approx(expected)


def test_isolated_small_classes_are_correct():
    target = np.repeat(np.arange(8), [40, 1, 2, 3, 4, 5, 6, 7])
    rng = np.random.default_rng(0)
    noise = rng.uniform(size=(len(target), 2))
    assert score_labels(10 * target[:, None] + noise, target=target)["knn_accuracy"] == 1
    assert score_labels(noise, target=target)["balanced_knn_accuracy"] < 0.3


@pytest.mark.parametrize("target", [[0] * 50, range(50), [0, 0, 1, 1, *range(2, 48)], [0, 1] * 10, None])
def test_scores_are_absent_where_meaningless(target):
    target = None if target is None else list(target)
    embedded = np.random.default_rng(0).normal(size=(len(target or range(50)), 2))
    assert score_labels(embedded, target=target) == {}


def test_subsampled_queries_estimate_the_full_score():
    rng = np.random.default_rng(0)
    target = np.arange(25_000) // 12_500
    embedded = rng.normal(size=(25_000, 1)) + 2 * target[:, None]
    expected = accuracy_score(target, KNeighborsClassifier(9).fit(embedded, target).predict(None))
    assert score_labels(embedded, 9, target=target)["knn_accuracy"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("manifold", ["klein_bottle", "mobius"])
def test_coordinate_reversed_at_a_seam_is_recovered_from_the_exact_points(manifold):
    data = mlbench.sample(manifold, n=1000)
    assert mlbench.score(data, data.points, ["labels"])["coordinate_r2_v"] > 0.95
    angles = data.coordinates[:, 0]
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    assert mlbench.score(data, ring, ["labels"])["coordinate_r2_v"] < 0.05
