"""Expand a `RunConfig` into trial requests, and validate them before anything is computed."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import BoundPlugin
from mlbench.core.plugins.key_hints import SKLEARN_PARAMETER_HINTS
from mlbench.core.plugins.kinds import GROUPS, KINDS, NONE
from mlbench.errors import InputError, format_suggestion
from mlbench.pipeline.settings import SCALAR_PARAMETERS, Settings, bind_metrics, bind_plugin
from mlbench.store.records import TuningOutcome
from mlbench.study.config.expressions import EXPRESSIONS_KEY, find_expressions
from mlbench.study.config.interpolation import interpolate, is_interpolated
from mlbench.study.config.nesting import nest_config
from mlbench.study.config.overrides import Axes
from mlbench.study.config.run_config import RunConfig
from mlbench.study.config.search_space import Interval

MAX_TRIALS = 1_000_000
MAX_NAME_LENGTH = 200


@dataclass(frozen=True, slots=True)
class TrialRequest:
    """The settings of one trial, and the name of its study."""

    study: str
    settings: Settings
    search: str = ""  # the id of the search that chose its parameters, if it has any to tune
    tuning: TuningOutcome | None = None
    expressions: Mapping[str, str] | None = None  # the interpolated values; None if from a stored config


def expand_sweep(run_config: RunConfig) -> Iterator[TrialRequest]:
    """Yield a request for each config of an untuned study."""
    binder = RequestBinder()
    for flat in expand_configs(run_config):
        yield binder.bind_request(flat)


def expand_configs(run_config: RunConfig) -> Iterator[dict[str, Any]]:
    """Yield the flat config of each combination, including those that differ only in an unused key."""
    study = {} if run_config.is_composed else run_config.study
    grids = [
        _Grid({**run_config.defaults, **study, **line, **run_config.overrides}) for line in run_config.lines
    ]
    count = sum(grid.count_trials() for grid in grids)
    if count > MAX_TRIALS:
        raise InputError(
            f"This sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}. Shorten or split it."
        )
    # An override may replace the plugin that one of the study's own parameters was written for.
    study_grids = [_Grid({**run_config.defaults, **run_config.study, **line}) for line in run_config.lines]
    _validate_parameter_keys(run_config.overrides, grids)
    if run_config.is_composed:
        study_grids_before_selection = [_Grid({**run_config.defaults, **run_config.study})]
        all_grids = grids + study_grids + study_grids_before_selection
        _validate_parameter_keys({key: None for line in run_config.lines for key in line}, all_grids)
    else:
        _validate_parameter_keys(run_config.study, grids + study_grids)
        for line, pair in zip(run_config.lines, zip(grids, study_grids, strict=True), strict=True):
            _validate_parameter_keys(line, list(pair))
    for grid in grids:
        if run_config.tuning is None:
            _reject_intervals(grid.axes)
        yield from grid.iterate_configs()


def _reject_intervals(axes: Axes) -> None:
    for key, axis in axes.items():
        if isinstance(axis.source, list) and isinstance(axis.source[0], Interval):
            raise InputError(
                f"{key}={axis.source[0]}: an interval has no fixed values. To tune it, add tune.budget=20. "
                "To sweep it, list the values or use range(start,stop,step)."
            )


class RequestBinder:
    """A converter from flat configs to requests, which validates each distinct plugin setting once."""

    def __init__(self) -> None:
        self._bound: dict[str, Any] = {}

    def bind_request(self, flat: Mapping[str, Any]) -> TrialRequest:
        nested = nest_config(flat)
        groups: dict[str, BoundPlugin | None] = {
            group: self._bind_cached(bind_plugin, group, {"name": None, **nested.get(group, {})})
            for group in GROUPS
        }
        scalars = {key: self._bind_cached(_bind_scalar, key, flat[key]) for key in SCALAR_PARAMETERS}
        metrics = self._bind_cached(bind_metrics, flat["metrics"])
        return TrialRequest(
            _parse_study_name(flat["name"]),
            Settings(groups, scalars, metrics),
            expressions=flat.get(EXPRESSIONS_KEY),
        )

    def _bind_cached(self, bind: Any, *arguments: Any) -> Any:
        key = repr(arguments)
        if key not in self._bound:
            self._bound[key] = bind(*arguments)
        return self._bound[key]


class _Grid:
    """One line: a Cartesian product in which a parameter applies to the plugins that have it."""

    def __init__(self, axes: Axes) -> None:
        self.axes = axes

    def get_parameter_defaults(self, group: str) -> dict[str, dict[str, Any]]:
        """Return the dotted keys and default values of each plugin that is selected in `group`."""
        defaults: dict[str, dict[str, Any]] = {}
        for name in self._list_plugin_names(group):
            _validate_single_value(group, name)
            if isinstance(name, dict):
                raise InputError(
                    f"{group} is swept by name, not by {name}. Sweep {group}.PARAMETER beside it."
                )
            if name in (None, NONE) and KINDS[group].optional:
                defaults[NONE] = {}
            else:
                declared = registry.find_plugin(group, str(name)).parameters
                defaults[name] = {f"{group}.{key}": parameter.default for key, parameter in declared.items()}
        return defaults

    def count_trials(self) -> int:
        sizes = {key: axis.count_values() for key, axis in self.axes.items()}
        for key, size in sizes.items():
            if size == 0:
                raise InputError(f"{key} has no values, so nothing would run. Widen its range or its glob.")
        if not isinstance(self.axes["metrics"].source, list):
            sizes["metrics"] = 1
        total = math.prod(sizes[key] for key in ("name", "metrics", *SCALAR_PARAMETERS))
        for group in GROUPS:
            total *= sum(
                math.prod(sizes.get(key, 1) for key in keys)
                for keys in self.get_parameter_defaults(group).values()
            )
        return total

    def iterate_configs(self) -> Iterator[dict[str, Any]]:
        factors = [self._list_group_configs(group) for group in GROUPS]
        factors += [
            [{key: value} for value in self.axes[key].list_values()] for key in ("name", *SCALAR_PARAMETERS)
        ]
        factors.append([{"metrics": self._list_metrics()}])
        interpolated = is_interpolated(factors)
        for parts in itertools.product(*factors):
            flat = {key: value for part in parts for key, value in part.items()}
            expressions = {EXPRESSIONS_KEY: find_expressions(flat) if interpolated else {}}
            yield (self._interpolate_config(flat) if interpolated else flat) | expressions

    def _list_plugin_names(self, key: str) -> list[Any]:
        """Return the plugin names that `key` takes. A very large range is rejected without being listed."""
        if self.axes[key].count_values() > MAX_TRIALS:
            raise InputError(f"{key} takes names, not a range. See `mlbench list`.")
        return self.axes[key].list_values()

    def _list_group_configs(self, group: str) -> list[dict[str, Any]]:
        options = []
        for name, declared in self.get_parameter_defaults(group).items():
            keys = [key for key in declared if key in self.axes]
            for values in itertools.product(*(self.axes[key].list_values() for key in keys)):
                options.append({group: name, **dict(zip(keys, values, strict=True))})
        return options

    def _list_metrics(self) -> list[Any]:
        # Metrics are no part of a trial's identity, so `metrics=a,b` can only mean both.
        values = self._list_plugin_names("metrics")
        if values == [None]:
            raise InputError("metrics=null names no metric. Give a list, or metrics=[] for none.")
        return [item for value in values for item in (value if isinstance(value, list) else [value])]

    def _interpolate_config(self, flat: dict[str, Any]) -> dict[str, Any]:
        declared = {
            key: value
            for group in GROUPS
            for key, value in self.get_parameter_defaults(group)[flat[group]].items()
        }
        scalar_defaults = {
            key: value for key, value in declared.items() if isinstance(value, int | float | str)
        }
        # An interval has no value yet, so a reference to its key must fail.
        fixed = {
            key: value for key, value in (scalar_defaults | flat).items() if not isinstance(value, Interval)
        }
        resolved = flat | interpolate(fixed)
        return {key: resolved[key] for key in flat}


def _validate_parameter_keys(axes: Mapping[str, Any], grids: list[_Grid]) -> None:
    """Raise `InputError` if a parameter in `axes` belongs to no plugin that `grids` select."""
    for key in axes:
        group, _, parameter = key.partition(".")
        if not parameter:
            continue
        selected = {name: keys for grid in grids for name, keys in grid.get_parameter_defaults(group).items()}
        valid_keys = {name for keys in selected.values() for name in keys}
        if key in valid_keys:
            continue
        owners = [plugin.name for plugin in registry.load_plugins(group) if parameter in plugin.parameters]
        if owners:
            hint = f"It belongs to {group}={','.join(owners)}."
        elif parameter in SCALAR_PARAMETERS:
            hint = f"Did you mean {parameter}?"
        elif parameter in SKLEARN_PARAMETER_HINTS:
            hint = f"Did you mean {SKLEARN_PARAMETER_HINTS[parameter]}?"
        else:
            hint = format_suggestion(key, valid_keys)
        raise InputError(f"{group}={','.join(selected)} has no parameter {key}. {hint}")


def _bind_scalar(key: str, value: Any) -> Any:
    _validate_single_value(key, value)
    return SCALAR_PARAMETERS[key].bind(value, key)


def _validate_single_value(key: str, value: Any) -> None:
    if isinstance(value, list) or (isinstance(value, str) and ("," in value or "range(" in value)):
        raise InputError(
            f"{key} takes one value, not {value!r}. To sweep it, write {key}=a,b or {key}=range(...) "
            "on the command line or in a line of the study's `sweep`."
        )


def _parse_study_name(value: Any) -> str:
    name = "" if value is None or isinstance(value, list | dict) else str(value)
    # An ASCII locale decodes the UTF-8 bytes of an argument or a file name as surrogates.
    name = name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
    if not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"name={value!r} is not allowed: give a printable string of 1 to {MAX_NAME_LENGTH} characters."
        )
    return name
