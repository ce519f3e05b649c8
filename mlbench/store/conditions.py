"""`KEY=VALUE` conditions on a trial's keys, as `--where` and `--ours` take them."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlbench.errors import InputError

_VALUE = re.compile(r"""(?:'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,])+""")


@dataclass(frozen=True)
class Condition:
    key: str
    values: tuple[str, ...]  # alternatives, as typed

    def __str__(self) -> str:
        return f"{self.key}={','.join(self.values)}"

    def matches(self, *mappings: Mapping[str, Any]) -> bool:
        """Return whether one of `mappings` has one of `values` under `key`."""
        stored = [mapping[self.key] for mapping in mappings if self.key in mapping] or [None]
        return any(_is_equal(value, text) for value in stored for text in self.values)


def parse_condition(text: str, option: str = "--where") -> Condition:
    """Parse `KEY=A,B`, which was given to `option`. A comma in quotes or brackets does not separate."""
    key, _, alternatives = text.partition("=")
    values = tuple(value.strip() for value in _VALUE.findall(alternatives))
    if not (re.fullmatch(r"[^\s!<>]+", key.strip()) and values):
        raise InputError(f"{option} {text} is not KEY=VALUE. Write, for example, embedding=isomap,ltsa.")
    return Condition(key.strip(), values)


def _is_equal(value: Any, text: str) -> bool:
    """Return whether `text`, read as the type of `value`, equals it."""
    if value is None:
        return text.lower() in ("null", "none")
    if isinstance(value, str):
        return value == (text[1:-1] if re.fullmatch(r"'.*'|\".*\"", text) else text)
    if isinstance(value, bool):
        return text.lower() == str(value).lower()
    if isinstance(value, int | float):
        for convert in (int, float):
            with contextlib.suppress(ValueError):
                return value == convert(text)
        return False
    return re.sub(r"""[\s'"]""", "", json.dumps(value, ensure_ascii=False)) == re.sub(r"""[\s'"]""", "", text)
