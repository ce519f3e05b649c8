"""Convert arguments into a validated study plan. Nothing is computed or written."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlbench.core.plugins.kinds import NONE
from mlbench.study.config.display_names import describe_unused_names
from mlbench.study.config.run_config import RunOptions, read_run_config
from mlbench.study.config.sweep import TrialRequest, expand_configs, expand_sweep
from mlbench.study.planning.plan import Planner, Trial
from mlbench.study.tuning.search import Search, SearchBuilder
from mlbench.study.tuning.winners import Scores, build_evaluation_requests, choose_winner

_BATCH_SIZE = 250

Identity = tuple[str, str]  # the study name and the trial id


@dataclass(frozen=True)
class StudyPlan:
    """The validated requests of a run, by (study name, trial id), and its options.

    Until `apply_tuning`, the requests of a tuned study have each search's first candidate.
    """

    requests: Mapping[tuple[str, str], TrialRequest]
    options: RunOptions
    planner: Planner
    notice: str = ""  # about ignored overrides and files, and values from the environment
    searches: Sequence[Search] = ()
    controls: Sequence[TrialRequest] = ()  # the requests of a tuned study that belong to no search
    tuning_requests: Mapping[Identity, TrialRequest] = field(default_factory=dict)
    # For each search and candidate, the keys of its trials in `tuning_requests`.
    tuning_identities: Sequence[Sequence[Sequence[Identity]]] = ()
    display_names: Mapping[str, str] | None = None  # None keeps the stored ones

    @property
    def tuning_plan(self) -> StudyPlan:
        return StudyPlan(self.tuning_requests, self.options, self.planner)

    def apply_tuning(self, scores: Mapping[Identity, Scores]) -> StudyPlan:
        """Return the plan that evaluates the winners. A search with a trial not in `scores` has none yet."""
        outcomes = [
            choose_winner(search, [[scores[trial] for trial in trials] for trials in candidates])
            if all(trial in scores for trials in candidates for trial in trials)
            else None
            for search, candidates in zip(self.searches, self.tuning_identities, strict=True)
        ]
        winners = build_evaluation_requests(zip(self.searches, outcomes, strict=True))
        return replace(self, requests=self.planner.merge_requests([*winners, *self.controls]))

    def iterate_batches(self) -> Iterator[list[Trial]]:
        """Yield the planned trials in batches, so that a large sweep is never in memory at once."""
        requests = iter(self.requests.values())
        while batch := [
            self.planner.plan_trial(request) for request in itertools.islice(requests, _BATCH_SIZE)
        ]:
            yield batch


def build_tuned_plan(builder: SearchBuilder, options: RunOptions, planner: Planner) -> StudyPlan:
    """Validate and merge the tuning and evaluation trials of the searches in `builder`."""
    searches, identities = builder.searches, list[Identity]()
    requests = (request for search in searches for requests in search.requests for request in requests)
    tuning_requests = planner.merge_requests(requests, identities)
    remaining = iter(identities)
    tuning_identities = [
        [[next(remaining) for _ in requests] for requests in search.requests] for search in searches
    ]
    plan = StudyPlan({}, options, planner, "", searches, builder.controls, tuning_requests, tuning_identities)
    return plan.apply_tuning({})


def prepare_study(
    arguments: Iterable[str | os.PathLike[str]],
    plugins: Iterable[Path] = (),
    config_directory: Path | None = None,
) -> StudyPlan:
    """Parse and validate the overrides and study file in `arguments`, after loading the files `plugins`."""
    run_config, planner = read_run_config(arguments, plugins, config_directory), Planner()
    if run_config.tuning is None:
        plan = StudyPlan(planner.merge_requests(expand_sweep(run_config)), run_config.options, planner)
    else:
        builder = SearchBuilder()
        for flat in expand_configs(run_config):
            builder.add_config(flat, run_config.tuning)
        plan = build_tuned_plan(builder, run_config.options, planner)
    unused_keys = [
        key
        for key, axis in run_config.overrides.items()
        if key not in planner.used_keys and axis.list_values() not in ([None], [NONE])
    ]
    notices = list(run_config.notices)
    if unused_keys:
        notices.append(f"Ignored, because no trial uses it: {', '.join(unused_keys)}.")
    if run_config.display_names:
        all_settings = (request.settings for request in plan.requests.values())
        keys = [key for key in run_config.display_names if key not in run_config.optional_names]
        notices += describe_unused_names(keys, all_settings)
    return replace(plan, notice="\n".join(notices), display_names=run_config.display_names)
