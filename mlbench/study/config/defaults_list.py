"""Expand a study's `defaults` list, by Hydra's rules, into the files to merge."""

import builtins
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import version

# Hydra has no public API that expands a `defaults` list. Only this module uses these three private names.
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import GROUPS
from mlbench.errors import InputError
from mlbench.study.config.limits import MAX_CONFIG_LOADS
from mlbench.study.config.yaml_loader import load_yaml

YAML_SUFFIXES = (".yaml", ".yml")
_PRIMARY_CONFIG = "mlbench_study"


@dataclass(frozen=True)
class ConfigLayer:
    """One entry of an expanded `defaults` list."""

    values: dict[str, Any]  # nested under the entry's package
    path: Path | None  # None for a plugin that has no group file
    config_path: str = ""  # as Hydra names it: embedding/isomap
    parent: str | None = None  # the `config_path` of the entry that includes it


def find_config_file(directories: Sequence[Path], config_path: str) -> Path | None:
    """Return the first YAML file in `directories` that `config_path` names, with or without its suffix."""
    suffixes = ("",) if config_path.endswith(YAML_SUFFIXES) else YAML_SUFFIXES
    paths = [
        directory / f"{config_path.lstrip('/')}{suffix}" for directory in directories for suffix in suffixes
    ]
    return next((path for path in paths if path.is_file()), None)


def load_layers(
    study_path: Path | None, directories: Sequence[Path], selection: Mapping[str, str]
) -> list[ConfigLayer]:
    """Return the study file and the files that it composes, from the lowest priority to the highest.

    `selection` gives an option for some groups. As in Hydra, it replaces the group's entry in a `defaults`
    list, or else is appended. `directories` is the search path.
    """
    overrides: list[str] = []
    layers, declared_groups = _compose_layers(study_path, directories, overrides)
    for group, option in selection.items():
        overrides.append(f"{'' if group in declared_groups else '+'}{group}={option!r}")
        layers, declared_groups = _compose_layers(study_path, directories, overrides)
    return layers


def _compose_layers(
    study_path: Path | None, directories: Sequence[Path], overrides: Sequence[str]
) -> tuple[list[ConfigLayer], set[str]]:
    source = _StudySource(study_path, directories, overrides)
    values = source.read_file(study_path)[0] if study_path else {}
    if "defaults" not in values and not overrides:
        return [ConfigLayer(values, study_path)] if study_path else [], set()
    study_name = study_path or "The config"
    # The version base is global, and the caller may be a Hydra application.
    version_state = version.VersionBase.instance()
    original_base = version_state.version_base
    version.setbase("1.3")
    try:
        try:
            return source.expand_defaults(), source.declared_groups
        except ConfigCompositionException:
            if not source.declare_overridden_groups():
                raise
            return source.expand_defaults(), source.declared_groups
    except InputError:
        raise
    except MissingConfigException as error:
        search_path = " or ".join(str(directory.resolve()) for directory in directories)
        raise InputError(
            f"{study_name} cannot be composed: `defaults` names {error.missing_cfg_file}, which is no YAML "
            f"file in {search_path}. Check the name; a file refers to itself as `_self_`."
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError, AssertionError) as error:
        reason = " ".join(str(error).split()) or "`defaults` has an invalid entry."
        raise InputError(f"{study_name} cannot be composed: {reason}") from None
    finally:
        version_state.version_base = original_base


class _Repository(ConfigRepository):
    def __init__(self, source: FileConfigSource) -> None:
        self.sources = [source]


