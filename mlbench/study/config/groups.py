"""The user's config groups: directories of YAML files that overrides select and sweep."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hydra.core.override_parser.types import Glob, Override

from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import GROUPS
from mlbench.errors import InputError, format_suggestion
from mlbench.study.config.composition import merge_layers
from mlbench.study.config.defaults_list import YAML_SUFFIXES, ConfigLayer, find_config_file, load_layers
from mlbench.study.config.limits import MAX_COMPOSITION_COUNT
from mlbench.study.config.overrides import RUN_KEYS, TRIAL_KEYS, Axes, Axis, parse_overrides

type Selection = Mapping[str, str]  # an option for each group


class StudyComposer:
    """A study file, or none, with the directories that hold its config groups."""

    def __init__(self, study_path: Path | None, config_directory: Path | None) -> None:
        self.study_path = study_path
        self.directories = [study_path.parent] if study_path else []
        if config_directory is not None:
            if not config_directory.expanduser().is_dir():
                raise InputError(f"--config-dir {config_directory} is not a directory. Check the path.")
            self.directories.append(config_directory.expanduser())
        self._layers: dict[tuple[tuple[str, str], ...], list[ConfigLayer]] = {}

    def list_options(self, group: str) -> list[str]:
        """Return the names of the YAML files in the directories named `group`."""
        directories = (directory / group for directory in self.directories)
        paths = (path for directory in directories if directory.is_dir() for path in directory.iterdir())
        return sorted({path.stem for path in paths if path.suffix in YAML_SUFFIXES})

    def parse_arguments(self, arguments: Iterable[str]) -> tuple[dict[str, list[str]], Axes]:
        """Return the options of the user's own groups, such as `experiment`, and the other axes."""
        options, others = {}, []
        for argument in arguments:
            key, equals, text = argument.partition("=")
            group = key.strip().lstrip("+")
            is_name = all(part.replace("-", "_").isidentifier() for part in group.split("/"))
            if equals and is_name and group not in (*TRIAL_KEYS, *RUN_KEYS) and self.list_options(group):
                (axis,) = parse_overrides([f"name={text}"]).values()
                options[group] = self._list_selected(group, axis)
            elif group == "experiment":
                raise InputError(
                    f"{argument} needs the file experiment/{text}.yaml, beside the study file or in the "
                    "directory that --config-dir names."
                )
            else:
                others.append(argument)
        return options, parse_overrides(others)

    def find_plugin_options(self, axes: Axes) -> dict[str, list[str]]:
        """Return the options in `axes` of the plugin groups that have files. Plugins must be loaded."""
        return {
            group: self._list_selected(group, axes[group])
            for group in GROUPS
            if group in axes
            and self.list_options(group)
            and (values := axes[group].get_literal_values() or [""] * _is_glob(axes[group]))
            and all(isinstance(value, str) and "${" not in value for value in values)
        }

    def load_selected_layers(self, selection: Selection) -> list[ConfigLayer]:
        """Return the layers of the study with `selection` applied, by ascending priority."""
        key = tuple(selection.items())
        if key not in self._layers:
            if len(self._layers) > MAX_COMPOSITION_COUNT:
                raise _make_count_error()
            names = [ConfigLayer({"name": self.study_path.stem}, self.study_path)] if self.study_path else []
            self._layers[key] = names + load_layers(self.study_path, self.directories, selection)
        return self._layers[key]

    def compose_axes(self, selection: Selection) -> tuple[Axes, list[str]]:
        """Return the merged keys of the study with `selection` applied, and notices of ignored files."""
        layers = self.load_selected_layers(selection)
        axes, notices = merge_layers(layers)
        for group in selection.keys() & GROUPS:
            # The selected option names the plugin, even if a later layer names another.
            selected, _ = merge_layers(
                [layer for layer in layers if layer.config_path.startswith(f"{group}/")]
            )
            if group in selected:
                axes[group] = selected[group]
        return axes, notices

    def find_root(self, layer: ConfigLayer) -> Path:
        """Return the directory of the search path in which `layer` was found."""
        roots = (root for root in self.directories if find_config_file([root], layer.config_path))
        return self.directories[0] if layer.path == self.study_path else next(roots)

    def _list_selected(self, group: str, axis: Axis) -> list[str]:
        files = self.list_options(group)
        if isinstance(axis.source, Override) and isinstance(glob := axis.source.value(), Glob):
            names = [*(axis.list_values() if group in GROUPS else ()), *glob.filter(files)]
        elif axis.count_values() > MAX_COMPOSITION_COUNT:
            raise _make_count_error()
        else:
            names = list(map(str, axis.list_values()))
        if not names:
            raise InputError(f"{group} has no values, so nothing would run. Widen its glob.")
        plugins = registry.list_plugin_names(group) if group in GROUPS else []
        for name in names:
            if name not in plugins and not find_config_file(self.directories, f"{group}/{name}"):
                raise InputError(
                    f"{group} has no option {name}. {format_suggestion(name, [*files, *plugins])}"
                )
        return list(dict.fromkeys(names))


def list_selections(options: Mapping[str, Sequence[str]]) -> list[Selection]:
    """Return every combination of `options`: one empty selection if there are none."""
    if math.prod(map(len, options.values())) > MAX_COMPOSITION_COUNT:
        raise _make_count_error()
    return [dict(zip(options, names, strict=True)) for names in itertools.product(*options.values())]


def _is_glob(axis: Axis) -> bool:
    return isinstance(axis.source, Override) and isinstance(axis.source.value(), Glob)


def _make_count_error() -> InputError:
    return InputError(
        f"The config groups have more than {MAX_COMPOSITION_COUNT:,} combinations. Split the sweep."
    )
