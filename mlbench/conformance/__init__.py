"""The checks that every plugin must pass, built in or not. `mlbench check` runs them."""

from collections.abc import Iterator, Mapping
from typing import Any

from mlbench.conformance.manifolds import iterate_manifold_checks
from mlbench.conformance.metrics import iterate_metric_checks
from mlbench.conformance.stages import iterate_stage_checks
from mlbench.conformance.violations import Check, ConformanceWarning, Finding, run_check
from mlbench.core.plugins.contract import Plugin
from mlbench.runtime.parallel import limit_threads

__all__ = ["Finding", "check_plugin"]


def check_plugin(plugin: Plugin, parameters: Mapping[str, Any] | None = None) -> list[Finding]:
    """Run the conformance checks on `plugin`, with the keyword `parameters` bound to it.

    Return one finding per check, up to the first failure of a check that the later ones require.
    """
    findings = []
    for check in _iterate_checks(plugin, parameters or {}):
        with limit_threads(1):  # the samples are too small to gain from threads
            findings.append(run_check(check, plugin))
        if check.required and findings[-1].verdict == "wrong":
            break
    return findings


def _iterate_checks(plugin: Plugin, parameters: Mapping[str, Any]) -> Iterator[Check]:
    def check_declaration() -> None:
        plugin.bind(parameters)
        if not plugin.summary:
            raise ConformanceWarning("It has no docstring, so `mlbench list` cannot say what it does.")

    yield Check("parameters and help text", check_declaration, required=True)
    iterate_checks = {"manifold": iterate_manifold_checks, "metric": iterate_metric_checks}.get(
        plugin.kind, iterate_stage_checks
    )
    yield from iterate_checks(plugin.bind(parameters))
