"""The preprocessing steps of a dataset. Each is fitted once, and then applies to any rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.errors import InputError, format_suggestion
from mlbench.validation import Array, Matrix
lazy from mlbench.geometry.linalg.pca import fit_pca
lazy from mlbench.geometry.linalg.sparse_pca import fit_sparse_pca
lazy from mlbench.geometry.neighbors.interpolation import project_centered

STEPS = ("standardize", "normalize_rows", "log1p", "pca:50")
ANGULAR_DISTANCES = ("cosine", "correlation")


@dataclass(frozen=True)
class Preprocessor:
    """Fitted steps, which map new rows as they mapped the rows that they were fitted to."""

    functions: tuple[Callable[[Matrix], Matrix], ...]

    def __call__(self, points: Matrix) -> Matrix:
        for function in self.functions:
            points = function(points)
        return points

    def invert(self, points: Array) -> Array:
        """Undo the steps on dense `points`. A row's norm and the components that PCA dropped are lost."""
        for function in reversed(self.functions):
            if function is _apply_log1p:
                points = np.expm1(points)
            elif isinstance(function, partial) and function.func is _standardize:
                mean = function.keywords["mean"]
                points = points * function.keywords["std"] + (0 if mean is None else mean)
            elif isinstance(function, partial) and function.func is project_centered:
                points = points @ function.keywords["axes"].T + function.keywords["mean"]
        return points


def parse_steps(steps: Any) -> tuple[str, ...]:
    """Validate `steps`, which is None, one name or a list of names, and return them as a tuple."""
    steps = () if steps is None else tuple(steps) if isinstance(steps, list | tuple) else (steps,)
    for step in steps:
        if not (isinstance(step, str) and (step in STEPS or re.fullmatch(r"pca:[1-9][0-9]{0,8}", step))):
            raise InputError(f"preprocess has no step {step!r}. {format_suggestion(str(step), STEPS)}")
    return steps


def fit_preprocessor(points: Matrix, steps: Sequence[str], distance: str) -> tuple[Matrix, Preprocessor]:
    """Apply `steps` to `points` (n x D), then the row scaling of an angular `distance`.

    Returns the result, which is sparse if `points` is and no step is a PCA, and the fitted steps.
    """
    if steps and distance == "precomputed":
        raise InputError("preprocess needs features, and distance=precomputed has none. Omit preprocess.")
    functions: list[Callable[[Matrix], Matrix]] = []
    is_uncentered = False
    for step in [*steps, *([distance] if distance in ANGULAR_DISTANCES else [])]:
        if step.startswith("pca:"):
            functions.append(_fit_projection(points, int(step[4:])))
            is_uncentered = False
        elif step == "standardize":
            functions.append(_fit_standardization(points))
            is_uncentered = sparse.issparse(points)
        elif is_uncentered:
            raise InputError(
                f"standardize cannot center a sparse matrix, and {step} depends on the centering. "
                "Put pca:50 directly after standardize in preprocess, or pass a dense array."
            )
        else:
            functions.append(_apply_log1p if step == "log1p" else partial(_normalize_rows, step=step))
        points = functions[-1](points)
    return points, Preprocessor(tuple(functions))


def _fit_projection(points: Matrix, dim: int) -> Callable[[Matrix], Matrix]:
    dim = min(dim, *points.shape)
    axes = (fit_sparse_pca if sparse.issparse(points) else fit_pca)(points, dim)[1]
    return partial(project_centered, mean=points.mean(axis=0), axes=axes)


def _fit_standardization(points: Matrix) -> Callable[[Matrix], Matrix]:
    (n, column_count), mean = points.shape, points.mean(axis=0)
    if sparse.issparse(points):
        zero_counts = n - np.bincount(points.indices, minlength=column_count)
        squares = np.bincount(points.indices, (points.data - mean[points.indices]) ** 2, column_count)
        std = np.sqrt((squares + zero_counts * mean**2) / n)
    else:
        std = points.std(axis=0)
    is_constant = std <= n * np.finfo(float).eps * np.abs(mean)
    return partial(
        _standardize, mean=None if sparse.issparse(points) else mean, std=np.where(is_constant, 1, std)
    )


def _standardize(points: Matrix, mean: Array | None, std: Array) -> Matrix:
    if mean is not None:
        return (points - mean) / std
    return (
        _replace_values(points, points.data / std[points.indices])
        if sparse.issparse(points)
        else points / std
    )


def _apply_log1p(points: Matrix) -> Matrix:
    if (minimum := points.min()) <= -1:
        raise InputError(
            f"log1p needs values above -1, and the minimum is {minimum:g}. Apply it to counts, before "
            "standardize or pca in preprocess."
        )
    return _replace_values(points, np.log1p(points.data)) if sparse.issparse(points) else np.log1p(points)


def _normalize_rows(points: Matrix, step: str) -> Matrix:
    """Scale rows to unit Euclidean norm. For `correlation` it is the norm about the row's mean."""
    n, column_count = points.shape
    means = points.mean(axis=1) if step == "correlation" else np.zeros(n)
    if sparse.issparse(points):
        sizes = np.diff(points.indptr)
        squares = _replace_values(points, (points.data - np.repeat(means, sizes)) ** 2).sum(axis=1)
        norms = np.sqrt(squares + (column_count - sizes) * means**2)
    else:
        points = points - means[:, None]
        norms = np.linalg.norm(points, axis=1)
    is_zero = norms <= column_count * np.finfo(float).eps * np.abs(means)
    if is_zero.any() and step in ANGULAR_DISTANCES:
        raise InputError(
            f"distance={step} is undefined for row {np.argmax(is_zero)} (counting from 0), which is "
            f"{'constant' if step == 'correlation' else 'all zeros'}. Remove such rows "
            f"({is_zero.sum():,} in total), or use another distance."
        )
    norms[is_zero] = 1
    if sparse.issparse(points):
        return _replace_values(points, points.data / np.repeat(norms, sizes))
    return points / norms[:, None]


def _replace_values(matrix: sparse.csr_array, values: Array) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
