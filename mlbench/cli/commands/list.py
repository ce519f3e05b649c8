"""List the plugins with their parameters and defaults, the studies, and the other keys.

mlbench list                      everything
mlbench list embedding            one kind: manifold, denoise, neighbors, kernel, embedding,
                                  selection, refinement, metric, study or keys
mlbench list isomap               one plugin in full: formula, parameters, cost and reference
mlbench list --plugin mine.py     including your plugins
"""

import argparse
import shutil
import textwrap

from mlbench.cli.catalogue import (
    format_default,
    format_documentation,
    format_key,
    format_score_range,
    list_tags,
    render_catalogue,
)
from mlbench.cli.options import add_plugin_option
from mlbench.core.parameters import Parameter
from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.kinds import KINDS, NONE
from mlbench.core.plugins.loader import load_plugin_file
from mlbench.errors import InputError, find_closest_match, format_suggestion
from mlbench.pipeline.settings import SCALAR_PARAMETERS, load_defaults
from mlbench.study.config.run_config import list_builtin_studies

_SECTIONS = {
    **{alias: kind for kind in KINDS for alias in (kind, KINDS[kind].subpackage)},
    "study": "study",
    "studies": "study",
    "keys": "keys",
}
_KEY_DESCRIPTIONS = {
    "n": "the number of points",
    "seed": "the random seed of the sample and of stochastic methods",
    "sampling": "the distribution of points on the manifold",
    "noise": "the standard deviation of Gaussian noise",
    "ambient_dim": "lift the points to this many dimensions by a seeded isometry",
    "lift": "the isometry into ambient_dim dimensions; fourier is nonlinear",
    "lift_scale": "the bending length of lift=fourier, over the points' root-mean-square radius",
    "dim": "the embedding dimension; null is the manifold's default, and 2 for a file",
    "intrinsic_dim": "the dimension of tangent spaces; null is the manifold's, and estimated for a file",
    "metrics": "the metrics, each a name or {name:neighborhood,k:5}",
    "test_fraction": "the fraction of the rows that the fit omits, and the method then maps",
    "tune.budget": "the candidates for each method on each data set; any tune key enables tuning, with 20",
    "tune.seeds": "the tuning samples for each candidate; null is 3",
    "tune.score": "the score that picks the winner; null is the ranking score",
    "tuning_fraction": "the fraction of a file's rows that only tuning uses; null is 0.5 in a tuned study",
    "name": "the name of the study",
    "study": "a shipped study to run",
    "sweep": "in a study file: lines of overrides, each a grid",
    "baselines": "in a study file: lines of methods, each run with every line of sweep, unless you name one",
    "plugins": "your plugin files; in a study file, relative to that file",
    "display_names": "names of methods, data sets and scores in tables and figures, as in {ltsa:LTSA}",
    "jobs": "worker processes; null is one for each core",
    "timeout": "the time limit per stage, in seconds",
    "engine": "local or dask",
    "engine.address": "a running Dask scheduler to join; not in a study file",
    "tracking_uri": "an MLflow server instead of the local mirror; not in a study file",
}
_NAME_WIDTH = 22


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("topic", nargs="?", metavar="KIND", help="a kind, or the name of a plugin")
    parser.add_argument("--markdown", action="store_true", help="write the catalogue of plugins as Markdown")
    add_plugin_option(parser)


def main(arguments: argparse.Namespace) -> int:
    for file in arguments.plugins:
        load_plugin_file(file)
    topic = arguments.topic
    sections = [_SECTIONS[topic]] if topic in _SECTIONS else [*KINDS, "study", "keys"]
    if arguments.markdown:
        if topic and _SECTIONS.get(topic) not in KINDS:
            raise InputError(f"--markdown describes a kind of plugin. {format_suggestion(topic, KINDS)}")
        print(render_catalogue([kind for kind in sections if kind in KINDS]), end="")
    elif topic and topic not in _SECTIONS:
        print("\n\n".join("\n".join(_describe_plugin(plugin)) for plugin in _find_plugins(topic)))
    else:
        print("\n\n".join("\n".join(_describe_section(section)) for section in sections))
        print("\n`mlbench list NAME` describes one plugin in full.")
    return 0


def _find_plugins(name: str) -> list[Plugin]:
    names = {kind: set(registry.list_plugin_names(kind)) - {NONE} for kind in KINDS}
    plugins = [registry.find_plugin(kind, name) for kind in KINDS if name in names[kind]]
    if not plugins:
        match = find_closest_match(name, set(_SECTIONS).union(*names.values()))
        hint = f"Did you mean {match}?" if match else format_suggestion(name, set(_SECTIONS.values()))
        raise InputError(f"There is no kind or plugin named {name}. {hint}")
    return plugins


def _describe_section(section: str) -> list[str]:
    if section == "study":
        return ["study", *(_format_row(name, summary) for name, summary in list_builtin_studies().items())]
    if section == "keys":
        return ["other keys", *map(_describe_key, _KEY_DESCRIPTIONS)]
    lines = ["metrics" if section == "metric" else section]
    if KINDS[section].optional:
        lines.append(
            _format_row(
                NONE, "Skip this stage. [default]" if load_defaults()[section] == NONE else "Skip this stage."
            )
        )
    for plugin in registry.load_plugins(section):
        lines.append(_format_row(plugin.name, f"{plugin.summary} {_format_tags(plugin)}"))
        lines += [
            _format_row("", detail)
            for detail in _list_details(plugin, list(plugin.declared_parameters.values()))
        ]
    return lines + [
        _format_row("(common to all)", _format_parameter(section, parameter))
        for parameter in KINDS[section].common
    ]


def _describe_key(key: str) -> str:
    group, _, part = key.partition(".")
    default = load_defaults().get(group)
    default = default[part or "name"] if isinstance(default, dict) else default
    accepted = f" ({SCALAR_PARAMETERS[key].type_description})" if key in SCALAR_PARAMETERS else ""
    return _format_row(key, f"= {format_default(default)}: {_KEY_DESCRIPTIONS[key]}{accepted}")


def _describe_plugin(plugin: Plugin) -> list[str]:
    details = _list_details(plugin, list(plugin.parameters.values()))
    inputs = [f"inputs: {', '.join(plugin.inputs)}"] if plugin.inputs else []
    return [
        f"{plugin} {_format_tags(plugin)}".rstrip(),
        "",
        format_documentation(plugin),
        "",
        *inputs,
        *details,
    ]


def _format_tags(plugin: Plugin) -> str:
    tags = list_tags(plugin) if plugin.installed else [*list_tags(plugin), "not installed"]
    return " ".join(f"[{tag}]" for tag in tags)


def _list_details(plugin: Plugin, parameters: list[Parameter]) -> list[str]:
    scores = [f"score {name}: {format_score_range(score)}" for name, score in plugin.scores.items()]
    return [_format_parameter(plugin.kind, parameter) for parameter in parameters] + scores


def _format_parameter(kind: str, parameter: Parameter) -> str:
    return (
        f"{format_key(kind, parameter)}={format_default(parameter.default)}  ({parameter.type_description})"
    )


def _format_row(name: str, text: str) -> str:
    prefix = f"  {name:<{_NAME_WIDTH}}" + ("" if name else "  ") + " "
    width = max(shutil.get_terminal_size((120, 24)).columns, len(prefix) + 40)
    lines = textwrap.wrap(
        text, width, initial_indent=prefix, subsequent_indent=" " * (len(prefix) + (0 if name else 2))
    )
    return "\n".join(lines) or prefix.rstrip()
