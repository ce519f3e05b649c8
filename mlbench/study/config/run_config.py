"""Read the arguments and the study file into a `RunConfig`: sweep axes and run options."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from mlbench.core.parameters import Count, Parameter, Range
from mlbench.core.plugins.loader import load_plugin_file
from mlbench.errors import InputError, format_suggestion
from mlbench.pipeline.settings import BUILTIN_STUDY_DIRECTORY, load_defaults
from mlbench.study.config.composition import MISSING, describe_unused_group_files
from mlbench.study.config.defaults_list import YAML_SUFFIXES
from mlbench.study.config.display_names import extract_display_names
from mlbench.study.config.groups import Selection, StudyComposer, list_selections
from mlbench.study.config.interpolation import find_external_interpolations, interpolate
from mlbench.study.config.overrides import RUN_KEYS, Axes, Axis, build_axes, parse_overrides, split_line
lazy from mlbench.store.mlflow.server import parse_server_address

DEFAULT_STUDY = "default"
STUDY_SUFFIXES = YAML_SUFFIXES
# Not MLFLOW_TRACKING_URI, which is often set for other programs and would upload results unasked.
TRACKING_URI_VARIABLE = "MLBENCH_TRACKING_URI"
_DESTINATION_KEYS = ("tracking_uri", "engine.address")
_LIST_KEYS = ("sweep", "baselines", "plugins")
_METHOD_KEYS = ("denoise", "embedding", "selection", "refinement")

_OPTIONS = (
    Parameter("jobs", Count | None),
    Parameter("timeout", Annotated[float, Range(above=0, at_most=1e9)] | None),
    Parameter("engine", Literal["local", "dask"]),
    Parameter("engine.address", str | None),
    Parameter("tracking_uri", str | None),
)
_TUNING_OPTIONS = (
    Parameter("budget", Annotated[int, Range(at_least=1, at_most=1000)] | None),
    Parameter("seeds", Annotated[int, Range(at_least=1, at_most=1000)] | None),
    Parameter("score", str | None),
)


@dataclass(frozen=True)
class RunOptions:
    """The execution options of a run. None of them affects a result."""

    jobs: int | None = None
    timeout: float | None = None
    engine: str = "local"
    address: str | None = None
    tracking_uri: str | None = None


@dataclass(frozen=True)
class TuningOptions:
    """The keys of `tune`."""

    budget: int = 20
    seeds: int = 3
    score: str | None = None


@dataclass(frozen=True)
class RunConfig:
    """The axes of a run, by ascending priority: `load_defaults`, `study`, one of `lines`, `overrides`."""

    defaults: Axes
    study: Axes
    lines: Sequence[Axes]
    overrides: Axes
    options: RunOptions
    plugin_files: Sequence[Path]
    notices: Sequence[str] = ()
    tuning: TuningOptions | None = None
    display_names: Mapping[str, str] | None = None
    # Whether config groups are selected. Each of `lines` then includes its own composition of `study`.
    is_composed: bool = False
    # The study file's `display_names` keys, if overrides replace the baselines that they name.
    optional_names: Collection[str] = ()


@dataclass(frozen=True)
class _ComposedLine:
    selection: Selection
    study: Axes  # composed with `selection`
    line: Axes  # without the selected groups
    notices: Sequence[str]


def list_builtin_studies() -> dict[str, str]:
    """Return the built-in studies' names, each with the comment on its file's first line."""
    files = sorted(BUILTIN_STUDY_DIRECTORY.glob("*.yaml"))
    return {file.stem: file.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for file in files}


def read_run_config(
    arguments: Iterable[str | os.PathLike[str]],
    plugin_files: Iterable[Path] = (),
    config_directory: Path | None = None,
) -> RunConfig:
    """Read the arguments and the study, and load the plugin files that either names."""
    composer, group_options, overrides = _read_arguments(arguments, config_directory)
    selections = list_selections(group_options)
    paths = list(plugin_files)
    for selection in selections:
        layers = [layer for layer in composer.load_selected_layers(selection) if "plugins" in layer.values]
        for layer in layers[-1:]:
            names = _get_strings(Axis("plugins", [layer.values["plugins"]]))
            root = composer.find_root(layer)
            paths += [root / Path(name).expanduser() for name in names]
    paths += [Path(name) for name in _get_strings(overrides.pop("plugins", None))]
    paths = list(dict.fromkeys(path.expanduser().resolve() for path in paths))
    load_plugin_files(paths)

    base = _load_base_axes()
    study, _ = composer.compose_axes(selections[0])
    variants = [
        variant for selection in selections for variant in _compose_lines(composer, selection, overrides)
    ]
    is_composed = any(variant.selection for variant in variants)
    all_studies = [study, *(variant.study for variant in variants)]
    optional_names = extract_display_names([dict(study)]) if _replaces_baselines(study, overrides) else None
    display_names = extract_display_names([*all_studies, overrides])
    for axes in all_studies:
        _remove_destinations(axes, overrides)
        _validate_run_keys(base | axes | overrides, base | study | overrides)
    options = _build_options(base | study | overrides)

    def select_trial_axes(axes: Axes) -> Axes:
        return {key: axis for key, axis in axes.items() if key not in RUN_KEYS}

    selected_groups = composer.find_plugin_options(overrides)
    trial_overrides = {
        key: axis for key, axis in select_trial_axes(overrides).items() if key not in selected_groups
    }
    # Only the keys that take effect count: a line replaces the file's top, and an override replaces both.
    lines = [select_trial_axes(variant.study | variant.line) for variant in variants]
    file_axes = [axis for line in lines for key, axis in line.items() if key not in trial_overrides]
    notices = [notice for variant in variants for notice in variant.notices]
    notices += _validate_file_values(file_axes, options)
    for variant, line in zip(variants, lines, strict=True):
        used_axes = base | line | trial_overrides
        layers = composer.load_selected_layers(variant.selection)
        notices += describe_unused_group_files(composer.directories, layers, [used_axes])
    return RunConfig(
        select_trial_axes(base),
        select_trial_axes(study),
        lines if is_composed else [variant.line for variant in variants],
        trial_overrides,
        options,
        paths,
        list(dict.fromkeys(notices)),
        _build_tuning_options(study | overrides),
        display_names,
        is_composed,
        optional_names or (),
    )


def _read_arguments(
    arguments: Iterable[str | os.PathLike[str]], config_directory: Path | None
) -> tuple[StudyComposer, dict[str, list[str]], Axes]:
    """Return the study's composer, the options of the user's own groups, and the other overrides."""
    tokens = [os.fspath(argument) for argument in arguments]
    files = [token for token in tokens if _is_study_file(token)]
    parts = [part for token in tokens if token not in files for part in split_line(token)]
    study_parts = [part for part in parts if part.lstrip("+").partition("=")[0].strip() == "study"]
    files += [str(_get_single_value(axis)) for axis in parse_overrides(study_parts).values()]
    if len(files) > 1:
        raise InputError(f"Two studies are named: {files[0]} and {files[1]}. Run one at a time.")
    composer = StudyComposer(_find_study_file(files[0]) if files else None, config_directory)
    group_options, overrides = composer.parse_arguments(part for part in parts if part not in study_parts)
    if not (files or group_options or overrides.keys() & {"manifold", "embedding"}):
        composer = StudyComposer(_find_study_file(DEFAULT_STUDY), config_directory)
    return composer, group_options, overrides


def _compose_lines(composer: StudyComposer, selection: Selection, overrides: Axes) -> Iterator[_ComposedLine]:
    """Yield each line of the study's `sweep`, once for each combination of its config groups."""
    study, _ = composer.compose_axes(selection)
    for text in _list_lines(study, overrides):
        group_options, line = composer.parse_arguments(split_line(text))
        for key in [*line, *study.keys() & {"study"}]:
            if key == "study":
                raise InputError("A study cannot name another with `study`. Use Hydra's `defaults` list.")
            if key in _DESTINATION_KEYS:
                raise _make_destination_error(key)
            if key in RUN_KEYS or key.startswith("display_names."):
                raise InputError(
                    f"{key} applies to the whole run. Move it from the sweep line to the top level."
                )
        options = group_options | {group: [option] for group, option in selection.items()}
        options |= composer.find_plugin_options(line | overrides)
        line = {key: axis for key, axis in line.items() if key not in options}
        for line_selection in list_selections(options):
            axes, notices = composer.compose_axes(line_selection)
            for key in _LIST_KEYS:
                if axes.get(key) != study.get(key):
                    raise InputError(
                        f"A config group in the line `{text}` sets {key}. Move {key} to the study file, "
                        "or select an experiment that sets it on the command line."
                    )
            yield _ComposedLine(line_selection, axes, line, notices)


