"""The split of a sample into training and test rows, under `test_fraction`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.outputs import Embedding
from mlbench.core.preprocessing import fit_preprocessor
from mlbench.errors import InputError
from mlbench.pipeline.row_selection import split_distinct_rows
from mlbench.validation import Array, Matrix


def split_test_rows(
    data: Dataset, test_fraction: float, rng: np.random.Generator, load_raw_points: Callable[[], Matrix]
) -> Dataset:
    """Return the training rows of `data`, with the others as `test_points`. Copies of a row stay together.

    Preprocessing is fitted again, to the training rows of `load_raw_points()`.
    """
    if data.is_graph:
        raise InputError(
            "test_fraction cannot split a precomputed neighbour graph, whose edges depend on the test rows. "
            "Pass features or dense distances, or omit test_fraction."
        )
    is_test = split_distinct_rows(data, test_fraction, "test_fraction", rng)
    training_rows, test_rows = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    test_points = data.points[
        np.ix_(test_rows, training_rows) if data.distance == "precomputed" else test_rows
    ]
    training = data.select_rows(training_rows)
    if data.preprocess:
        raw_points = load_raw_points()
        raw_points = raw_points if data.rows is None else raw_points[data.rows]
        points, preprocessor = fit_preprocessor(raw_points[training_rows], data.preprocess, data.distance)
        training = replace(training, points=points).select_rows(np.arange(training.n))
        test_points = preprocessor(raw_points[test_rows])
    return replace(training, test_points=test_points, is_test=is_test)


def join_coordinates(training: Dataset, embedding: Embedding) -> Array:
    """Return the training and test coordinates of `embedding`, in the row order of the whole sample."""
    assert training.is_test is not None
    coordinates = np.empty((len(training.is_test), embedding.coordinates.shape[1]))
    coordinates[~training.is_test] = embedding.coordinates
    coordinates[training.is_test] = embedding.test_coordinates
    return coordinates
