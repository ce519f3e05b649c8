"""The reference of a plugin, and the departures from it, as stored with each trial."""

import inspect
import re
from typing import TypedDict

from mlbench.core.plugins.contract import BoundPlugin

_REFERENCE_PARAGRAPH = re.compile(r"^References?:(.*?)(?=\n\n|\n[A-Z]\w+:|\Z)", re.MULTILINE | re.DOTALL)


class Citation(TypedDict):
    reference: str
    departures: list[str]


def build_citation(bound_plugin: BoundPlugin) -> Citation:
    """Return the docstring's `Reference:` paragraph and the departures that apply to the bound parameters."""
    plugin = bound_plugin.plugin
    match = _REFERENCE_PARAGRAPH.search(inspect.cleandoc(plugin.function.__doc__ or ""))
    departures = (
        plugin.departures(bound_plugin.parameters) if callable(plugin.departures) else plugin.departures
    )
    return Citation(
        reference=" ".join(match[1].split()) if match else "",
        departures=[departures] if isinstance(departures, str) else list(departures),
    )
