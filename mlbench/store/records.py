"""The records that a run saves and reads. Their field names are SQL column names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "refused", "failed", "timeout"]
Phase = Literal["tuning", "evaluation"]


@dataclass(frozen=True)
class StageRecord:
    """One finished stage. `seconds` is its original compute time, without compilation."""

    key: str
    kind: str
    plugin: str
    code: str  # the hash of its code and library versions
    seconds: float
    peak_memory: int  # bytes
    chosen: Mapping[str, Any] = field(default_factory=dict)  # such as {"kernel.bandwidth": 0.3}
    warnings: Sequence[str] = ()
    environment: str = ""  # the digest of the `Environment` that computed it


@dataclass(frozen=True)
class Evaluation:
    """The scores that one metric gave one embedding."""

    metric: str
    version: str  # the hash of the metric's code and parameters, equal across trials
    parameters: Mapping[str, Any]
    scores: Mapping[str, float]
    declared: Mapping[str, tuple[float, float, str | None]]  # by score: low, high, the better direction
    stages: Sequence[StageRecord]  # what only the scoring needed; the last is the metric's own

    @property
    def key(self) -> str:
        return self.stages[-1].key


@dataclass(frozen=True)
class Environment:
    """Where a result was computed."""

    digest: str
    facts: Mapping[str, Any]  # "libraries" (versions by name), "python", "machine", "commit"


@dataclass(frozen=True)
class TuningOutcome:
    """The search of one method on one data set. Each evaluation trial of its winner stores a copy."""

    search: str  # its id
    budget: int
    seeds: int
    requested_score: str | None  # `tune.score`
    score: str | None  # the one that chose the winner; None if no candidate has scores
    space: Mapping[str, str]  # the interval of each tuned key
    overridden_keys: Sequence[str]  # the parameters that the study set, to a value or to an interval
    winner: Mapping[str, Any]  # the value of each tuned key
    winner_index: int
    means: Sequence[float | None]  # of `score`, for each candidate; None if no trial has it
    failure_counts: Sequence[int]  # for each candidate, the trials that failed, collapsed or lack `score`


def sort_candidates(
    means: Sequence[float | None], failure_counts: Sequence[int], better: str | None
) -> list[int]:
    """Return the candidate indices, best first: by failure count, then by mean, then by index."""
    sign = -1 if better == "higher" else 1
    losses = [math.inf if mean is None else sign * mean for mean in means]
    return sorted(range(len(means)), key=lambda index: (failure_counts[index], losses[index]))


@dataclass(frozen=True)
class Result:
    """One trial of one study at one code version: those three identify it."""

    study: str
    trial: str
    code_version: str
    config: Mapping[str, Any]  # flat and resolved, with only the keys that the trial used
    status: Status
    error: str = ""
    traceback: str = ""
    # The digest of the requested stages, if a rerun cannot change the outcome; otherwise empty.
    settled: str = ""
    control: bool = False
    sample: str = ""  # the stage key that names its sample in embeddings/; equal for identical samples
    embedding: str = ""  # the stage key that names its embedding there; empty if there is none
    stages: Sequence[StageRecord] = ()  # those that led to the embedding, parents first
    evaluations: Sequence[Evaluation] = ()
    warnings: Sequence[str] = ()  # of the stage that did not finish
    plugin_files: Sequence[str] = ()  # the user's files that it needs, as absolute paths
    input_files: Mapping[str, str] = field(default_factory=dict)  # absolute path by config key
    environment: str = ""  # the digest of the run's `Environment`
    request: str = ""  # the digest of the requested stages, whatever the outcome
    # By stage kind: {"reference": str, "departures": list[str]}. Empty for a trial stored in format 1.
    citations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The version of each plugin, file and library: the method's under "", and each metric's under its name.
    dependencies: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The parameters of each metric that the last run requested, whether or not it gave scores.
    requested_metrics: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    phase: Phase = "evaluation"
    search: str = ""  # `TuningOutcome.search`, for queries; empty if untuned
    tuning: Mapping[str, Any] = field(default_factory=dict)  # a `TuningOutcome`'s fields; empty if untuned
    # Requested metrics without scores. Not stored: saving drops their earlier scores from the row.
    unscored: Sequence[str] = ()
