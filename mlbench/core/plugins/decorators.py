"""The decorators that register plugins."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, dataclass_transform, overload

from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin, Score
from mlbench.core.plugins.kinds import KINDS, PluginKind
from mlbench.core.plugins.stage_memory import MemoryFunction, StageSizes
from mlbench.errors import InputError, format_suggestion

_OPTION_NAMES = [field.name for field in dataclasses.fields(Plugin) if field.name not in ("kind", "function")]


_DOCSTRING_TEMPLATE = """Register a function as a plugin of the kind `{kind}`. Use bare or with options.

The function requests inputs by naming them before `*`; its parameters follow the `*`.
Inputs: {inputs}.
It returns {output}.

Args:
    name: The plugin's name; by default the function's.
    spectral: Whether an embedding returns an `Operator`.
    control: Whether an embedding may request `data`, the ground truth. A control is never ranked.
    scores: A metric's `Score` declarations, by name.
    memory: A function from n to the peak bytes beyond the inputs, or to their minimum and expected value.
        It may also request, by name, the plugin's parameters and these sizes:
        {sizes}.
    remedy: The advice to show if that memory is unavailable.
    requires: Slow or optional modules, which are imported before timing starts.
    extra: The mlbench extra that installs them.
    notice: A message shown once before the first run.
    local_degree: The degree of the polynomial that an embedding fits in each neighbourhood's tangent
        coordinates. `neighbors.k=auto` is then large enough for that fit.
    default_k: The k that `neighbors.k=auto` means for an embedding, or a function from parameters to it.
    allow_disconnected: Whether an embedding accepts a disconnected graph.
    unused_inputs: A function from parameters to the inputs that are not computed, and passed as None.
    search_space: The interval to tune for each config key, such as "interval(0,2)" for "embedding.power".
    departures: Sentences on how it differs from the cited method, or a function from parameters to them.

Returns:
    The function, unchanged.
"""


class _Decorator:
    def __init__(self, kind: PluginKind, output: str) -> None:
        self.kind: PluginKind = kind
        inputs, sizes = ", ".join(KINDS[kind].inputs), ", ".join(StageSizes._fields[1:])
        self.__doc__ = _DOCSTRING_TEMPLATE.format(kind=kind, inputs=inputs, output=output, sizes=sizes)

    @overload
    def __call__[Function: Callable[..., Any]](self, function: Function, /, **options: Any) -> Function: ...
    @overload
    def __call__[Function: Callable[..., Any]](self, /, **options: Any) -> Callable[[Function], Function]: ...
    def __call__(self, function: Any = None, /, **options: Any) -> Any:
        if function is None:
            return lambda function: self(function, **options)
        if unknown_options := options.keys() - _OPTION_NAMES:
            option = min(unknown_options)
            raise InputError(
                f"@mlbench.{self.kind} has no option {option}. {format_suggestion(option, _OPTION_NAMES)}"
            )
        name = options.pop("name", getattr(function, "__name__", "<unnamed>"))
        if not callable(function) or name in ("<unnamed>", "<lambda>"):
            raise InputError(
                f"@mlbench.{self.kind} needs a function with a name, not {function!r}. "
                f'To name one, write mlbench.{self.kind}(function, name="mine").'
            )
        if isinstance(options.get("requires"), str):
            options["requires"] = (options["requires"],)
        if not all(isinstance(score, Score) for score in options.get("scores", {}).values()):
            raise InputError(f'The scores of {name} must each be like mlbench.Score(0, 1, "higher").')
        for option, minimum in (("local_degree", 0), ("default_k", 1)):
            value = options.get(option, minimum)
            is_dynamic = option == "default_k" and (value is None or callable(value))
            if not (is_dynamic or (isinstance(value, int) and value >= minimum)):
                raise InputError(
                    f"{option} of {name} must be an integer of at least {minimum}, got {value!r}."
                )
        registry.register_plugin(Plugin(self.kind, name, function, **options))
        return function


denoise = _Decorator("denoise", "the denoised points (n x D), or a `Denoised`")
neighbors = _Decorator("neighbors", "(indices, distances), each n x k, or a `Graph`")
kernel = _Decorator("kernel", "one non-negative weight for each edge of `graph.distances`")
embedding = _Decorator("embedding", "coordinates (n x dim), an `Embedding`, or an `Operator` if spectral")
selection = _Decorator("selection", "`dim` distinct 1-based indices of eigenvectors")
refinement = _Decorator("refinement", "new coordinates (n x dim)")
metric = _Decorator("metric", "a dict of finite floats by score name")


@dataclass_transform(kw_only_default=True)
def manifold[Class: type](cls: Class) -> Class:
    """Register a class as a manifold plugin, under its name in snake case.

    Args:
        cls: A subclass of `Manifold` or `Surface`, or a class whose `load` method returns a `Dataset`.
            Its annotated fields are the plugin's parameters.

    Returns:
        The class, as a keyword-only dataclass unless it defines `__init__`.
    """
    docstring = cls.__doc__
    if "__init__" not in vars(cls):
        dataclasses.dataclass(kw_only=True, eq=False)(cls)
    cls.__doc__ = docstring
    registry.register_plugin(Plugin("manifold", registry.to_snake_case(cls.__name__), cls))
    return cls


@overload
def shared[Function: Callable[..., Any]](function: Function) -> Function: ...
@overload
def shared[Function: Callable[..., Any]](*, memory: MemoryFunction) -> Callable[[Function], Function]: ...
def shared(function: Any = None, *, memory: MemoryFunction | None = None) -> Any:
    """Make a function a separate stage, computed once for all trials that give it equal inputs.

    A plugin in the same module, or one that imports the function, receives the result by naming the
    function as an input.

    Args:
        function: Takes inputs but no parameters. Returns None, or a dict of arrays, numbers and strings.
        memory: A function from n to its peak bytes, as for a plugin.

    Returns:
        The function.
    """
    if function is None:
        return functools.partial(shared, memory=memory)
    stage = Plugin("shared", function.__name__, function, memory=memory)
    if stage.declared_parameters:
        raise InputError(f"The shared function {stage.name} has parameters. It may have only inputs.")
    _ = stage.memory_arguments  # raises for an unknown name
    function.shared_stage = stage
    return function
