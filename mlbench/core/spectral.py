"""The eigenproblem that a spectral method returns, which is solved once for all selections."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.core.outputs import Embedding
from mlbench.core.transforms import ColumnTransform, Transform
from mlbench.errors import InputError
from mlbench.runtime.parallel import run_in_background
from mlbench.validation import Array
lazy from mlbench.geometry.eigen.eigenproblem import UndeterminedEigenvectorsError
lazy from mlbench.geometry.eigen.eigensolver import compute_smallest_eigenpairs
lazy from mlbench.geometry.linalg.ordering import has_symmetric_pattern

MAX_CANDIDATES = 320  # eigenvectors; a selection cannot request more


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The solution of an `Operator`, without the constant vector.

    Attributes:
        values: The eigenvalues in ascending order, m.
        vectors: The eigenvectors, n x m. As solved, each has mean 0 and variance 1 under the mass.
        scales: The factors (m) that convert the vectors to coordinates, or None for 1.
        laplace_beltrami: Whether `values` estimate that operator's eigenvalues, in the data's units.
        transform: The map from new rows to their entries of `vectors`, or None.
        test_vectors: Its result on the rows that `test_fraction` held out, or None.
        map_name: The name of the map that gave `test_vectors`, or None.
    """

    values: Array
    vectors: Array
    scales: Array | None = None
    laplace_beltrami: bool = False
    transform: Transform | None = None
    test_vectors: Array | None = None
    map_name: str | None = None

    def embedding(self, selected: tuple[int, ...]) -> Embedding:
        """Return the embedding by the eigenvectors with the 1-based indices `selected`."""
        columns = [index - 1 for index in selected]
        scales = 1.0 if self.scales is None else self.scales[columns]
        return Embedding(
            self.vectors[:, columns] * scales,
            self.values,
            selected,
            self.laplace_beltrami,
            transform=self.transform and ColumnTransform(self.transform, len(self.values), columns, scales),
            test_coordinates=None if self.test_vectors is None else self.test_vectors[:, columns] * scales,
            map_name=self.map_name,
        )


@dataclass(frozen=True, eq=False)
class Operator:
    """The eigenproblem `matrix` v = λ diag(`mass`) v, to be solved for its smallest eigenvalues.

    Attributes:
        matrix: A symmetric positive semi-definite n x n matrix, sparse or dense, whose rows sum to zero.
        mass: Positive weights (n), or None for the identity.
        finish: A function that rescales the solved `Spectrum`, or None.
        nullity: The number of further zero eigenvalues that are valid; by default, all that are requested.
        guide: Points (n x D) with whose principal axes the vectors of a repeated eigenvalue are aligned.
        remedy: The advice that ends the error message if the eigenvectors are not determined.
        extend: A function from the solved `Spectrum`, before `finish`, to the map from new rows to their
            entries of the vectors after `finish`; or None.
        root: A sparse n x n matrix R with `matrix` = RᵀR, or None. It speeds up graphs of high dimension.
        prepare: A function that fills a cache for `finish`, or None. It runs on another thread during the
            solve, and not at all if there is only one thread.
    """

    matrix: Any
    mass: Array | None = None
    finish: Callable[[Spectrum], Spectrum] | None = None
    nullity: int | None = None
    guide: Array | None = None
    remedy: str = "Change neighbors.k or kernel.bandwidth."
    extend: Callable[[Spectrum], Transform] | None = None
    root: Any = None
    prepare: Callable[[], object] | None = None

    def solve(self, count: int) -> Spectrum:
        """Return the `count` smallest eigenpairs after the constant one, where 0 < `count` < n."""
        matrix = _validate_operator_matrix(self.matrix)
        n = matrix.shape[0]
        if not 0 < count < n:
            raise InputError(f"An operator on {n} points has 1 to {n - 1} eigenvectors to give, not {count}.")
        mass = None if self.mass is None else np.asarray(self.mass, dtype=np.float64)
        if mass is not None and not (mass.shape == (n,) and ((mass > 0) & (mass < np.inf)).all()):
            raise InputError(f"The operator's mass must be {n} finite numbers above zero, one per point.")
        root = None if self.root is None else _validate_root(self.root, matrix)
        try:
            with run_in_background(self.prepare):
                eigenpairs = compute_smallest_eigenpairs(matrix, mass, count, self.nullity, self.guide, root)
        except UndeterminedEigenvectorsError as cause:
            raise InputError(f"{cause} {self.remedy}") from None
        spectrum = Spectrum(*eigenpairs)
        finished = spectrum if self.finish is None else self.finish(spectrum)
        return finished if self.extend is None else replace(finished, transform=self.extend(spectrum))


def graph_laplacian(weights: Any) -> tuple[sparse.csr_array, Array]:
    """Compute the unnormalized graph Laplacian.

    Args:
        weights: The symmetric sparse n x n matrix W, such as `affinity.matrix`.

    Returns:
        The sparse n x n matrix D - W, and the degrees (n) on the diagonal of D.
    """
    degrees = weights @ np.ones(weights.shape[0])
    return sparse.diags_array(degrees, format="csr") - weights, degrees


def _validate_operator_matrix(values: Any) -> sparse.csr_array:
    """Validate `values` and return a CSR matrix with a symmetric pattern, which compiled code requires."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if len(shape) != 2 or shape[0] != shape[1] or np.iscomplexobj(values):
        raise InputError("The operator's matrix must be a real, square array, sparse or dense.")
    matrix = sparse.csr_array(values, dtype=np.float64)
    if not np.isfinite(matrix.data).all():
        raise InputError("The operator's matrix contains NaN or infinity. Every entry must be finite.")
    probe = np.random.default_rng(0).random(shape[0])
    row_scales = abs(matrix.diagonal())
    row_scales += row_scales.mean()
    asymmetry = abs(matrix @ probe - probe @ matrix)
    if (asymmetry > 1e-9 * row_scales).any():
        raise InputError(
            "The operator's matrix is not symmetric. For a random walk on weights W with degrees d, "
            "return Operator(diag(d) - W, mass=d)."
        )
    if (abs(matrix @ np.ones(shape[0])) > 1e-9 * row_scales).any():
        raise InputError(
            "The rows of the operator's matrix must sum to zero. For a normalised Laplacian of weights W "
            "with degrees d, return Operator(diag(d) - W, mass=d)."
        )
    if (asymmetry > 1e-14 * row_scales).any() or not has_symmetric_pattern(matrix):
        return (matrix + matrix.T) / 2
    return matrix


def _validate_root(values: Any, matrix: sparse.csr_array) -> sparse.csr_array:
    """Validate that `values` is a square R with `matrix` = RᵀR, and return it as a CSR matrix."""
    if getattr(values, "shape", ()) == matrix.shape:
        root = sparse.csr_array(values, dtype=np.float64)
        probe = np.random.default_rng(0).random(matrix.shape[0])
        image = matrix @ probe
        if np.linalg.norm(root @ probe @ root - image) <= 1e-9 * np.linalg.norm(image):
            return root
    raise InputError("The operator's root must be a square matrix R whose RᵀR is the operator's matrix.")
