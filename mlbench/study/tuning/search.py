"""Group a tuned study's configs into searches: one for each method on each data set."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mlbench.core.manifold import Source
from mlbench.core.parameters import REQUIRED
from mlbench.core.plugins.contract import BoundPlugin, Score
from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.core.ranking import COLLAPSED, ESTIMATED, HEADLINE_SCORES, select_ranking_score
from mlbench.errors import InputError, format_suggestion
from mlbench.pipeline.settings import Settings
from mlbench.pipeline.stages import build_pipeline
from mlbench.study.config.run_config import TuningOptions
from mlbench.study.config.search_space import Interval, list_candidates, parse_interval
from mlbench.study.config.sweep import MAX_TRIALS, RequestBinder, TrialRequest
from mlbench.study.planning.plan import compute_trial_id

_INTERVAL_HINT = "Each value of an interval must be valid; for integers, write int(interval(low,high))."
DEFAULT_TUNING_FRACTION = 0.5  # equal sizes, because the best k or bandwidth depends on n


@dataclass(eq=False)
class Search:
    """The tuning of one method on one data set."""

    study: str
    id: str  # independent of the space and the options, so that a changed search replaces its outcome
    options: TuningOptions
    space: Mapping[str, Interval]
    overridden_keys: Sequence[str]
    seed_count: int  # 1 if neither the sample nor the method depends on the seed
    metrics: Sequence[BoundPlugin]  # only those that the choice needs
    evaluations: list[TrialRequest] = field(default_factory=list)  # before the winner is applied
    candidates: Sequence[Mapping[str, Any]] = ()
    requests: Sequence[Sequence[TrialRequest]] = ()  # for each candidate, one for each tuning seed


class SearchBuilder:
    """A converter from flat configs to searches. It binds each distinct candidate of a plugin once."""

    def __init__(self) -> None:
        self._binder = RequestBinder()
        self._bound: dict[tuple[BoundPlugin, str], BoundPlugin] = {}
        self._searches: dict[tuple[str, str], Search] = {}
        self._trial_count = 0
        self.controls: list[TrialRequest] = []

    @property
    def searches(self) -> list[Search]:
        return list(self._searches.values())

    def add_config(self, flat: Mapping[str, Any], options: TuningOptions) -> None:
        """Add the evaluation trial `flat`, in which a tuned key may have an `Interval` as its value."""
        intervals = {key: value for key, value in flat.items() if isinstance(value, Interval)}
        # A tuned parameter may have no default.
        placeholders = {key: interval.midpoint for key, interval in intervals.items()}
        try:
            request = _split_source(self._binder.bind_request({**flat, **placeholders}))
        except InputError as error:
            if not intervals:
                raise
            raise InputError(f"{error} {_INTERVAL_HINT}") from None
        settings = request.settings
        if _get_plugin(settings, "embedding").plugin.control:
            if intervals:
                request = _split_source(
                    self._binder.bind_request({key: flat[key] for key in flat if key not in intervals})
                )
            self.controls.append(request)
            return
        config = build_pipeline(settings.replace_metrics(())).config
        overridden_keys = sorted(key for key in flat if key in config and is_method_parameter(key))
        space = {key: intervals[key] for key in overridden_keys if key in intervals} or {
            key: interval
            for key, interval in _collect_declared_space(settings, config).items()
            if key not in overridden_keys
        }
        identity = {
            key: value
            for key, value in config.items()
            if key not in ("seed", *space) and (key in overridden_keys or not is_method_parameter(key))
        }
        search_id = compute_trial_id(identity)
        search = self._searches.get((request.study, search_id))
        if search is None:
            seed_count = options.seeds if "seed" in config else 1
            metrics = _select_metrics(settings, options.score)
            search = Search(request.study, search_id, options, space, overridden_keys, seed_count, metrics)
            self._add_candidates(search, settings)
            self._searches[request.study, search_id] = search
        elif search.space != space:
            raise InputError(
                f"embedding={config['embedding']} has two search spaces on manifold={config['manifold']}, "
                "which would double its budget. Give each sweep line its own `name`."
            )
        search.evaluations.append(request)

    def _add_candidates(self, search: Search, settings: Settings) -> None:
        defaults = {key: _get_default(settings, key) for key in search.space}
        has_defaults = all(value is not REQUIRED for value in defaults.values())
        search.candidates = list_candidates(
            search.space, defaults if has_defaults else None, search.options.budget
        )
        self._trial_count += len(search.candidates) * search.seed_count
        if self._trial_count > MAX_TRIALS:
            raise InputError(
                f"Tuning this sweep takes more than {MAX_TRIALS:,} trials, which is the limit. "
                "Lower tune.budget or tune.seeds, or split the sweep."
            )
        # `seed` is never negative, so no evaluation trial can have one of these samples.
        scalars = [{**settings.scalars, "seed": -1 - index} for index in range(search.seed_count)]
        search.requests = [
            [TrialRequest(search.study, Settings(groups, values, search.metrics)) for values in scalars]
            for groups in (
                apply_candidate(settings, candidate, self._bound).groups for candidate in search.candidates
            )
        ]


def apply_candidate(
    settings: Settings, candidate: Mapping[str, Any], cache: dict[tuple[BoundPlugin, str], BoundPlugin]
) -> Settings:
    """Return `settings` with the parameter values of `candidate`. `cache` shares equal bound plugins."""
    groups = dict(settings.groups)
    for group in dict.fromkeys(key.partition(".")[0] for key in candidate):
        bound_plugin, prefix = _get_plugin(settings, group), f"{group}."
        values = {
            key.removeprefix(prefix): value for key, value in candidate.items() if key.startswith(prefix)
        }
        if (cache_key := (bound_plugin, repr(values))) not in cache:
            try:
                cache[cache_key] = bound_plugin.plugin.bind({**bound_plugin.parameters, **values})
            except InputError as error:
                raise InputError(f"{error} {_INTERVAL_HINT}") from None
        groups[group] = cache[cache_key]
    return replace(settings, groups=groups)


def _get_plugin(settings: Settings, group: str) -> BoundPlugin:
    bound_plugin = settings.groups[group]
    assert bound_plugin is not None
    return bound_plugin


def _get_default(settings: Settings, key: str) -> Any:
    group, _, name = key.partition(".")
    return _get_plugin(settings, group).plugin.parameters[name].default


def is_method_parameter(key: str) -> bool:
    return "." in key and key.partition(".")[0] in METHOD_GROUPS


def _is_source(settings: Settings) -> bool:
    return issubclass(_get_plugin(settings, "manifold").plugin.function, Source)  # type: ignore[arg-type]


def _split_source(request: TrialRequest) -> TrialRequest:
    """Reserve rows of a file for tuning. A control also excludes them, so that all share their sample."""
    settings = request.settings
    if not _is_source(settings) or settings.scalars["tuning_fraction"] is not None:
        return request
    scalars = {**settings.scalars, "tuning_fraction": DEFAULT_TUNING_FRACTION}
    return replace(request, settings=replace(settings, scalars=scalars))


def _collect_declared_space(settings: Settings, config: Mapping[str, Any]) -> dict[str, Interval]:
    """Return the declared intervals of the keys in `config`. The embedding's take precedence."""
    space = {}
    for group in sorted(METHOD_GROUPS, key=lambda group: group == "embedding"):
        if (
            (bound_plugin := settings.groups[group])
            and group in config
            and config[group] == bound_plugin.plugin.name
        ):
            for key, text in bound_plugin.plugin.search_space.items():
                try:
                    interval = parse_interval(key, text)
                except InputError as error:
                    raise InputError(
                        f"The search_space of {bound_plugin.plugin} is invalid: {error}"
                    ) from None
                if key in config:
                    space[key] = interval
    return dict(sorted(space.items()))


