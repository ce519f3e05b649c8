"""Validation of a user's values against a plugin's parameters."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mlbench.core.parameters import REQUIRED, Parameter
from mlbench.errors import InputError


def bind_parameters(
    parameters: Mapping[str, Parameter],
    values: Mapping[str, Any],
    label: str,
    key_prefix: str,
    suggest: Callable[[str, Iterable[str]], str],
) -> dict[str, Any]:
    """Return the canonical value of every parameter, with defaults for those absent from `values`.

    An error names the plugin as `label` and a parameter as `key_prefix` + its name. `suggest` gives the
    hint for an unknown key.
    """
    for name in values:
        if name not in parameters:
            hint = suggest(f"{key_prefix}{name}", [key_prefix + known_name for known_name in parameters])
            raise InputError(f"{label} has no parameter {key_prefix}{name}. {hint}")
    bound_values = {}
    for name, parameter in parameters.items():
        value = values.get(name, parameter.default)
        if value is REQUIRED:
            raise InputError(f"{label} needs {key_prefix}{name}: give {parameter.type_description}.")
        bound_values[name] = parameter.bind(value, key_prefix + name)
    return bound_values
