"""L-BFGS, and its preconditioner for elastic energies of a graph's coordinates."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from mlbench.geometry.linalg.cholesky import Cholesky
from mlbench.geometry.linalg.pca import subtract_mean
from mlbench.validation import Array

EnergyFunction = Callable[[Array], tuple[float, Array]]  # the value and its gradient
_HISTORY_LENGTH = 10


class PreconditionedLbfgs:
    """L-BFGS preconditioned by a graph Laplacian L, so that all frequencies converge equally fast."""

    def __init__(self, laplacian: sparse.csr_array) -> None:
        # Pinning one point makes the matrix positive definite, and only translates a solution.
        pinned, diagonal = laplacian.copy(), laplacian.diagonal()
        diagonal[np.argmax(diagonal)] *= 2
        pinned.setdiag(diagonal * (1 + 1e-14))
        self._factor = Cholesky(pinned)

    def solve(self, rhs: Array) -> Array:
        """Solve L y = `rhs` for the centered y (n x d). Each column of `rhs` must sum to zero."""
        return subtract_mean(self._factor.solve(rhs))

    def minimize(
        self, energy: EnergyFunction, start: Array, iterations: int, tolerance: float
    ) -> tuple[Array, float, int]:
        """Minimize `energy` from `start` (n x d). Return the coordinates, energy and step count.

        The Hessian of `energy` should approximate that of yᵀ L y. The iteration stops when the norm of a step
        is at most `tolerance` times that of the coordinates.
        """
        iterates = iterate_lbfgs(energy, start, lambda gradient: self.solve(gradient) / 2)
        for step_count, (y, value, _, step) in enumerate(iterates):
            if step_count == iterations or (
                step is not None and np.linalg.norm(step) <= tolerance * np.linalg.norm(y)
            ):
                return y, value, step_count
        return y, value, step_count


def iterate_lbfgs(
    energy: EnergyFunction,
    start: Array,
    precondition: Callable[[Array], Array] | None = None,
    history_length: int = _HISTORY_LENGTH,
) -> Iterator[tuple[Array, float, Array, Array | None]]:
    """Yield each iterate from `start` on, with its energy, gradient and the step that led to it, or None.

    `precondition` applies an approximate inverse Hessian; by default the last step's curvature sets a scale.
    The iteration ends if the line search finds no decrease.
    """
    y, (value, gradient) = start, energy(start)
    yield y, value, gradient, None
    history: deque[tuple[Array, Array, float]] = deque(maxlen=history_length)
    while True:
        step = _compute_direction(gradient, history, precondition)
        for _ in range(30):
            new_value, new_gradient = energy(y + step)
            if new_value <= value + 1e-4 * np.vdot(gradient, step):
                break
            step = step / 3
        else:
            return
        gradient_change = new_gradient - gradient
        if (curvature := float(np.vdot(step, gradient_change))) > 0:
            history.append((step, gradient_change, curvature))
        else:
            history.clear()
        y, value, gradient = y + step, new_value, new_gradient
        yield y, value, gradient, step


def _compute_direction(
    gradient: Array,
    history: deque[tuple[Array, Array, float]],
    precondition: Callable[[Array], Array] | None,
) -> Array:
    """Compute the search direction by the L-BFGS two-loop recursion."""
    alphas = []
    for step, gradient_change, curvature in reversed(history):
        alphas.append(np.vdot(step, gradient) / curvature)
        gradient = gradient - alphas[-1] * gradient_change
    if precondition is not None:
        direction = precondition(gradient)
    elif history:
        _, gradient_change, curvature = history[-1]
        direction = gradient * (curvature / np.vdot(gradient_change, gradient_change))
    else:
        direction = gradient / 2
    for step, gradient_change, curvature in history:
        direction += (alphas.pop() - np.vdot(gradient_change, direction) / curvature) * step
    return -direction