def collect_declared_scores(metrics: Iterable[BoundPlugin]) -> dict[str, Score]:
    """Return the declaration of each score of `metrics`."""
    return {name: score for metric in metrics for name, score in metric.plugin.all_scores.items()}


def _select_metrics(settings: Settings, requested_score: str | None) -> list[BoundPlugin]:
    """Return the metrics of the collapse verdict and of each score that may choose the winner."""
    declared = collect_declared_scores(settings.metrics)
    if settings.scalars["test_fraction"] is None:
        declared = {
            name: score for metric in settings.metrics for name, score in metric.plugin.scores.items()
        }
    if not _is_source(settings):
        declared.pop(ESTIMATED, None)
    score = select_ranking_score(declared, requested_score)
    if score is None:
        rankable = [name for name in declared if select_ranking_score(declared, name)]
        if requested_score is None:
            raise InputError(
                "No metric of this study has a default ranking score. Add one, or set tune.score."
            )
        raise InputError(
            f"tune.score={requested_score} is not a score with a direction among the study's metrics. "
            f"{format_suggestion(requested_score, rankable)}"
        )
    names = {score, COLLAPSED}
    if requested_score is None and score != HEADLINE_SCORES[0]:
        names.update(HEADLINE_SCORES[1:])  # which of these the data has is known only once it is loaded
    return [metric for metric in settings.metrics if names & metric.plugin.all_scores.keys()]
