"""The study key `display_names`."""

from collections.abc import Iterable
from pathlib import PurePath

from mlbench.core.plugins.contract import Plugin, Score, find_declaration
from mlbench.errors import InputError, find_closest_match
from mlbench.pipeline.settings import Settings
from mlbench.study.config.overrides import Axes

MAX_DISPLAY_NAME_LENGTH = 100
_NAMED_GROUPS = ("manifold", "denoise", "embedding", "selection", "refinement")


def extract_display_names(axes_by_priority: Iterable[Axes]) -> dict[str, str] | None:
    """Remove `display_names` and its dotted keys from each of the axes, and merge them. None if absent."""
    names: dict[str, str] | None = None
    for axes in axes_by_priority:
        for key in [key for key in axes if key.partition(".")[0] == "display_names"]:
            axis = axes.pop(key)
            value = axis.list_values()[0] if axis.count_values() == 1 else []
            entries = {key.partition(".")[2]: value} if "." in key else {} if value is None else value
            if not isinstance(entries, dict):
                raise InputError('display_names must be a mapping, such as {mine: "NR-LE (ours)"}.')
            for name, text in entries.items():
                if not (isinstance(text, str) and text.strip() and len(text) <= MAX_DISPLAY_NAME_LENGTH):
                    raise InputError(
                        f"display_names.{name} must be text of 1 to {MAX_DISPLAY_NAME_LENGTH} characters. "
                        "Put it in quotes."
                    )
            names = (names or {}) | {str(name): text for name, text in entries.items()} if entries else {}
    return names


def describe_unused_names(keys: Iterable[str], all_settings: Iterable[Settings]) -> list[str]:
    """Return a notice for each of the `display_names` keys `keys` that names nothing in `all_settings`."""
    names, metrics = set[str](), set[Plugin]()
    for settings in all_settings:
        metrics.update(metric.plugin for metric in settings.metrics)
        for bound_plugin in filter(None, map(settings.groups.get, _NAMED_GROUPS)):
            names.add(bound_plugin.plugin.name)
            if path := bound_plugin.parameters.get("path"):
                names.update((str(path), PurePath(str(path)).name))
    scores: dict[str, Score] = {
        prefix + name: score
        for metric in metrics
        for name, score in metric.all_scores.items()
        for prefix in ("", f"{metric.name}.")
    }
    notices = []
    for key in keys:
        # A key that selects a data set by conditions starts with its manifold.
        parts = key.removeprefix("manifold=").split()[:1] if key.startswith("manifold=") else key.split(" + ")
        if not (key in names or names.issuperset(parts) or find_declaration(scores, key)):
            match = find_closest_match(key, [*names, *scores])
            notices.append(
                f"The display_names key {key!r} matches no method, data set or declared score of this run."
                + (f" Did you mean {match}?" if match else "")
            )
    return notices
