"""Merge the layers of a study, which are its file and those in its `defaults` list."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import GROUPS
from mlbench.errors import InputError
from mlbench.study.config.defaults_list import ConfigLayer, find_config_file
from mlbench.study.config.overrides import Axes, Axis, build_axes

MISSING = "???"  # Hydra's marker for a mandatory value


def merge_layers(layers: Sequence[ConfigLayer]) -> tuple[Axes, list[str]]:
    """Return the merged keys, and a notice for each group file whose parameters a later file discards.

    Keys are merged in their dotted form, so `neighbors.k` and `neighbors: {k: ...}` replace each other.
    The study's plugins must be loaded.
    """
    merged: dict[str, Any] = {}
    origins: dict[str, ConfigLayer] = {}
    notices = []
    for layer in layers:
        values = _flatten_layer(layer)
        group, name = _get_plugin_option(layer.config_path)
        if name and group not in values and not _is_named_by_related_layer(layer, layers):
            values[group] = name
        for group in GROUPS:
            # As in Hydra, a plain name replaces the whole group, with the previous plugin's parameters.
            replacement = layer.values.get(group)
            if group not in layer.values or isinstance(replacement, dict):
                continue
            if replacement in (MISSING, merged.get(group, replacement)):
                continue
            for key in [key for key in merged if key.startswith(f"{group}.")]:
                del merged[key]
                if origins[key].config_path.startswith(f"{group}/"):
                    notices.append(
                        f"{origins[key].path} is ignored, as {layer.path} sets {group}: {replacement}."
                    )
        for key, value in values.items():
            merged[key] = _merge_values(merged[key], value) if key in merged else value
            origins[key] = layer
    return {key: Axis(key, [value]) for key, value in merged.items()}, list(dict.fromkeys(notices))


def describe_unused_group_files(
    directories: Sequence[Path], layers: Sequence[ConfigLayer], used_axes: Iterable[Axes]
) -> list[str]:
    """Return a notice for each group file that is named after a chosen plugin and is not composed."""
    composed_paths = {layer.path for layer in layers}
    notices = {}
    for axes in used_axes:
        for group in GROUPS:
            if not any((directory / group).is_dir() for directory in directories) or axes[
                group
            ].count_values() > len(registry.list_plugin_names(group)):
                continue
            for name in axes[group].list_values():
                path = (
                    find_config_file(directories, f"{group}/{name}")
                    if name in registry.list_plugin_names(group)
                    else None
                )
                if path and path not in composed_paths:
                    notices[path] = (
                        f"{path} is ignored. To apply it, add `{group}: {name}` to the study's `defaults`."
                    )
    return list(notices.values())


def _flatten_layer(layer: ConfigLayer) -> dict[str, Any]:
    group, _, name = layer.config_path.partition("/")
    try:
        if layer.path is None and name not in registry.list_plugin_names(group):
            registry.find_plugin(group, name)
        return {key: axis.list_values()[0] for key, axis in build_axes(layer.values).items()}
    except InputError as error:
        source = layer.path or f"`defaults` names {layer.config_path}, and there is no such YAML file"
        raise InputError(f"{source}: {error}") from None


def _get_plugin_option(config_path: str) -> tuple[str, str | None]:
    """Return the group of a config, and the plugin that its file is named after, if any."""
    path = PurePosixPath(config_path)
    group = str(path.parent)
    return group, path.stem if group in GROUPS and path.stem in registry.list_plugin_names(group) else None


def _is_named_by_related_layer(layer: ConfigLayer, layers: Sequence[ConfigLayer]) -> bool:
    """Return whether the file that includes `layer`, or a file that `layer` includes, names the plugin."""
    group, _ = _get_plugin_option(layer.config_path)
    parent_group, parent_name = _get_plugin_option(layer.parent or "")
    if parent_name and parent_group == group:
        return True
    return any(
        other.parent == layer.config_path and other.path is not None and group in _flatten_layer(other)
        for other in layers
    )


def _merge_values(previous: Any, value: Any) -> Any:
    if isinstance(previous, dict) and isinstance(value, dict):
        return previous | {key: _merge_values(previous.get(key, item), item) for key, item in value.items()}
    return previous if value == MISSING else value