class _StudySource(FileConfigSource):
    """Gives Hydra each file's header and `defaults` list. A plugin needs no file to be a group's option."""

    def __init__(
        self, study_path: Path | None, directories: Sequence[Path], overrides: Sequence[str]
    ) -> None:
        super().__init__("mlbench", str(directories[0] if directories else Path()))
        self._directories = directories
        self._overrides = overrides
        self._study_path = study_path
        self._files: dict[Path, tuple[dict[str, Any], str]] = {}
        self._load_counts: Counter[Path | None] = Counter()
        self.declared_groups: set[str] = set()
        self._optional_configs: set[str] = set()
        self._overriding_files: dict[str, Path] = {}
        self._declaring_files: dict[str, Path] = {}

    def read_file(self, path: Path) -> tuple[dict[str, Any], str]:
        if path not in self._files:
            values, text = load_yaml(path)
            if values is None and path != self._study_path:
                values = {}
            if not isinstance(values, dict):
                raise InputError(
                    f"{path} is no study: it must hold keys, such as `n: 3000` and a `sweep:` list."
                )
            if not isinstance(values.get("defaults", []), list):
                raise InputError(f"`defaults` in {path} must be a list, such as [base, _self_].")
            self._files[path] = values, text
        return self._files[path]

    def expand_defaults(self) -> builtins.list[ConfigLayer]:
        self._load_counts.clear()
        overrides = OverridesParser.create().parse_overrides([*self._overrides])
        result = create_defaults_list(
            _Repository(self), _PRIMARY_CONFIG, overrides, prepend_hydra=False, skip_missing=False
        )
        layers = []
        for entry in result.defaults:
            config_path = entry.config_path or ""
            path = self._find_file(config_path)
            if path is None and config_path == _PRIMARY_CONFIG:
                continue
            values = dict(self.read_file(path)[0]) if path else {"name": config_path.partition("/")[2]}
            values.pop("defaults", None)
            for key in reversed((entry.package or "").split(".")):
                if key and values:
                    values = {key: values}
            layers.append(ConfigLayer(values, path, config_path, entry.parent))
        return layers

    def declare_overridden_groups(self) -> bool:
        """Let `override GROUP` stand alone, as every group has a default. Return whether any does."""
        self._declaring_files = {
            group: path for group, path in self._overriding_files.items() if group not in self.declared_groups
        }
        return bool(self._declaring_files)

    def is_config(self, config_path: str) -> bool:
        if config_path == _PRIMARY_CONFIG or self._find_file(config_path):
            return True
        group, _, name = config_path.partition("/")
        if group not in GROUPS or not name:
            return False
        # The study's own plugins are not loaded yet, so the name is validated when the layers are merged.
        return config_path not in self._optional_configs or name in registry.list_plugin_names(group)

    def is_group(self, config_path: str) -> bool:
        return config_path in GROUPS or any(
            (directory / config_path).is_dir() for directory in self._directories
        )

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        options = super().list(config_path, results_filter) if super().is_group(config_path) else []
        return [*options, *(registry.list_plugin_names(config_path) if config_path in GROUPS else [])]

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._find_file(config_path)
        self._load_counts[path] += 1
        if self._load_counts.total() > MAX_CONFIG_LOADS:
            repeated = max(filter(None, self._load_counts), key=self._load_counts.__getitem__)
            raise InputError(
                f"The `defaults` lists of {self._study_path or 'the config groups'} are cyclic, "
                "or include too many files, "
                f"at {repeated}. Remove the cycle; a file refers to itself as `_self_`."
            )
        values, text = self.read_file(path) if path else ({}, "")
        entries = self._normalize_entries(values.get("defaults", []), path) if path else []
        header = self._get_header_dict(text[:512])
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create({"defaults": entries}), header)

    def _find_file(self, config_path: str) -> Path | None:
        if config_path == _PRIMARY_CONFIG:
            return self._study_path
        return find_config_file(self._directories, config_path)

    def _normalize_entries(self, entries: builtins.list[Any], path: Path) -> builtins.list[Any]:
        if len(entries) > MAX_CONFIG_LOADS or len(str(entries)) > 100 * MAX_CONFIG_LOADS:
            raise InputError(f"`defaults` in {path} is too long. Give at most {MAX_CONFIG_LOADS} names.")
        includes, overrides = [], []
        for entry in entries:
            if not (isinstance(entry, dict) and len(entry) == 1):
                includes.append(entry)
                continue
            ((key, option),) = entry.items()
            *keywords, group = str(key).split(" ")
            group = group.lstrip("/")
            options = option if isinstance(option, list) else []
            if group in GROUPS and sum(name in options for name in registry.list_plugin_names(group)) > 1:
                raise InputError(
                    f"`defaults` in {path} would merge several plugins into one {group}. "
                    f"To compare them, write {group}=a,b in a line of `sweep`."
                )
            if "optional" in keywords:
                self._optional_configs.add(f"{group}/{option}")
            if "override" not in keywords:
                self.declared_groups.add(group)
                includes.append(entry)
            elif self._declaring_files.get(group) == path:
                self.declared_groups.add(group)
                includes.append({f"/{group}": option})
            else:
                if group in GROUPS:
                    self._overriding_files[group] = path
                overrides.append(entry)
        if "_self_" not in includes:
            includes.append("_self_")
        return includes + overrides
