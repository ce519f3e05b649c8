"""The plugin contract, through `embed` and `score`."""

from typing import Annotated, Literal

import numpy as np
import pytest

import mlbench
from mlbench import InputError, Range


def test_signature_defines_the_parameter_schema(square):
    @mlbench.embedding
    def shrunk(points, *, by: Annotated[float, Range(above=0)] = 0.5, axis: Literal["x", "y"] = "x", shift=0):
        return points * ([by, 1] if axis == "x" else [1, by]) + shift

    assert np.array_equal(mlbench.embed(square, "shrunk").coordinates, square * [0.5, 1])
    given = mlbench.embed(square, {"name": "shrunk", "by": np.int64(2)}, axis="y", shift=0.5)
    assert np.array_equal(given.coordinates, square * [1, 2] + 0.5)
    for bad, message in [({"by": 0}, "> 0"), ({"axis": "z"}, "x or y"), ({"bye": 1}, "embedding.by")]:
        with pytest.raises(InputError, match=message):
            mlbench.embed(square, "shrunk", **bad)


def test_only_metrics_and_controls_may_request_ground_truth():
    def cheat(data):
        return data.coordinates

    with pytest.raises(InputError, match="ground truth"):
        mlbench.embedding(cheat)
    mlbench.embedding(control=True)(cheat)
    data = mlbench.sample("swiss_roll", n=50)
    assert np.array_equal(mlbench.embed(data, "cheat").coordinates, data.coordinates)


@mlbench.shared
def truth(data):
    return {"coordinates": data.coordinates}


def test_shared_function_cannot_leak_ground_truth():
    with pytest.raises(InputError, match="ground truth"):
        mlbench.embedding(lambda truth: truth["coordinates"], name="sly")


def test_register_rejects_unknown_input_and_built_in_name():
    with pytest.raises(InputError, match="Did you mean points"):
        mlbench.embedding(lambda point: point, name="typo")
    with pytest.raises(InputError, match="already has embedding isomap"):
        mlbench.embedding(lambda points: points, name="isomap")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda points: None, "one row per point"),
        (lambda points: points[1:], "299 rows for 300 points"),
        (lambda points: points[:, :1], "dim=2"),
        (lambda points: points * 1j, "complex"),
        (lambda points: np.where(np.arange(300)[:, None] > 4, np.inf, points), "infinity, first in row 5"),
    ],
)
def test_embed_rejects_invalid_output(square, output, message):
    mlbench.embedding(output, name="bad")
    with pytest.raises(InputError, match=message):
        mlbench.embed(square, "bad")


@pytest.mark.parametrize("scores", [{"fit": np.nan}, {"fit": 1.5}, {"fit": "good"}, 0.5])
def test_score_rejects_invalid_output(square, scores):
    mlbench.metric(lambda: scores, name="bad", scores={"fit": mlbench.Score(0, 1, "higher")})
    with pytest.raises(InputError, match="metric bad"):
        mlbench.score(square, square, ["bad"])


def test_distinct_rows_are_embedded_once_and_copied(square):
    @mlbench.embedding
    def numbered(points):
        return np.arange(len(points))[:, None]

    repeated = np.vstack([square[:3], square, [0.0, 0.0], [-0.0, 0.0]])
    numbers = mlbench.embed(repeated, "numbered", dim=1).coordinates[:, 0]
    assert list(numbers) == [0, 1, 2, *range(300), 300, 300]


def test_embed_preserves_input_and_returns_a_writable_copy(square):
    mlbench.embedding(lambda points: points, name="same")
    result = mlbench.embed(square, "same")
    result.coordinates[0] = 9
    square[1] = 7
    assert square[0, 0] != 9
    assert result.coordinates[1, 0] != 7


def test_random_streams_follow_the_seed_and_not_the_plugin(square):
    for name in ("one", "other"):
        mlbench.embedding(lambda points, rng: rng.random(points.shape), name=name)
    one, other, again = (
        mlbench.embed(square, name, seed=seed).coordinates
        for name, seed in [("one", 1), ("other", 1), ("one", 2)]
    )
    assert np.array_equal(one, other)
    assert not np.array_equal(one, again)


def test_selection_doubles_candidates_on_request(square):
    counts = []

    @mlbench.selection
    def late(eigenvalues, *, index: int = 50):
        counts.append(len(eigenvalues))
        if len(eigenvalues) < index:
            raise mlbench.NeedMoreCandidates
        return [1, index]

    result = mlbench.embed(square, "diffusion_maps", selection="late")
    assert (counts, result.selected) == ([20, 40, 80], (1, 50))
    with pytest.raises(InputError, match="among 99 eigenvectors"):
        mlbench.embed(square[:100], "diffusion_maps", selection={"name": "late", "index": 500})


def test_dim_must_be_below_the_number_of_points():
    with pytest.raises(InputError, match="dim=3 needs more than 3 distinct points"):
        mlbench.embed(np.eye(3), "pca", dim=3)
