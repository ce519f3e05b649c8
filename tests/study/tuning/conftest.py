import pickle
from dataclasses import asdict

import pytest

from mlbench.errors import InputError
from mlbench.pipeline.execute import execute_stage
from mlbench.store.arrays import read_value, write_value
from mlbench.store.records import Environment, StageRecord
from mlbench.study import runner
from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.messages import Outcome
from mlbench.study.planning.cache import write_stage_file


class InlineExecutor:
    """An executor that runs each stage in this process, and logs it in `stages`."""

    limits, is_local = ResourceLimits(1, 1, 1e12), True

    def __init__(self):
        self.values, self.outcomes, self.stages = {}, [], []

    def try_submit(self, task):
        stage = pickle.loads(task.stage)
        self.stages.append(stage)
        try:
            value, chosen = execute_stage(
                stage, {name: self._read_input(task, key) for name, key in task.parents.items()}
            )
        except InputError as error:
            self.outcomes.append(Outcome(task.key, "refused", error=str(error), is_final=True))
            return True
        self.values[task.key] = value
        name = stage.bound_plugin.plugin.name if stage.bound_plugin else ""
        record = StageRecord(task.key, stage.kind, name, task.code, 0.1, 0, chosen)
        scores = value if stage.kind == "metric" else None
        if scores is None:
            header = {"record": asdict(record), "shape": None}
            write_stage_file(task.output, lambda file: write_value(file, value, header))
        self.outcomes.append(Outcome(task.key, "ok", record, Environment("", {}), scores=scores))
        return True

    def _read_input(self, task, key):
        return self.values[key] if key in self.values else read_value(task.inputs[key])

    def collect_outcomes(self, _):
        outcomes, self.outcomes = self.outcomes, []
        return outcomes

    def close(self):
        pass


@pytest.fixture
def executor(monkeypatch):
    """Run studies without worker processes or the MLflow mirror."""
    executor = InlineExecutor()
    monkeypatch.setattr(runner, "_create_executor", lambda *_: executor)
    monkeypatch.setattr(runner.run_study, "__defaults__", (False,))
    return executor
