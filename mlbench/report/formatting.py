"""Labels for data sets and methods, and number formatting."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from mlbench.core.plugins.kinds import DATA_KEYS
from mlbench.formatting import format_list
from mlbench.store.conditions import parse_condition

Config = Mapping[str, Any]

SHORT_ID_LENGTH = 8
_DATA_KEYS = (*DATA_KEYS, "dim", "intrinsic_dim")
_ADDED_STAGES = ("denoise", "selection", "refinement")
_GROUPS = ("manifold", "neighbors", "kernel", "embedding", *_ADDED_STAGES)
_PATH = "manifold.path"
_DATA_CONDITIONS = re.compile(r"manifold=\w+( [\w.]+=[^\s,]\S*)*")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def is_data_key(key: str) -> bool:
    """Return whether `key` configures the data set rather than the method."""
    return key.partition(".")[0] in _DATA_KEYS


def is_parameter(key: str) -> bool:
    """Return whether `key` is a parameter rather than the name of a plugin or file."""
    return key not in (*_GROUPS, _PATH)


def strip_control_characters(text: Any) -> str:
    """Return `text` as one line, with terminal control characters replaced by spaces."""
    return _CONTROL_CHARACTERS.sub(" ", str(text))


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        # Distinct values must never share a label.
        text = f"{value:.12g}"
        return text if float(text) == value else repr(float(value))
    return strip_control_characters(value)


def format_score(value: float, like: float | None = None) -> str:
    """Format `value` to three decimals, or two significant digits if small; `like` sets the precision."""
    magnitude = abs(value if like is None else like)
    if magnitude and not 1e-4 <= magnitude < 1e6:
        return (
            f"{value:.{1 if like is None else 0}e}".replace("e-0", "e-")
            .replace("e+0", "e")
            .replace("e+", "e")
            if value
            else "0"
        )
    decimals = 3 if not magnitude else 1 - math.floor(math.log10(magnitude))
    return f"{value:.{max(decimals, 3 if magnitude < 10 else 1 if magnitude < 1000 else 0)}f}"


def format_duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    if seconds < 0.9995:
        return "<1 ms" if seconds < 0.0005 else f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 99.95 else f"{seconds:.0f} s"


def format_names(names: Iterable[str], max_count: int = 4) -> str:
    """Format the distinct `names` as a list of at most `max_count` entries."""
    return format_list(dict.fromkeys(names), max_count, last_separator=", ")


def format_family(config: Config) -> str:
    """Return a method's plugin names without parameters, such as "diffusion_maps + ies"."""
    stages = (config.get(kind) for kind in ("denoise", "embedding", "selection", "refinement"))
    return " + ".join(strip_control_characters(name) for name in stages if name not in (None, "none"))


class ConfigLabeler:
    """Label formatter that shows only the keys that vary among the configs of a study."""

    def __init__(
        self,
        configs: Sequence[Config],
        tuned_keys: Sequence[Collection[str]] = (),
        display_names: Mapping[str, str] | None = None,
    ) -> None:
        """`tuned_keys` lists the keys that each config omits because they are tuned."""
        keys = list(dict.fromkeys(key for config in configs for key in config))
        values = defaultdict(set)
        for key in keys:
            owner = _get_parent_group(key)
            for config, omitted_keys in zip(configs, tuned_keys or [()] * len(configs), strict=True):
                # An absent group, such as `neighbors` under PCA, does not count as a value.
                if (owner or key in config) and key not in omitted_keys:
                    values[key, config.get(owner)].add(config.get(key))
        self._varying = {
            scoped_key for scoped_key, distinct_values in values.items() if len(distinct_values) > 1
        }
        if any(key == "n" for key, _ in self._varying):
            # Otherwise a manifold with one size could be taken for any size of the others.
            self._varying |= {scoped_key for scoped_key in values if scoped_key[0] == "n"}
        varying_keys = {key for key, _ in self._varying}
        self.varying = [key for key in keys if key in varying_keys]
        suffixes = [key.rpartition(".")[2] for key in varying_keys]
        self._short = {
            key: suffix if suffixes.count(suffix := key.rpartition(".")[2]) == 1 else key
            for key in varying_keys
        }
        paths = {config[_PATH] for config in configs if _PATH in config}
        self._file_names_differ = len({PurePath(str(path)).name for path in paths}) == len(paths)
        self.display_names = dict(display_names or {})
        # Tables group rows by name, so two methods or data sets must not share one.
        for names in ({format_family(config) for config in configs}, set(map(self._get_data_name, configs))):
            labels = {name: self.format_name(name) for name in names}
            counts = Counter(labels.values())
            self.display_names |= {
                name: f"{label} [{name}]"
                for name, label in labels.items()
                if counts[label] > 1 and label != name
            }
        self._conditions = {
            key: [parse_condition(text, "display_names") for text in key.split()]
            for key in self.display_names
            if _DATA_CONDITIONS.fullmatch(key)
        }
        self._configs_by_name = defaultdict(list)
        for config in configs:
            if conditional_name := self._find_conditional_name(config):
                self._configs_by_name[self.format_name(conditional_name)].append(config)

    def format_name(self, name: str) -> str:
        """Return the display name of a plugin, data set or score, or of a family such as "ltsa + ies"."""
        parts = [name] if name in self.display_names else name.split(" + ")
        return strip_control_characters(" + ".join(self.display_names.get(part, part) for part in parts))

    def _get_data_name(self, config: Config) -> str:
        if _PATH not in config:
            return str(config.get("manifold", "data"))
        path = str(config[_PATH])
        return PurePath(path).name if self._file_names_differ and path not in self.display_names else path

    def _find_conditional_name(self, config: Config) -> str | None:
        """Return the key of `display_names` with the most conditions, all of which `config` meets."""
        matches = (
            key
            for key, conditions in self._conditions.items()
            if all(condition.matches(config) for condition in conditions)
        )
        return max(matches, key=lambda key: len(self._conditions[key]), default=None)

    def format_data_set(self, config: Config) -> str:
        name = self.format_name(self._get_data_name(config))
        keys = [key for key in config if is_data_key(key) and key not in ("manifold", _PATH)]
        if conditional_name := self._find_conditional_name(config):
            name = self.format_name(conditional_name)
            # Only the keys that distinguish the data sets with this name remain.
            peers = self._configs_by_name[name]
            keys = [key for key in keys if any(peer.get(key) != config[key] for peer in peers)]
        return " ".join([name, *self._format_varying(config, keys)])

    def format_method(self, config: Config) -> str:
        keys = [key for key in config if not is_data_key(key) and key not in ("embedding", *_ADDED_STAGES)]
        return " ".join([self.format_name(format_family(config)), *self._format_varying(config, keys)])

    def _format_varying(self, config: Config, keys: list[str]) -> list[str]:
        return [
            f"{strip_control_characters(self._short[key])}={format_value(config[key])}"
            for key in keys
            if (key, config.get(_get_parent_group(key))) in self._varying
        ]


def format_config(config: Config) -> str:
    """Format every key of `config` as a command-line override."""
    return " ".join(f"{strip_control_characters(key)}={format_value(value)}" for key, value in config.items())


def _get_parent_group(key: str) -> str:
    """Return the group whose plugin scopes `key`, or "" if `key` is a group."""
    if key in _GROUPS:
        return ""
    return key.partition(".")[0] if "." in key else "manifold"
