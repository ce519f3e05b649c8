"""The order and values of config and score columns, which the frame and the report must agree on."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from mlbench.core.plugins.contract import Score, find_declaration
from mlbench.core.plugins.kinds import CONFIG_KEY_ORDER
from mlbench.store import schema
from mlbench.store.queries import read_metrics


def sort_config_keys(configs: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the keys of all `configs` in stage order, with the automatic choices last."""

    def get_sort_key(key: str) -> tuple[bool, int, str]:
        group = key.removeprefix("chosen.").partition(".")[0]
        group_index = CONFIG_KEY_ORDER.index(group) if group in CONFIG_KEY_ORDER else len(CONFIG_KEY_ORDER)
        return key.startswith("chosen."), group_index, key

    return sorted(set[str]().union(*configs), key=get_sort_key)


def to_hashable_cell(value: Any) -> Any:
    """Return a list or mapping as JSON, so that rows can be grouped by it, and other values unchanged."""
    return schema.to_json(value) if isinstance(value, list | dict) else value


def to_hashable_column(values: list[Any]) -> list[Any]:
    """Return the `values` of one key, such that two are equal only if they are the same setting."""
    types = set(map(type, values))
    if types & {list, dict}:
        values = list(map(to_hashable_cell, values))
    if {int, float} <= types:
        integers = {value for value in values if type(value) is int}
        # 1 and 1.0 are equal in Python, but distinct settings of a parameter such as `max_features`.
        if any(type(value) is float and value in integers for value in values):
            return [None if value is None else str(value) for value in values]
    return values


def read_score_declarations(
    connection: sa.Connection,
    metric_versions: Iterable[Mapping[str, str]],
    scores: Iterable[Mapping[str, float]],
) -> dict[str, Score | None]:
    """Return the declaration, or None, of each name in `scores`, in the order of declaration.

    `metric_versions` maps each metric to its version, for the trials that `scores` belong to.
    """
    metrics = read_metrics(connection)
    declared = {}
    for metric, version in dict.fromkeys(pair for versions in metric_versions for pair in versions.items()):
        for name, declaration in metrics[metric, version][1].items():
            declared[name] = declared[f"{metric}.{name}"] = Score(*declaration)
    present = set[str]().union(*scores)
    names = [*(name for name in declared if name in present), *sorted(present - declared.keys())]
    return {name: find_declaration(declared, name) for name in names}
