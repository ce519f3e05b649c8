"""How often `diagnose` is right, on generated cases whose answer theory gives.

    python benchmarks/rep_verdicts.py [--samples 120] [--first-seed 0]

`diagnose` sees plain arrays, never the manifold. "Cannot judge" counts as wrong. The test's constants were
fixed on seeds from 1000 up.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import mlbench

SHAPES = ("strip", "roll", "cylinder", "box", "torus", "flat_torus", "curve")
KINDS = ("healthy", "healthy with harmonics", "harmonic", "noise", "constant")


@dataclass(frozen=True)
class Outcome:
    shape: str
    kind: str
    description: str
    collapsed: bool  # by theory
    given: bool | None  # the verdict with the dimension given
    estimated: bool | None
    rank: float | None
    dimension_found: bool


def draw_manifold(shape, rng):
    """Return a manifold spec, the radius of its thinnest part, and which directions are closed."""
    if shape == "strip":
        return {"name": "strip", "aspect": rng.uniform(1.2, 16.5)}, 0.5, [False, False]
    if shape == "roll":
        return {"name": "swiss_roll", "height": rng.uniform(8, 30)}, np.pi, [False, False]
    if shape == "cylinder":
        return {"name": "cylinder", "height": rng.uniform(1, 16)}, 0.5, [True, False]
    if shape == "box":
        return {"name": "box", "sides": [rng.uniform(1, 8), rng.uniform(1, 2), 1]}, 0.5, [False] * 3
    if shape == "curve":
        return {"name": "circle"}, 0.5, [True]
    return {"name": shape, "major_radius": rng.uniform(2, 8)}, 0.5, [True, True]


def generate_embeddings(coordinates, closed, rng):
    """Yield one embedding of each kind, from the manifold's eigenfunctions, and whether it is collapsed."""
    phases = [
        column if is_closed else np.pi * (column - column.min()) / np.ptp(column)
        for column, is_closed in zip(coordinates.T, closed, strict=True)
    ]

    def compute_modes(axis, order=1):
        waves = (np.cos, np.sin) if closed[axis] else (np.cos,)
        return [wave(order * phases[axis]) for wave in waves]

    dropped_axis = int(rng.integers(len(closed)))
    others = [axis for axis in range(len(closed)) if axis != dropped_axis]
    all_modes = [column for axis in range(len(closed)) for column in compute_modes(axis)]
    remaining_modes = [column for axis in others for column in compute_modes(axis)]
    order, n = int(rng.integers(2, 9)), len(coordinates)
    linear = not any(closed) and rng.random() < 0.5
    yield "healthy", list(coordinates.T) if linear else all_modes, False
    yield "healthy with harmonics", all_modes + compute_modes(dropped_axis, order), False
    if others:
        yield "harmonic", remaining_modes + compute_modes(rng.choice(others), order), True
    else:  # a curve has one direction, and a harmonic keeps it
        yield "harmonic", compute_modes(0, order), False
    yield "noise", [*remaining_modes, rng.normal(size=n)], True
    yield "constant", [*remaining_modes, np.full(n, rng.normal())], True


def evaluate_sample(seed, max_n=10_000) -> Iterator[Outcome]:
    """Yield the cases of one sample."""
    rng = np.random.default_rng(seed)
    shape = SHAPES[seed % len(SHAPES)]
    spec, min_radius, closed = draw_manifold(shape, rng)
    sampling = {
        "n": round(np.exp(rng.uniform(np.log(1000), np.log(max_n)))),
        "noise": float(rng.choice([0, min_radius * rng.uniform(0.02, 0.1)])),
        "ambient_dim": 50 if rng.random() < 0.5 else None,
    }
    data = mlbench.sample(spec, seed=seed, **sampling)
    for kind, columns, collapsed in generate_embeddings(data.coordinates, closed, rng):
        embedding = np.column_stack(columns)
        if rng.random() < 0.5:
            embedding = embedding @ rng.normal(size=(len(columns), len(columns)))
        given = mlbench.diagnose(data.points, embedding, len(closed))
        estimated = mlbench.diagnose(data.points, embedding)
        yield Outcome(
            shape,
            kind,
            f"seed {seed}, {spec}, {sampling}, {kind}",
            collapsed,
            given.collapsed,
            estimated.collapsed,
            given.rank,
            estimated.intrinsic_dim == len(closed),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=120, help="each gives five cases")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.samples)
    cases = [case for seed in seeds for case in evaluate_sample(seed)]
    for case in cases:
        if not case.collapsed == case.given == case.estimated:
            print(f"wrong: {case}")
    print("| Cases | Count | Right, dimension given | Right, dimension estimated | Dimension found |")
    print("|---|---|---|---|---|")
    for name in (*SHAPES, *KINDS, "all"):
        group = [case for case in cases if name in (case.shape, case.kind, "all")]
        correct = [(c.given == c.collapsed, c.estimated == c.collapsed, c.dimension_found) for c in group]
        if group:
            fractions = np.mean(correct, axis=0)
            print(f"| {name} | {len(group)} | {' | '.join(f'{fraction:.1%}' for fraction in fractions)} |")
    for collapsed, name in ((True, "Collapsed"), (False, "Healthy")):
        ranks = [case.rank for case in cases if case.collapsed == collapsed and case.rank is not None]
        print(f"{name} cases have ranks from {min(ranks):.2f} to {max(ranks):.2f}.")
    return 0 if fractions[:2].min() >= 0.99 else 1


if __name__ == "__main__":
    sys.exit(main())
