"""The validated settings of one trial."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import yaml

from mlbench.core.lift import LiftName
from mlbench.core.manifold import Sampling
from mlbench.core.parameters import Count, NonNegative, Parameter, Range
from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import BoundPlugin
from mlbench.core.plugins.kinds import KINDS, NONE
from mlbench.errors import InputError

_CONFIG_DIRECTORY = Path(str(resources.files("mlbench_conf"))).resolve()
BUILTIN_STUDY_DIRECTORY = _CONFIG_DIRECTORY / "study"

MAX_POINTS = 100_000_000
MAX_AMBIENT_DIM = 1_000_000

SCALAR_PARAMETERS = {
    parameter.name: parameter
    for parameter in (
        Parameter("n", Annotated[int, Range(at_least=2, at_most=MAX_POINTS)]),
        Parameter("seed", Annotated[int, Range(at_least=0, below=2**63)]),
        Parameter("sampling", Sampling),
        Parameter("noise", NonNegative),
        Parameter("ambient_dim", Annotated[int, Range(at_least=1, at_most=MAX_AMBIENT_DIM)] | None),
        Parameter("lift", LiftName),
        Parameter("lift_scale", Annotated[float, Range(at_least=1e-3, at_most=1e3)]),
        Parameter("tuning_fraction", Annotated[float, Range(above=0, below=1)] | None),
        Parameter("test_fraction", Annotated[float, Range(above=0, below=1)] | None),
        Parameter("dim", Count | None),
        Parameter("intrinsic_dim", Count | None),
    )
}

_YAML_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}

StageSpec = str | Mapping[str, Any] | None


@functools.cache
def load_defaults() -> Mapping[str, Any]:
    """Return the contents of conf/config.yaml."""
    return yaml.safe_load((_CONFIG_DIRECTORY / "config.yaml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Settings:
    """A plugin for each group (None for `none`), the keys of `SCALAR_PARAMETERS`, and the metrics."""

    groups: Mapping[str, BoundPlugin | None]
    scalars: Mapping[str, Any]
    metrics: Sequence[BoundPlugin] = ()

    def replace_metrics(self, metrics: Sequence[BoundPlugin]) -> Settings:
        return Settings(self.groups, self.scalars, metrics)


def split_spec(kind: str, spec: StageSpec) -> tuple[str, dict[str, Any]]:
    """Return the plugin name and parameters of `spec`: a name, or a dict with an optional `name`."""
    if isinstance(spec, str):
        return spec, {}
    if spec is not None and not isinstance(spec, Mapping):
        raise InputError(f"{kind} must be a name, or a dict of parameters with a `name`, not {spec!r}.")
    parameters = dict(spec or {})
    name = parameters.pop("name", None) or load_defaults().get(kind)
    if not isinstance(name, str):
        raise InputError(
            f"{kind} {spec!r} needs a `name`: one of {', '.join(registry.list_plugin_names(kind))}."
        )
    return name, parameters


def bind_plugin(kind: str, spec: StageSpec) -> BoundPlugin | None:
    """Return the bound plugin that `spec` specifies, or None for `none`."""
    name, parameters = split_spec(kind, spec)
    if name != NONE or not KINDS[kind].optional:
        return _bind_named_plugin(kind, name, parameters)
    if parameters:
        raise InputError(f"{kind}=none has no parameter {kind}.{min(parameters)}. Choose a {kind} plugin.")
    return None


def bind_metrics(specs: Any) -> list[BoundPlugin]:
    """Return the bound metrics for one spec or a list of them, or the default metrics for None."""
    if specs is None:
        specs = load_defaults()["metrics"]
    bound_plugins: dict[str, BoundPlugin] = {}
    for spec in specs if isinstance(specs, list | tuple) else [specs]:
        name, parameters = split_spec("metric", spec)
        bound_plugin = _bind_named_plugin("metric", name, parameters)
        if bound_plugins.setdefault(name, bound_plugin).parameters != bound_plugin.parameters:
            raise InputError(f"The metric {name} is given twice, and its scores would clash. Give it once.")
    return list(bound_plugins.values())


def _bind_named_plugin(kind: str, name: str, parameters: Mapping[str, Any]) -> BoundPlugin:
    """Bind `parameters`. YAML's yes, no, on and off are booleans only for a boolean parameter."""
    plugin, values = registry.find_plugin(kind, name), dict(parameters)
    for key, value in parameters.items():
        is_boolean = key in plugin.parameters and plugin.parameters[key].type in (bool, bool | None)
        if is_boolean and isinstance(value, str):
            values[key] = _YAML_BOOLEANS.get(value.lower(), value)
    return plugin.bind(values)


def bind_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the scalar keys in `values`, and fill in the defaults of the others."""
    return {
        key: scalar.bind(values.get(key, load_defaults()[key]), key)
        for key, scalar in SCALAR_PARAMETERS.items()
    }
