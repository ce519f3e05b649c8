"""Sample points in a coordinate box, at random with a given density or on a lattice."""

import bisect
import math
from collections.abc import Callable

import numpy as np

from mlbench.errors import InputError
from mlbench.validation import Array

_BATCH_SIZE = 8192
_ENVELOPE_FACTOR = 1.25
_MIN_ACCEPTANCE_RATE = 1e-4


def sample_random_points(
    n: int, box: Array, density: Callable[[Array], Array], rng: np.random.Generator
) -> Array:
    """Draw n independent points (n x d) from `box` (d x 2: low, high) by rejection sampling.

    `density` maps m x d points to m values, and need not integrate to 1.
    """
    low, high = box.T
    batches: list[Array] = []
    envelope, accepted_count, candidate_count = 0.0, 0, 0
    while accepted_count < n:
        candidates = rng.uniform(low, high, (_BATCH_SIZE, len(box)))
        values = density(candidates)
        if values.max() > envelope:
            # Points accepted under too low an envelope would undersample the peak, so restart.
            batches, envelope, accepted_count, candidate_count = [], _ENVELOPE_FACTOR * values.max(), 0, 0
        batches.append(candidates[rng.random(_BATCH_SIZE) * envelope < values])
        accepted_count, candidate_count = accepted_count + len(batches[-1]), candidate_count + _BATCH_SIZE
        if accepted_count + 20 < _MIN_ACCEPTANCE_RATE * candidate_count:
            raise InputError(
                "Cannot sample this manifold: nearly all of its coordinate box has no area, so the "
                f"acceptance rate is below {_MIN_ACCEPTANCE_RATE:g}. "
                "Use a smaller hole, tighter bounds or a more even parametrisation."
            )
    return np.concatenate(batches)[:n]


def sample_lattice_points(
    n: int, box: Array, lengths: Array, periodic: Array, inside: Callable[[Array], Array]
) -> Array:
    """Return n points (n x d) of a centred lattice in `box` (d x 2) for which `inside` is true.

    `lengths` (d) are the lengths of the box's sides on the manifold. The spacing is equal on all open axes; a
    `periodic` axis takes the nearest spacing that divides its length. If the lattice has more than n points,
    its last line across the longest axis is incomplete.
    """
    longest_axis = int(np.argmax(lengths))

    def build_lattice(counts: list[int]) -> Array:
        spacings = lengths / np.maximum(np.array(counts) - ~periodic, 1)
        steps = np.where(periodic, spacings, spacings.min()) / lengths
        fractions = [
            np.arange(count) * step
            if is_periodic
            else np.clip(0.5 + (np.arange(count) - (count - 1) / 2) * step, 0, 1)
            for count, step, is_periodic in zip(counts, steps, periodic, strict=True)
        ]
        grid = np.stack(np.meshgrid(*fractions, indexing="ij", copy=False), axis=-1)
        points = box[:, 0] + np.moveaxis(grid, longest_axis, 0).reshape(-1, len(box)) * (
            box[:, 1] - box[:, 0]
        )
        return points[inside(points)]

    probes = np.random.default_rng(0).uniform(box[:, 0], box[:, 1], (_BATCH_SIZE, len(box)))
    counts = _compute_axis_counts(n / max(inside(probes).mean(), 1 / _BATCH_SIZE), lengths, periodic)

    def build_extended_lattice(count: int) -> Array:
        return build_lattice(
            [count if axis == longest_axis else axis_count for axis, axis_count in enumerate(counts)]
        )

    if min(counts) > 1:
        candidate_counts = range(
            math.ceil(n * counts[longest_axis] / math.prod(counts)), 4 * counts[longest_axis]
        )
        index = bisect.bisect_left(candidate_counts, n, key=lambda count: len(build_extended_lattice(count)))
        if index < len(candidate_counts):
            return build_extended_lattice(candidate_counts[index])[:n]
    raise InputError(
        f"n={n} is too few for an evenly spaced grid that spans every side of this manifold. "
        "Raise n, or use sampling=uniform."
    )


def _compute_axis_counts(max_points: float, lengths: Array, periodic: Array) -> list[int]:
    """Return the points per axis of the finest evenly spaced lattice with at most `max_points` points."""
    if len(lengths) == 1:
        return [int(max_points)]
    counts, sides = [1] * len(lengths), list(zip(lengths.tolist(), periodic.tolist(), strict=True))
    while True:
        next_spacings = [
            side / (count + is_periodic) for count, (side, is_periodic) in zip(counts, sides, strict=True)
        ]
        axis = next_spacings.index(max(next_spacings))
        if math.prod(counts) // counts[axis] * (counts[axis] + 1) > max_points:
            return counts
        counts[axis] += 1