def _replaces_baselines(study: Axes, overrides: Axes) -> bool:
    return "baselines" in study and any(key in overrides for key in ("baselines", *_METHOD_KEYS))


def _list_lines(study: Axes, overrides: Axes) -> list[str]:
    """Return each line of `sweep` with each of `baselines`, unless `overrides` name a method instead."""
    baselines = _get_strings(
        (overrides if _replaces_baselines(study, overrides) else study | overrides).get("baselines")
    )
    lines = _get_strings((study | overrides).get("sweep")) or [""]
    return [f"{line} {baseline}".strip() for line in lines for baseline in baselines or [""]]


def _validate_run_keys(axes: Axes, expected: Axes) -> None:
    for key in RUN_KEYS:
        if key not in _LIST_KEYS and axes.get(key) != expected.get(key):
            raise InputError(
                f"{key} applies to the whole run, and the selected config groups differ in it. "
                f"Give {key}=VALUE on the command line, or run them one at a time."
            )


def read_options(tokens: Iterable[str]) -> RunOptions:
    """Parse overrides that set only run options, for trials whose configs are already fixed."""
    overrides, allowed = parse_overrides(tokens), [option.name for option in _OPTIONS]
    if invalid_keys := overrides.keys() - allowed:
        raise InputError(f"{min(invalid_keys)} cannot be set here. Choose from: {', '.join(allowed)}.")
    return _build_options(_load_base_axes() | overrides)


