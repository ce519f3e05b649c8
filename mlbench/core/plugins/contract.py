"""A registered plugin, its declared scores, and a plugin bound to parameter values."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from mlbench.core.parameters import REQUIRED, Parameter, build_parameter
from mlbench.core.plugins.binding import bind_parameters
from mlbench.core.plugins.key_hints import suggest_key
from mlbench.core.plugins.kinds import KINDS, METHOD_GROUPS, TEST_PREFIX, PluginKind
from mlbench.core.plugins.signatures import (
    evaluate_annotation,
    get_function_globals,
    read_signature,
    resolve_lazy_import,
)
from mlbench.core.plugins.stage_memory import MemoryFunction, StageSizes, list_requested_names
from mlbench.errors import InputError, format_suggestion


@dataclass(frozen=True)
class Score:
    """The declaration of a score, as in `scores={"stress": Score(0, 1, "lower")}`.

    Attributes:
        low: The minimum value.
        high: The maximum value, which may be infinite.
        better: "lower" or "higher", or None for a descriptive score that is not ranked.
    """

    low: float
    high: float
    better: Literal["lower", "higher"] | None

    def __post_init__(self) -> None:
        if self.better not in ("lower", "higher", None) or not self.low <= self.high:
            raise InputError(f'{self} is not allowed: give low <= high, then "lower", "higher" or None.')


def find_declaration(declarations: Mapping[str, Score], name: str) -> Score | None:
    """Return the declaration of the score `name`. A key such as `r2_*` declares all names with its prefix."""
    prefixed = (score for key, score in declarations.items() if key[-1:] == "*" and name.startswith(key[:-1]))
    return declarations.get(name) or next(prefixed, None)


@dataclass(frozen=True, eq=False)
class Plugin:
    """A registered function, or a manifold's class. The fields after `function` are decorator options."""

    kind: PluginKind
    name: str
    function: Callable[..., Any]
    spectral: bool = False  # an embedding that returns an Operator
    control: bool = False  # an embedding that may read the ground truth, and is never ranked
    scores: Mapping[str, Score] = field(default_factory=dict)
    memory: MemoryFunction | None = None  # its peak bytes beyond its inputs
    remedy: str = ""  # the advice if that memory is unavailable
    requires: tuple[str, ...] = ()  # slow or optional modules, imported before timing starts
    extra: str = ""  # the optional extra that installs them
    notice: str = ""  # shown once before it first runs, such as a long compilation
    # What an embedding requires of the neighbour graph. The first two apply to `neighbors.k=auto`.
    local_degree: int = 0  # of the polynomial that it fits in each neighbourhood's tangent coordinates
    default_k: int | Callable[[Mapping[str, Any]], int] | None = None  # or a function of its parameters
    allow_disconnected: bool = False
    # A function from its parameters to the inputs that they leave unused, which are then passed as None.
    unused_inputs: Callable[[Mapping[str, Any]], Sequence[str]] | None = None
    search_space: Mapping[str, str] = field(default_factory=dict)  # the interval to tune, by config key
    # How it differs from the method that its docstring cites: sentences, or a function of its parameters.
    departures: Sequence[str] | Callable[[Mapping[str, Any]], Sequence[str]] = ()

    @cached_property
    def all_scores(self) -> dict[str, Score]:
        """The declared scores and, for a metric that requests `test_rows`, their held-out versions."""
        names = [name for name, score in self.scores.items() if score.better and "test_rows" in self.inputs]
        return {**self.scores, **{TEST_PREFIX + name: self.scores[name] for name in names}}

    @cached_property
    def _signature_parameters(self) -> list[inspect.Parameter]:
        return read_signature(self.function)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        if self.kind == "manifold":
            return ()
        return tuple(
            parameter.name
            for parameter in self._signature_parameters
            if parameter.kind is not parameter.KEYWORD_ONLY
        )

    @cached_property
    def declared_parameters(self) -> dict[str, Parameter]:
        # An input's annotation is never evaluated: its type may be imported for a type checker only.
        return {
            parameter.name: build_parameter(evaluate_annotation(parameter, self.function, str(self)))
            for parameter in self._signature_parameters
            if parameter.name not in self.inputs
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        common = KINDS[self.kind].common if self.kind in KINDS else ()
        return self.declared_parameters | {parameter.name: parameter for parameter in common}

    @cached_property
    def memory_arguments(self) -> list[str]:
        """The sizes and parameters that `memory` requests after n."""
        return [] if self.memory is None else list_requested_names(self.memory, self.parameters, str(self))

    @property
    def summary(self) -> str:
        return inspect.cleandoc(self.function.__doc__ or "").partition("\n")[0]

    @property
    def needs_argument(self) -> bool:
        return any(parameter.default is REQUIRED for parameter in self.parameters.values())

    @property
    def installed(self) -> bool:
        return all(name in sys.modules or importlib.util.find_spec(name) for name in self.requires)

    def find_shared_stage(self, name: str) -> Plugin | None:
        """Return the `@mlbench.shared` function `name` of the plugin's module, if there is one."""
        return getattr(
            resolve_lazy_import(get_function_globals(self.function).get(name)), "shared_stage", None
        )

    def validate_signature(self) -> None:
        """Raise `InputError` for a variadic parameter, a reserved name or an invalid input."""
        for parameter in self._signature_parameters:
            if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise InputError(
                    f"{self} has `{parameter}`. Name each input before `*` and each parameter after."
                )
        if "name" in self.declared_parameters:
            raise InputError(f"{self} has a parameter `name`, which chooses the plugin. Rename it.")
        _ = self.memory_arguments  # raises for an unknown name
        if self.search_space != {}:
            self._validate_search_space()
        if self.kind != "shared":
            self._validate_inputs(KINDS[self.kind].inputs + (("data",) if self.control else ()))

    def _validate_search_space(self) -> None:
        if not isinstance(self.search_space, Mapping) or not all(
            isinstance(item, str) for pair in self.search_space.items() for item in pair
        ):
            raise InputError(
                f"The search_space of {self} must map config keys to strings, as in "
                '{"neighbors.k": "tag(log,int(interval(5,50)))"}.'
            )
        own_keys = [f"{self.kind}.{name}" for name in self.parameters]
        for key in self.search_space:
            group = key.partition(".")[0]
            if key not in own_keys and (group == self.kind or group not in METHOD_GROUPS):
                raise InputError(
                    f"The search_space of {self} has the key {key}, which is no parameter of a method. "
                    f"{format_suggestion(key, own_keys)}"
                )

    def _validate_inputs(self, allowed: tuple[str, ...]) -> None:
        for name in self.inputs:
            if name in allowed:
                continue
            if shared := self.find_shared_stage(name):
                shared._validate_inputs(allowed)
            elif name == "data":
                raise InputError(
                    f"{self} asks for `data`, the ground truth, which only metrics and controls may see. "
                    "Ask for `points`, or declare @mlbench.embedding(control=True)."
                )
            else:
                raise InputError(
                    f"{self} asks for an input `{name}` that it cannot have. "
                    f"{format_suggestion(name, allowed)} "
                    "Parameters go after a `*` in the signature."
                )

    def bind(self, values: Mapping[str, Any], key_prefix: str | None = None) -> BoundPlugin:
        """Validate `values` and return the plugin bound to them and to its defaults.

        `key_prefix` precedes a parameter's name in errors; by default it is that of the config key.
        """
        if not self.installed:
            command = f"`pip install {' '.join(self.requires)}`"
            if self.extra:
                command = f'`pip install ".[{self.extra}]"` in mlbench\'s source directory'
            raise InputError(f"{self} needs {', '.join(self.requires)}. Run {command}.")
        is_metric = self.kind == "metric"
        if key_prefix is None:
            key_prefix = f"{self.name if is_metric else self.kind}."
        suggest = format_suggestion if is_metric else suggest_key
        return BoundPlugin(self, bind_parameters(self.parameters, values, str(self), key_prefix, suggest))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True, eq=False)
class BoundPlugin:
    """A plugin with a value for each of its parameters."""

    plugin: Plugin
    parameters: Mapping[str, Any]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The plugin's inputs that these parameter values use."""
        unused = self.plugin.unused_inputs(self.parameters) if self.plugin.unused_inputs else ()
        return tuple(name for name in self.plugin.inputs if name not in unused)

    def estimate_memory(self, sizes: StageSizes) -> tuple[float, float]:
        """Return the minimum and expected bytes that the plugin declares, or zeros if it declares none."""
        if self.plugin.memory is None:
            return 0, 0
        values = {**sizes._asdict(), **self.parameters}
        result = self.plugin.memory(sizes.n, **{name: values[name] for name in self.plugin.memory_arguments})
        return result if isinstance(result, tuple) else (result, result)

    def __call__(self, **inputs: Any) -> Any:
        arguments = {
            name: parameter.resolve_paths(self.parameters[name])  # a copy: other trials share the original
            for name, parameter in self.plugin.declared_parameters.items()
        }
        return self.plugin.function(**(dict.fromkeys(self.plugin.inputs) | inputs), **arguments)
