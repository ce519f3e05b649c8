"""Convert between flat configs, with dotted keys, and nested ones.

The flat `{"neighbors": "knn", "neighbors.k": 8}` is the nested `{"neighbors": {"name": "knn", "k": 8}}`.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from mlbench.core.plugins.kinds import GROUPS

NESTED_KEYS = (*GROUPS, "engine", "tune")


def nest_config(flat: Mapping[str, Any], groups: Collection[str] = GROUPS) -> dict[str, Any]:
    """Return `flat` with one mapping for each of the `groups` that it mentions."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        group, _, parameter = key.partition(".")
        if group in groups:
            nested.setdefault(group, {})[parameter or "name"] = value
        else:
            nested[key] = value
    return nested


def iterate_flat_items(nested: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys and values of `nested`. A key given in both forms is yielded twice."""
    for key, value in nested.items():
        if key in NESTED_KEYS and isinstance(value, Mapping):
            for parameter, item in value.items():
                yield (key if parameter == "name" else f"{key}.{parameter}"), item
        else:
            yield str(key), value
