"""How often `diagnose` is right on generated data that resembles real data.

    python benchmarks/realistic_verdicts.py [--samples 72] [--calibration]

`diagnose` sees plain arrays. A case is right only if the verdict among healthy, collapsed and overlapping is;
"cannot judge" counts as wrong. The constants were fixed with --calibration: other seeds and other shapes.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from realistic_cases import (
    CALIBRATION_SHAPES,
    EVALUATION_SHAPES,
    FAMILIES,
    generate_embeddings,
    generate_sample,
)

import mlbench


@dataclass(frozen=True)
class Outcome:
    family: str
    kind: str
    description: str
    expected: str
    given: str  # the verdict with the dimension given
    estimated: str
    estimated_dim: int


def get_verdict(diagnosis):
    if diagnosis.collapsed is None:
        return "cannot judge"
    return "collapsed" if diagnosis.collapsed else "overlapping" if diagnosis.overlapping else "healthy"


def evaluate_sample(seed, shapes) -> Iterator[Outcome]:
    """Yield the five cases of one sample."""
    sample = generate_sample(seed, shapes)
    for kind, coordinates, expected in generate_embeddings(sample, seed):
        given = mlbench.diagnose(sample.points, coordinates, sample.latent.shape[1])
        estimated = mlbench.diagnose(sample.points, coordinates)
        verdicts = get_verdict(given), get_verdict(estimated)
        yield Outcome(sample.family, kind, sample.description, expected, *verdicts, estimated.intrinsic_dim)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=72, help="each gives five cases")
    parser.add_argument("--calibration", action="store_true", help="use the calibration seeds and shapes")
    options = parser.parse_args()
    first_seed, shapes = (1000, CALIBRATION_SHAPES) if options.calibration else (0, EVALUATION_SHAPES)
    seeds = range(first_seed, first_seed + options.samples)
    cases = [case for seed in seeds for case in evaluate_sample(seed, shapes)]
    for case in cases:
        if not case.expected == case.given == case.estimated:
            print(f"wrong: {case}")
    print("| Cases | Count | Right, dimension given | Right, dimension estimated |")
    print("|---|---|---|---|")
    for name in (*FAMILIES, "healthy", "collapsed", "overlapping", "all"):
        if group := [case for case in cases if name in (case.family, case.expected, "all")]:
            fractions = np.mean([(c.given == c.expected, c.estimated == c.expected) for c in group], axis=0)
            print(f"| {name} | {len(group)} | {fractions[0]:.1%} | {fractions[1]:.1%} |")
    return 0 if fractions.min() >= 0.95 else 1


if __name__ == "__main__":
    sys.exit(main())
