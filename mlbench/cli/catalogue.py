"""Descriptions of the registered plugins, for the terminal and as Markdown."""

import inspect
import json
import re
import textwrap
from typing import Any

from mlbench.core.parameters import REQUIRED, Parameter
from mlbench.core.plugins import registry
from mlbench.core.plugins.citations import build_citation
from mlbench.core.plugins.contract import BoundPlugin, Plugin, Score
from mlbench.core.plugins.kinds import KINDS
from mlbench.pipeline.settings import load_defaults

_INTRODUCTION = """\
# Catalogue

Every built-in plugin, with its formula, parameters, cost and reference. `mlbench list --markdown` writes this
page from the plugins' signatures and docstrings, and `mlbench list NAME` prints one entry.
"""


def format_default(value: Any) -> str:
    """Return `value` in override syntax."""
    if value is REQUIRED:
        return "(required)"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_default, value))}]"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def format_key(kind: str, parameter: Parameter) -> str:
    return parameter.name if kind == "metric" else f"{kind}.{parameter.name}"


def list_tags(plugin: Plugin) -> list[str]:
    """Return the tags that apply to `plugin`, such as "default"."""
    default = load_defaults()["metrics"] if plugin.kind == "metric" else [load_defaults()[plugin.kind]]
    tags = {
        "default": plugin.name in default,
        "control, never ranked": plugin.control,
        "takes a selection": plugin.spectral,
        "departs from its reference": bool(list_default_departures(plugin)),
        f"needs the extra {plugin.extra}": bool(plugin.extra),
    }
    return [tag for tag, applies in tags.items() if applies]


def format_score_range(score: Score) -> str:
    direction = f"{score.better} is better" if score.better else "descriptive, not ranked"
    return f"{score.low:g} to {score.high:g}, {direction}"


def format_documentation(plugin: Plugin) -> str:
    """Return the plugin's docstring, followed by its departures from the reference."""
    docstring = inspect.cleandoc(plugin.function.__doc__ or "")
    if plugin.search_space:
        intervals = ",\n".join(f"`{key}={interval}`" for key, interval in plugin.search_space.items())
        docstring += f"\n\nSearch space: {intervals}."
    items = [
        textwrap.fill(departure, 106, initial_indent="- ", subsequent_indent="  ")
        for departure in list_default_departures(plugin)
    ]
    condition = ", at the default parameters" if callable(plugin.departures) else ""
    heading = f"Departures from the reference{condition}:"
    return "\n\n".join([docstring, heading, "\n".join(items)]) if items else docstring


def list_default_departures(plugin: Plugin) -> list[str]:
    """Return the departures at the default parameters; none if they depend on a required parameter."""
    if callable(plugin.departures) and plugin.needs_argument:
        return []
    default_values = {name: parameter.default for name, parameter in plugin.parameters.items()}
    return build_citation(BoundPlugin(plugin, default_values))["departures"]


def render_catalogue(kinds: list[str]) -> str:
    parts = [_INTRODUCTION, "| Key | Plugins |\n|---|---|"]
    for kind in kinds:
        links = ", ".join(f"[{plugin.name}](#{kind}-{plugin.name})" for plugin in registry.load_plugins(kind))
        key = "metrics" if kind == "metric" else kind
        prefix = "none, " if KINDS[kind].optional else ""
        parts[-1] += f"\n| `{key}` | {prefix}{links} |"
    for kind in kinds:
        parts.append(f"## {KINDS[kind].subpackage.capitalize()}")
        if KINDS[kind].common:
            parts += [
                "Parameters common to all of them:",
                _render_parameter_table(kind, list(KINDS[kind].common)),
            ]
        parts += [part for plugin in registry.load_plugins(kind) for part in _render_plugin(plugin)]
    return "\n\n".join(part.rstrip("\n") for part in parts) + "\n"


def _render_plugin(plugin: Plugin) -> list[str]:
    parts = [f"### {plugin.kind} `{plugin.name}`"]
    if tags := list_tags(plugin):
        parts.append(f"*{'; '.join(tags).capitalize()}.*")
    parts += [
        _render_paragraph(block)
        for block in re.split(r"\n\n+|\n(?=Cost:|Reference)", format_documentation(plugin))
    ]
    if plugin.declared_parameters:
        parts.append(_render_parameter_table(plugin.kind, list(plugin.declared_parameters.values())))
    if plugin.scores:
        rows = [f"| `{name}` | {format_score_range(score)} |" for name, score in plugin.scores.items()]
        parts.append("\n".join(["| Score | Range |", "|---|---|", *rows]))
    return parts


def _render_paragraph(block: str) -> str:
    if block.startswith("  "):
        return f"```text\n{inspect.cleandoc(chr(10) + block)}\n```"
    # Outside code spans, escape formula characters that Markdown would interpret.
    spans = re.split(r"(`[^`]*`)", block)
    spans[::2] = [re.sub(r"[*<|\\]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", span) for span in spans[::2]]
    return "".join(spans)


def _render_parameter_table(kind: str, parameters: list[Parameter]) -> str:
    rows = [
        f"| `{format_key(kind, parameter)}` | {format_default(parameter.default)} | "
        f"{parameter.type_description} |"
        for parameter in parameters
    ]
    return "\n".join(["| Parameter | Default | Accepts |", "|---|---|---|", *rows])
