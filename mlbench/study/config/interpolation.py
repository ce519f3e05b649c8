"""Resolve `${...}` with OmegaConf, within limits."""

import contextlib
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import Container, OmegaConf, grammar_parser
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from mlbench.errors import InputError
from mlbench.study.config.arithmetic import evaluate_expression
from mlbench.study.config.limits import MAX_INTERPOLATED_LENGTH, MAX_INTERPOLATION_COUNT
from mlbench.study.config.nesting import NESTED_KEYS, iterate_flat_items, nest_config

_BARE_GROUP = re.compile(r"\$\{(" + "|".join(NESTED_KEYS) + r")\}")
# Any other resolver may read the environment: `oc.decode` can assemble a call of `oc.env`.
_CONFIG_ONLY_RESOLVERS = ("eval", "oc.select", "oc.dict.keys", "oc.dict.values")
_resolution_lock = threading.RLock()


def is_interpolated(value: Any) -> bool:
    return "${" in str(value)


def interpolate(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Resolve `${key}` among dotted keys. `${embedding}` resolves to the plugin's name."""
    if not is_interpolated(flat):
        return dict(flat)
    qualified = {
        key: _BARE_GROUP.sub(r"${\1.name}", value) if isinstance(value, str) else value
        for key, value in flat.items()
    }
    with _translate_errors(), _limit_expansion(), _register_eval():
        _validate_expansion(str(flat).count("${"), 0)
        config = OmegaConf.create(nest_config(qualified, NESTED_KEYS))
        nested: Any = OmegaConf.to_container(config, resolve=True)
    resolved = dict(iterate_flat_items(nested))
    return {key: resolved[key] for key in flat}


def find_external_interpolations(value: Any) -> list[str]:
    """Return the interpolations in `value` that may read something outside the config."""
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in find_external_interpolations(item)]
    if not (isinstance(value, str) and is_interpolated(value) and ":" in value):
        return []
    with _translate_errors():
        _validate_expansion(value.count("${"), 0)
        pending, interpolations = [grammar_parser.parse(value)], []
    while pending:
        node = pending.pop()
        if hasattr(node, "resolverName") and node.resolverName().getText() not in _CONFIG_ONLY_RESOLVERS:
            interpolations.append(node.getText())
        else:
            pending += getattr(node, "children", None) or []
    return interpolations


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (OmegaConfBaseException, RecursionError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        reason = reason.removeprefix("InputError raised while resolving interpolation: ")
        raise InputError(f"An interpolation cannot be resolved: {reason}.") from None


@contextlib.contextmanager
def _limit_expansion() -> Iterator[None]:
    """Count this thread's resolutions. OmegaConf repeats one for each reference, and has no limit or hook."""
    thread_id, count, length = threading.get_ident(), 0, 0

    def resolve_counted(*arguments: Any, **keywords: Any) -> Any:
        nonlocal count, length
        if threading.get_ident() != thread_id:
            return resolve(*arguments, **keywords)
        count += 1
        _validate_expansion(count, length)
        result = resolve(*arguments, **keywords)
        length += len(str(result))
        _validate_expansion(count, length)
        return result

    # OmegaConf's `resolve_parse_tree`, `_resolvers` and `grammar_parser` are internal, and used only here.
    with _resolution_lock:
        resolve = Container.resolve_parse_tree
        Container.resolve_parse_tree = resolve_counted  # type: ignore[method-assign]
        try:
            yield
        finally:
            Container.resolve_parse_tree = resolve  # type: ignore[method-assign]


@contextlib.contextmanager
def _register_eval() -> Iterator[None]:
    """Register `eval` for one resolution. A calling Hydra application may have bound it to Python's."""
    previous = BaseContainer._resolvers.get("eval")
    OmegaConf.register_new_resolver("eval", evaluate_expression, replace=True)
    try:
        yield
    finally:
        OmegaConf.clear_resolver("eval")
        if previous is not None:
            BaseContainer._resolvers["eval"] = previous


def _validate_expansion(count: int, length: int) -> None:
    if count > MAX_INTERPOLATION_COUNT or length > MAX_INTERPOLATED_LENGTH:
        raise InterpolationResolutionError(
            f"a trial expands to more than {MAX_INTERPOLATION_COUNT} references or "
            f"{MAX_INTERPOLATED_LENGTH:,} characters. Remove nested or cyclic references"
        )
