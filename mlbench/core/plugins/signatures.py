"""Inspection of a plugin's signature, annotations and globals."""

import inspect
import sys
import types
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

from mlbench.errors import InputError


def read_signature(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the declared parameters, with string annotations if one names an undefined type."""
    try:
        signature = inspect.signature(function)
    except NameError:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    return list(signature.parameters.values())


def evaluate_annotation(
    parameter: inspect.Parameter, function: Callable[..., Any], label: str
) -> inspect.Parameter:
    """Return `parameter` with a string annotation evaluated. `label` names the plugin in an error."""
    if not isinstance(parameter.annotation, str):
        return parameter
    namespace = dict(get_function_globals(function))
    for base in reversed(getattr(function, "__mro__", ())):
        namespace.update(getattr(sys.modules.get(base.__module__), "__dict__", {}))
    try:
        return parameter.replace(annotation=eval(parameter.annotation, namespace))
    except Exception as error:
        raise InputError(
            f"The type of `{parameter}` in {label} cannot be read ({error}). Import it at module level."
        ) from None


def get_function_globals(function: Callable[..., Any]) -> Mapping[str, Any]:
    """Return the globals of the function beneath any decorators and `functools.partial`."""
    return getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})


def resolve_lazy_import(value: Any) -> Any:
    """Resolve `value` if it is a `lazy import` placeholder, as read from a module's dict."""
    return value.resolve() if isinstance(value, types.LazyImportType) else value
