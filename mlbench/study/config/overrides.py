"""Parse Hydra's override grammar into axes: the values that each key takes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from hydra.core.override_parser.types import Glob, IntervalSweep, Override
from hydra.errors import HydraException

from mlbench.core.plugins import registry
from mlbench.core.plugins.key_hints import SKLEARN_PARAMETER_HINTS
from mlbench.core.plugins.kinds import GROUPS, NONE
from mlbench.errors import InputError, find_closest_match, format_suggestion
from mlbench.pipeline.settings import SCALAR_PARAMETERS
from mlbench.study.config.limits import validate_bracket_depth
from mlbench.study.config.nesting import NESTED_KEYS, iterate_flat_items, nest_config
from mlbench.study.config.search_space import Interval, build_interval
from mlbench.study.config.sweep_functions import ExactRange, convert_sweep_value, create_override_parser

TRIAL_KEYS = ("name", "metrics", *GROUPS, *SCALAR_PARAMETERS)
TUNING_KEYS = ("tune.budget", "tune.seeds", "tune.score")
RUN_KEYS = (
    "study",
    "jobs",
    "timeout",
    "engine",
    "engine.address",
    "tracking_uri",
    "plugins",
    "sweep",
    "baselines",
    "display_names",
    *TUNING_KEYS,
)

# Unquoted, without interpolation, and ending in a file extension, which no function call or list does.
_PATH_WITH_BRACKETS = re.compile(r"""(?!['"])(?!.*(\$\{|\\[,(\[ ])).*[()\[\]{}'].*\.\w+""")
_STARTS_OVERRIDE = re.compile(r"""['"]?(?:[+~]{0,2}[\w./@-]+=|~\w)""")


@dataclass(frozen=True)
class Axis:
    """The values of one key. They can be counted without being listed, as a range may be very large."""

    key: str
    source: Sequence[Any] | Override

    def count_values(self) -> int:
        if not isinstance(self.source, Override):
            return len(self.source)
        sweep = self.source.value()
        return sweep.count_values() if isinstance(sweep, ExactRange) else len(self.list_values())

    def list_values(self) -> list[Any]:
        if not isinstance(self.source, Override):
            return list(self.source)
        sweep = self.source.value()
        if isinstance(sweep, ExactRange):
            return sweep.list_values()
        if isinstance(sweep, Glob):
            return sweep.filter(_list_glob_candidates(self.key))
        return [convert_sweep_value(value) for value in self.source.sweep_iterator()]

    def get_literal_values(self) -> list[Any]:
        """Return the values that are written out, which a range or a glob has none of."""
        is_generated = isinstance(self.source, Override) and isinstance(
            self.source.value(), ExactRange | Glob
        )
        return [] if is_generated else self.list_values()


Axes = dict[str, Axis]


def split_line(line: str) -> list[str]:
    """Split `line` into overrides. Spaces inside brackets, quotes or a value are not separators."""
    overrides, depth, quote, start = [], 0, "", 0
    for index, character in enumerate(line):
        if quote:
            quote = "" if character == quote and line[index - 1] != "\\" else quote
        elif character in "'\"":
            quote = character
        elif character in "([{)]}":
            depth += 1 if character in "([{" else -1
        elif character.isspace() and depth == 0 and _STARTS_OVERRIDE.match(line, index + 1):
            overrides.append(line[start:index].strip())
            start = index
    overrides.append(line[start:].strip())
    return [
        argument[1:-1] if argument[0] in "'\"" and argument[-1] == argument[0] else argument
        for argument in overrides
        if argument
    ]


def parse_overrides(overrides: Iterable[str]) -> Axes:
    """Parse `overrides` into axes. As in Hydra, a repeated key takes its last value."""
    axes: Axes = {}
    for argument in overrides:
        axes.update(_parse_override(argument))
    return axes


def build_axes(config: Mapping[str, Any]) -> Axes:
    """Convert the nested `config` into axes of one value each."""
    axes: Axes = {}
    for written_key, value in iterate_flat_items(config):
        key = _normalize_key(written_key)
        if key in axes:
            raise InputError(f"{key} is a duplicate key, in its nested and dotted forms. Give it once.")
        axes[key] = Axis(key, [value])
    return axes


def parse_single_trial(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse overrides that contain no sweep into a nested config."""
    flat = {}
    for key, axis in parse_overrides(overrides).items():
        if axis.count_values() != 1 or isinstance(axis.list_values()[0], Interval):
            raise InputError(f"{key} takes one value here. To sweep it, use `mlbench run`.")
        flat[key] = axis.list_values()[0]
    return nest_config(flat)


def _parse_override(argument: str) -> Axes:
    written_key, equals, text = argument.partition("=")
    if argument.startswith("~"):
        raise InputError(
            f"{argument}: keys cannot be deleted. Set the key to its default; see `mlbench list`."
        )
    if not equals and argument.endswith(".py"):
        raise InputError(
            f"{argument} is not an override or a study. To load its plugins, write --plugin {argument}."
        )
    if text.endswith(","):
        raise InputError(f"{argument} ends in a comma. Put no space after a comma.")
    if not equals:
        raise InputError(
            f"{argument!r} is neither an override, such as embedding=isomap, nor a .yaml study file."
        )
    key = _normalize_key(written_key.strip().lstrip("+"))
    is_plain = not re.search(r"""[,\[\]{}()'"]""", text)
    validate_bracket_depth(text, key)
    if key == "name" and not re.search(r"""[\[\]{}()'"]|\\,""", text):
        names = [name.strip() for name in text.split(",")] if "," in text else [text]
        return {key: Axis(key, names)}  # so that name=1.10 stays as typed
    if key.endswith(".path") and _PATH_WITH_BRACKETS.fullmatch(text):
        return {
            key: Axis(key, [name.strip() for name in text.split(",")])
        }  # file names such as data (1).npy, which call no function
    try:
        (override,) = create_override_parser().parse_overrides([f"{key}={text}"])
    except RecursionError:
        raise InputError(f"{key} nests brackets too deeply. Flatten the value.") from None
    except HydraException as error:
        if isinstance(error.__cause__, InputError):
            raise InputError(
                f"{argument}: {error.__cause__} Put strings in quotes: {key}=\"'...'\"."
            ) from None
        if is_plain:
            return {key: Axis(key, [text])}  # characters outside the grammar, such as données.csv
        reason = str(error).splitlines()
        detail = reason[1] if reason[0].startswith("Error parsing") else reason[0]
        raise InputError(
            f"{argument} cannot be read: {detail}. Close its brackets, and quote strings: {key}=\"'...'\"."
        ) from None
    if not override.is_sweep_override():
        return build_axes({"tune" if written_key.lstrip("+") == "tune" else key: override.value()})
    if override.is_interval_sweep():
        return {key: Axis(key, [build_interval(key, cast(IntervalSweep, override.value()))])}
    return {key: Axis(key, override)}


def _normalize_key(key: str) -> str:
    """Validate `key` and return its canonical form. Plugin parameters are validated when they are bound."""
    group, _, parameter = key.partition(".")
    if key == "tune":  # so that tune=null turns tuning off
        return "tune.budget"
    if parameter == "name" and group in NESTED_KEYS and group != "tune":
        return group
    if key in TRIAL_KEYS or key in RUN_KEYS or (group in (*GROUPS, "display_names") and parameter):
        return key
    if group in ("metric", "metrics"):
        raise InputError(f"There is no key {key}. Set a metric as in 'metrics=[{{name:neighborhood,k:5}}]'.")
    if key == "results":
        raise InputError("There is no key results. Set the results directory with --results DIR.")
    valid_keys = [*TRIAL_KEYS, *RUN_KEYS]
    parameters = {
        f"{kind}.{name}"
        for kind in GROUPS
        for plugin in registry.load_plugins(kind)
        for name in plugin.parameters
    }
    same_name = sorted(name for name in parameters if name.partition(".")[2] == key)
    if parameter in SCALAR_PARAMETERS:
        same_name = [parameter]
    elif key in SKLEARN_PARAMETER_HINTS and not same_name:
        same_name = [SKLEARN_PARAMETER_HINTS[key]]
    match = " or ".join(same_name) or find_closest_match(key, [*valid_keys, *parameters])
    hint = f"Did you mean {match}?" if match else format_suggestion(key, valid_keys)
    raise InputError(f"There is no key {key}. {hint}")


def _list_glob_candidates(key: str) -> list[str]:
    """Return the names that `glob` can match: installed plugins that have no required parameter."""
    if key not in (*GROUPS, "metrics"):
        raise InputError(
            f"{key}=glob(...) has nothing to match: glob chooses among plugins. List the values."
        )
    kind = key if key in GROUPS else "metric"
    usable = {
        plugin.name
        for plugin in registry.load_plugins(kind)
        if plugin.installed and not plugin.needs_argument
    }
    return [name for name in registry.list_plugin_names(kind) if name == NONE or name in usable]
