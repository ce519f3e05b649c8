"""The scheduler against an executor that fails stages and loses files at random."""

import random
import zipfile
from pathlib import Path

import pytest

import mlbench
from mlbench.store.records import Environment, StageRecord
from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.execution.results import build_result
from mlbench.study.execution.scheduler import Scheduler
from mlbench.study.messages import Outcome
from mlbench.study.planning.cache import Cache
from mlbench.study.prepare import prepare_study

ARGUMENTS = "manifold=file manifold.path=data.csv embedding=two_inputs,one_input"
RECORD = StageRecord("", "", "", "", 0.0, 0, {}, [], "")


@pytest.fixture(autouse=True)
def register_plugins(empty_directory):
    mlbench.embedding(lambda intrinsic_dim, affinity: None, name="two_inputs")
    mlbench.embedding(lambda affinity, *, step=0: None, name="one_input")
    Path("data.csv").write_text("1,2\n")


class FaultInjectingExecutor:
    limits, is_local = ResourceLimits(2, 2, 1e12), True

    def __init__(self, rng, faults, failing_key=None):
        self.rng, self.faults, self.failing_key, self.running = rng, faults, failing_key, []

    def try_submit(self, task):
        if len(self.running) == self.limits.worker_count:
            return False
        self.running.append(task)
        return True

    def collect_outcomes(self, _):
        assert self.running, "trials wait, and nothing runs"
        task = self.running.pop(self.rng.randrange(len(self.running)))
        if self.rng.random() < self.faults:
            for file in Path("cache").glob("*.npz"):
                file.unlink()
        for key, path in task.inputs.items():
            if not path.exists():
                return [Outcome(task.key, "damaged", corrupt_input_key=key)]
        if self.rng.random() < self.faults or task.key == self.failing_key:
            return [Outcome(task.key, "failed", error="injected fault")]
        task.output.parent.mkdir(exist_ok=True)
        zipfile.ZipFile(task.output, "w").close()
        return [Outcome(task.key, "ok", RECORD, Environment("", {}), scores={})]


@pytest.mark.parametrize("faults", [0, 0.2])
def test_scheduler_finishes_each_trial_once_and_only_complete_trials_are_ok(faults):
    study = prepare_study([ARGUMENTS, "embedding.step=0,1", "name=a,b", "dim=1,2", "metrics=[graph]"])
    for seed in range(60 if faults else 1):
        rng = random.Random(seed)
        study.planner._nodes.clear()
        (trials,) = study.iterate_batches()
        rng.shuffle(trials)
        scheduler = Scheduler(FaultInjectingExecutor(rng, faults), Cache(Path()), {}, None, print)
        for trial in trials:
            scheduler.add_trial(trial)
            for _ in range(rng.randrange(4)):
                scheduler.run_step(0)
        while scheduler.unfinished_count:
            scheduler.run_step(0)
        assert sorted(map(id, scheduler.finished)) == sorted(map(id, trials))
        for trial in trials:
            is_complete = all(node.record for node in trial.all_nodes)
            assert (build_result(trial, "").status == "ok") == is_complete
            assert is_complete or faults


def test_scheduler_reschedules_stages_cancelled_by_failed_trial():
    ((failing_trial, later),) = prepare_study([ARGUMENTS, "metrics=[]"]).iterate_batches()
    estimate, affinity = (failing_trial.nodes[-1].parents[name] for name in ("intrinsic_dim", "affinity"))
    # An earlier run computed the graph and the affinity, and the cache has since been dropped.
    affinity.record = affinity.parents["graph"].record = RECORD
    executor = FaultInjectingExecutor(random.Random(0), 0, failing_key=estimate.key)
    executor.limits = ResourceLimits(1, 2, 1e12)
    scheduler = Scheduler(executor, Cache(Path()), {}, None, print)
    for trial, status in ((failing_trial, "failed"), (later, "ok")):
        scheduler.add_trial(trial)
        while scheduler.unfinished_count:
            scheduler.run_step(0)
        scheduler.run_step(0)
        assert build_result(trial, "").status == status
