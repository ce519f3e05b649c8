"""Test the plugins in a file against the contract, and report violations.

mlbench check mine.py
mlbench check mine.py embedding.power=0.5     with a parameter other than its default

The exit status is 1 if a check fails or the file cannot be loaded. Advice does not affect it.
"""

import argparse
import shutil
import textwrap
from pathlib import Path
from typing import Any

from mlbench.conformance import Finding, check_plugin
from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.loader import load_plugin_file
from mlbench.errors import InputError
from mlbench.formatting import format_count
lazy from mlbench.study.config.overrides import parse_single_trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("args", nargs="+", metavar="FILE", help="plugin files, then any KIND.PARAMETER=VALUE")


def main(arguments: argparse.Namespace) -> int:
    overrides = [arg for arg in arguments.args if "=" in arg and not Path(arg).is_file()]
    files = [arg for arg in arguments.args if arg not in overrides]
    if not files or (missing := next((file for file in files if not Path(file).is_file()), None)):
        raise InputError(f"There is no plugin file {missing if files else 'to check'}. Name a Python file.")
    plugins: list[Plugin] = []
    for file in files:
        try:
            file_plugins = load_plugin_file(file)
        except InputError as error:
            print(error)
            return 1
        # The file may have used built-in plugins, which then registered too.
        file_plugins = [
            plugin
            for plugin in file_plugins
            if not plugin.function.__module__.startswith(f"{registry.BUILT_IN_PACKAGE}.")
        ]
        if not file_plugins:
            print(f"{file} defines no plugin. Put @mlbench.embedding, or another kind, above your function.")
            return 1
        plugins += file_plugins
    failure_count = 0
    for plugin, parameters in zip(plugins, _bind_overrides(plugins, overrides), strict=True):
        print(plugin, *filter(None, [plugin.notice]), sep="\n", flush=True)
        findings = check_plugin(plugin, parameters)
        print("\n".join(map(_format_finding, findings)), end="\n\n")
        failure_count += any(finding.verdict == "wrong" for finding in findings)
    print(f"{len(plugins) - failure_count} of {format_count(len(plugins), 'plugin')} passed.")
    return 1 if failure_count else 0


def _bind_overrides(plugins: list[Plugin], overrides: list[str]) -> list[dict[str, Any]]:
    """Return each plugin's parameters. As in a sweep, an override applies to all plugins that have it."""
    specs = parse_single_trial(overrides)
    metrics = specs.pop("metrics", [])
    for spec in metrics if isinstance(metrics, list) else [metrics]:
        metric_spec = spec if isinstance(spec, dict) else {}
        specs.setdefault("metric", {}).update(
            {key: metric_spec[key] for key in metric_spec.keys() - {"name"}}
        )
    parameters: list[dict[str, Any]] = [{} for _ in plugins]
    for kind, spec in specs.items():
        for name, value in spec.items() if isinstance(spec, dict) else [("", spec)]:
            key = f"{kind}.{name}".rstrip(".")
            indices = [
                index
                for index, plugin in enumerate(plugins)
                if plugin.kind == kind and name in plugin.parameters
            ]
            if not indices:
                raise InputError(
                    f"{key} is not a parameter of these plugins. See `mlbench list --plugin FILE`."
                )
            for index in indices:
                parameters[index][name] = plugins[index].parameters[name].bind(value, key)
    return parameters


def _format_finding(finding: Finding) -> str:
    verdict = finding.verdict.upper() if finding.verdict == "wrong" else finding.verdict
    text = f"{finding.subject}: {finding.detail}" if finding.detail else finding.subject
    width = max(shutil.get_terminal_size((120, 24)).columns, 60)
    return textwrap.fill(text, width, initial_indent=f"  {verdict:<8}", subsequent_indent=" " * 10)
