"""Parameters that an expression ties to `n`. A report labels them by the expression, not by its values."""

import re
from collections.abc import Collection, Mapping
from typing import Any

EXPRESSIONS_KEY = "expressions"  # of a flat config: its values before interpolation
_REFERENCE = re.compile(r"\$\{\s*([\w.]+)\s*\}")
_EVAL_CALL = re.compile(r"""\$\{\s*eval\s*:\s*(['"]?)(.*)\1\s*\}""", re.DOTALL)
_UNTIED_KEYS = ("n", "seed", "dim")


def find_expressions(flat: Mapping[str, Any]) -> dict[str, str]:
    """Return the values of the unresolved config `flat` that are interpolated, by key."""
    return {key: value for key, value in flat.items() if isinstance(value, str) and "${" in value}


def select_tied_expressions(expressions: Mapping[str, str], used_keys: Collection[str]) -> dict[str, str]:
    """Return the label of each of `expressions` that depends on `n`, directly or through another.

    An expression counts only if all its inputs are among `used_keys`, the keys of the trial's config.
    Otherwise two trials with different values could get the same label, and be averaged.
    """
    tied: dict[str, str] = {}
    for _ in expressions:
        for key, text in expressions.items():
            references = set(_REFERENCE.findall(text))
            label = _REFERENCE.sub(r"\1", text)
            label = match[2] if (match := _EVAL_CALL.fullmatch(label)) else label
            is_determined = "${" not in label and all(name in used_keys for name in (key, *references))
            if is_determined and key not in _UNTIED_KEYS and references & {"n", *tied}:
                tied[key] = re.sub(r"\s*([^\w\s.])\s*", r"\1", " ".join(label.split()))
    return dict(sorted(tied.items()))