def load_plugin_files(paths: Iterable[Path]) -> None:
    """Load the plugin files at `paths`. Raise `InputError` if two define the same plugin."""
    source_files: dict[str, Any] = {}
    for path in paths:
        for plugin in load_plugin_file(path):
            source_file = getattr(getattr(plugin.function, "__code__", None), "co_filename", None) or str(
                path
            )
            if source_files.setdefault(str(plugin), source_file) != source_file:
                raise InputError(
                    f"Both {source_files[str(plugin)]} and {source_file} define {plugin}. Rename one of them."
                )


def _load_base_axes() -> Axes:
    return build_axes({**load_defaults(), "tracking_uri": os.environ.get(TRACKING_URI_VARIABLE) or None})


def _remove_destinations(study: Axes, overrides: Axes) -> None:
    """Remove the keys that say where data is sent, and reject any that would have taken effect."""
    for key in _DESTINATION_KEYS:
        axis = study.pop(key, None)
        if axis is not None and axis.list_values() != [None] and key not in overrides:
            raise _make_destination_error(key)


def _make_destination_error(key: str) -> InputError:
    alternative = f", or set {TRACKING_URI_VARIABLE}" if key == "tracking_uri" else ""
    return InputError(
        f"A study file cannot set {key}, which chooses where data is sent. "
        f"Remove it, and give {key}=ADDRESS on the command line or in the Python call{alternative}."
    )


def _validate_file_values(axes: Iterable[Axis], options: RunOptions) -> list[str]:
    """Reject missing values, and environment values bound for a server. Return notices of the others."""
    references: dict[str, None] = {}
    for axis in axes:
        values = axis.get_literal_values()
        if MISSING in values and axis.key != "name":
            raise InputError(f"The study leaves {axis.key} as {MISSING}. Give {axis.key}=VALUE.")
        references |= dict.fromkeys(f"{text} in {axis.key}" for text in find_external_interpolations(values))
    if not references:
        return []
    cause = f"The study file can read environment variables through {', '.join(references)}"
    if options.tracking_uri or options.address:
        raise InputError(
            f"{cause}, and the values would be sent to a server. To allow it, give each of these keys "
            "on the command line or in the Python call."
        )
    return [
        f"{cause}. The values are stored with the results, and go wherever those are exported or mirrored."
    ]


def _build_options(axes: Axes) -> RunOptions:
    values = interpolate({option.name: _get_single_value(axes[option.name]) for option in _OPTIONS})
    if values["jobs"] == -1:
        values["jobs"] = None  # as in scikit-learn
    jobs, timeout, engine, address, tracking_uri = (
        option.bind(values[option.name], option.name) for option in _OPTIONS
    )
    if tracking_uri is not None:
        parse_server_address(tracking_uri)
    return RunOptions(jobs, timeout, "dask" if address else engine, address, tracking_uri)


def _build_tuning_options(axes: Axes) -> TuningOptions | None:
    """Return None if `axes` set no key of `tune`, or set tune.budget to null."""
    values = {
        option.name: option.bind(_get_single_value(axes[key]), key)
        for option in _TUNING_OPTIONS
        if (key := f"tune.{option.name}") in axes
    }
    given = {name: value for name, value in values.items() if value is not None}
    return TuningOptions(**given) if given and ("budget" in given or "budget" not in values) else None


def _is_study_file(token: str) -> bool:
    return token.lower().endswith(STUDY_SUFFIXES) and ("=" not in token or Path(token).is_file())


def _find_study_file(name: str) -> Path:
    if name.lower().endswith(STUDY_SUFFIXES):
        if not Path(name).expanduser().is_file():
            raise InputError(
                f"There is no study file {name}. Check the path, or make one with `mlbench init`."
            )
        return Path(name).expanduser()
    if name not in list_builtin_studies():
        raise InputError(f"There is no study named {name}. {format_suggestion(name, list_builtin_studies())}")
    return BUILTIN_STUDY_DIRECTORY / f"{name}.yaml"


def _get_single_value(axis: Axis) -> Any:
    if axis.count_values() != 1:
        raise InputError(f"{axis.key} applies to the whole run and cannot be swept. Give it one value.")
    return axis.list_values()[0]


def _get_strings(axis: Axis | None) -> list[str]:
    if axis is None or (value := _get_single_value(axis)) is None:
        return []
    items = value if isinstance(value, list) else [value]
    for item in items:
        if not isinstance(item, str):
            examples = {"sweep": "manifold=strip seed=range(5)", "baselines": "embedding=pca,isomap"}
            example = examples.get(axis.key, "mine.py")
            raise InputError(f"{axis.key} must be a list of strings such as `{example}`, got {item!r}.")
    return items
