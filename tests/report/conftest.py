import hashlib
import json

import pytest

from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.store.records import Evaluation, Result, StageRecord
from mlbench.store.store import Store
from mlbench.store.summaries import load_study_trials

DECLARED = {
    "geodesic_stress": (0, 1, "lower"),
    "affine_geodesic_stress": (0, 1, "lower"),
    "trustworthiness": (0, 1, "higher"),
    "rep_collapsed": (0, 1, "lower"),
    "short_circuits": (0, float("inf"), "lower"),
    "geodesic_estimated": (0, 1, None),
}


def compute_digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class ResultStoreBuilder:
    """Builder of a store of trials with given scores."""

    def __init__(self, directory):
        self.directory = directory
        self.store = Store(directory, create=True)
        self.pending = []

    def add(self, method, seed, stress=None, *, config=None, scores=None, version="v1", **fields):
        config = {
            "manifold": "strip",
            "n": 100,
            "dim": 2,
            "seed": seed,
            "embedding": method,
            **(config or {}),
        }
        config = {key: value for key, value in config.items() if value is not None}
        defaults = {"geodesic_stress": stress, "affine_geodesic_stress": stress, "rep_collapsed": 0}
        scores = ({} if stress is None else defaults) | (scores or {})
        scores = {name: value for name, value in scores.items() if value is not None}
        trial = compute_digest(config)
        data = {key: value for key, value in config.items() if key.split(".")[0] in ("manifold", "n", "seed")}
        key, chosen = compute_digest(trial, fields.get("code_version")), fields.pop("chosen", {})
        stage = StageRecord(
            key, "embedding", method, "c0de", 0.25, 2**20, chosen, fields.pop("stage_warnings", ())
        )
        scoring = StageRecord(
            compute_digest(stage.key, version, scores),
            "metric",
            "made",
            version,
            fields.pop("scoring_seconds", 0.0),
            0,
        )
        fields = {
            "study": "paper",
            "code_version": "c1",
            "status": "ok",
            "sample": compute_digest(data),
        } | fields
        if scores:
            fields |= {"embedding": stage.key, "stages": [stage]}
            fields["evaluations"] = [Evaluation("made", version, {}, scores, DECLARED, [scoring])]
        self.pending.append(Result(trial=trial, config=config, **fields))
        return trial

    def add_seeds(self, method, stresses, **fields):
        return [self.add(method, seed, stress, **fields) for seed, stress in enumerate(stresses)]

    def save(self):
        self.store.save(self.pending)
        self.pending = []
        return load_study_trials(self.store, None)

    def summarize(self, score=None):
        (study,) = summarize_studies(self.save(), score)
        return study


@pytest.fixture
def builder(tmp_path):
    builder = ResultStoreBuilder(tmp_path / "results")
    yield builder
    builder.store.close()
