"""The reference file: the evaluation trials of the standard benchmark's baselines, as compressed JSON."""

import json
import lzma
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mlbench.errors import InputError
from mlbench.pipeline.settings import BUILTIN_STUDY_DIRECTORY
from mlbench.runtime.atomic_write import write_atomically
from mlbench.store.summaries import TrialSummary
from mlbench.validation import Array

STUDY_NAME = "standard"
# Increment with any change to the data sets, protocol or baselines in conf/study/standard.yaml.
SUITE_VERSION = 1
REFERENCE_PATH = BUILTIN_STUDY_DIRECTORY / f"{STUDY_NAME}.json.xz"
RECOMPUTE_COMMAND = f"mlbench run study={STUDY_NAME}"
_CHECKSUM_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Reference:
    suite_version: int
    environments: Sequence[Mapping[str, Any]]  # each with "libraries", "python", "machine" and "commit"
    protocol: Mapping[str, Any]  # as `get_protocol` returns it
    metrics: Mapping[str, Mapping[str, Any]]  # the parameters of each metric
    scores: Mapping[str, Sequence[Any]]  # the declaration of each score: low, high, the better direction
    display_names: Mapping[str, str]
    checksums: Mapping[str, Sequence[float]]  # by `TrialSummary.sample`
    citations: Mapping[str, Mapping[str, Any]]  # by trial id
    trials: Sequence[TrialSummary]  # without times and embeddings


def get_protocol(trial: TrialSummary) -> dict[str, Any]:
    """Return the keys of `tune` that `trial` ran with. The values are None if it was not tuned."""
    fields = {"tune.budget": "budget", "tune.seeds": "seeds", "tune.score": "requested_score"}
    return {key: trial.tuning.get(name) for key, name in fields.items()}


def compute_checksum(points: Array) -> list[float]:
    """Return the shape of `points` and weighted means of the distances between consecutive rows.

    Unlike a hash of the bytes, these numbers can be compared within another CPU's rounding error.
    """
    lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
    weights = np.cos(np.outer(np.arange(4), np.arange(len(lengths))))
    return [*points.shape, *(weights * lengths).mean(axis=1).tolist()]


def is_same_checksum(actual: Sequence[float], expected: Sequence[float]) -> bool:
    """Return whether two results of `compute_checksum` are equal up to rounding."""
    mean_length = expected[2]
    return list(actual[:2]) == list(expected[:2]) and np.allclose(
        actual[2:], expected[2:], rtol=0, atol=_CHECKSUM_TOLERANCE * mean_length
    )


def write_reference(reference: Reference, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(lzma.compress(json.dumps(asdict(reference)).encode()))


def read_reference(path: Path | None = None) -> Reference:
    """Read the reference file at `path`, by default the shipped one."""
    path = path or REFERENCE_PATH
    try:
        fields = json.loads(lzma.decompress(path.read_bytes()))
    except (OSError, lzma.LZMAError) as error:
        raise InputError(
            f"The reference scores in {path} cannot be read ({error}). Reinstall mlbench, or compute the "
            f"baselines with `{RECOMPUTE_COMMAND}` and omit --reference."
        ) from None
    return Reference(**fields | {"trials": [TrialSummary(**trial) for trial in fields["trials"]]})
