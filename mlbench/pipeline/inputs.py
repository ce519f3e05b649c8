"""Validation of the data, embedding and dimension that a caller passes."""

from typing import Any

from mlbench.core.dataset import Dataset
from mlbench.core.outputs import Embedding
from mlbench.errors import InputError
from mlbench.validation import Array, validate_matrix


def to_dataset(data: Any) -> Dataset:
    """Return `data`, an n x D array or a `Dataset`, as a `Dataset`."""
    return data if isinstance(data, Dataset) else Dataset.of(data)


def to_embedding(embedding: Any) -> Embedding:
    """Return `embedding`, an array or an `Embedding`, as an `Embedding`, without validation."""
    return embedding if isinstance(embedding, Embedding) else Embedding(embedding)


def validate_coordinates(embedding: Any, dataset: Dataset) -> Array:
    """Return the coordinates of an array or `Embedding`, which must have one row per row of `dataset`."""
    return validate_matrix(to_embedding(embedding).coordinates, "The embedding", dataset.n)


def validate_intrinsic_dim(intrinsic_dim: int | None, column_count: int) -> None:
    """Raise `InputError` if `intrinsic_dim` exceeds the data's `column_count`."""
    if intrinsic_dim is not None and intrinsic_dim > column_count:
        raise InputError(
            f"intrinsic_dim={intrinsic_dim} exceeds the data's {column_count} columns. Lower it."
        )
