"""The configs of trials as hashable values in a fixed key order, for grouping and labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlbench.report.formatting import Config
from mlbench.store.columns import sort_config_keys, to_hashable_column


def to_columns(mappings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return each key's hashable value in each of `mappings`, None if absent, with keys in stage order."""
    keys = sort_config_keys(mappings)
    return {key: to_hashable_column([mapping.get(key) for mapping in mappings]) for key in keys}


def make_sort_key(config: Config, keys: Sequence[str]) -> list[tuple[int, Any]]:
    """Return a sort key: missing values, then numbers ascending, then strings."""
    values = map(config.get, keys)
    return [
        (0, 0) if value is None else (2, value) if isinstance(value, str) else (1, value) for value in values
    ]
