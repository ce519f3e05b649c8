"""Any scikit-learn estimator as an embedding plugin."""

import inspect
import math
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.base import clone

from mlbench.core.outputs import Embedding
from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin
from mlbench.errors import InputError
from mlbench.validation import Array

_RESERVED_NAMES = ("points", "dim", "rng", "multiplicities", "name")
# An estimator's parameter often takes a string or None as well as a number, and it checks values itself.
# `Real` keeps a number as typed: scikit-learn often reads an int as a count and a float as a fraction.
_ANNOTATIONS_BY_TYPE: dict[type, Any] = {bool: bool | str | None, float: numbers.Real | str | None}
_DEFAULT_ANNOTATION = bool | numbers.Real | str | list | None


def from_estimator(
    estimator: Any, name: str | None = None, *, search_space: Mapping[str, str] | None = None
) -> Callable[..., Embedding]:
    """Register a scikit-learn estimator as an embedding plugin.

    `dim` sets its `n_components` (a pipeline's last one), and the trial's seed every `random_state`.
    Its parameters whose value is a number, a string or None become the plugin's parameters. Its
    `transform`, if it has one, is the out-of-sample map.

    Args:
        estimator: A class or an instance with `fit_transform`, or `fit` and `transform`. An instance's
            parameter values are the defaults.
        name: The plugin's name. By default it is the class name in snake case, prefixed with the
            library if a built-in plugin has that name: `sklearn_isomap`.
        search_space: The interval to tune for each key, as in
            `{"embedding.n_neighbors": "tag(log,int(interval(5,50)))"}`.

    Returns:
        The registered function.
    """
    template = _create_unfitted_estimator(estimator)
    estimator_parameters = template.get_params(deep=True)
    dim_keys = [key for key in estimator_parameters if key.rpartition("__")[2] == "n_components"][-1:]
    seed_keys = [key for key in estimator_parameters if key.rpartition("__")[2] == "random_state"]
    defaults = {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in estimator_parameters.items()
        if _is_json_scalar(value)
        and key.isidentifier()
        and key not in (*dim_keys, *seed_keys, *_RESERVED_NAMES)
    }

    # Copies of a row would fill its neighbourhood, so a neighbour-based estimator gets each row once.
    uses_neighbors = any(key.rpartition("__")[2] == "n_neighbors" for key in estimator_parameters)

    def embed_points(
        points: Array, dim: int, rng: Any = None, multiplicities: Array | None = None, **parameters: Any
    ) -> Embedding:
        changed = {
            key: value
            for key, value in parameters.items()
            if type(value) is not type(defaults[key]) or value != defaults[key]
        }
        seeds = {key: int(rng.integers(2**31)) for key in seed_keys}
        overrides = {**changed, **dict.fromkeys(dim_keys, dim), **seeds}
        with _seed_global_rng(next(iter(seeds.values()), 0)):
            if multiplicities is None or multiplicities.max() == 1:
                return _fit_embedding(template, overrides, points)
            all_rows = np.repeat(points, multiplicities, axis=0)
            embedding = _fit_embedding(template, overrides, all_rows)
            return replace(embedding, coordinates=embedding.coordinates[np.cumsum(multiplicities) - 1])

    inputs = ["points", "dim"]
    if seed_keys:
        inputs.append("rng")
    if not uses_neighbors:
        inputs.append("multiplicities")
    embed_points.__name__ = embed_points.__qualname__ = name or _choose_default_name(type(template))
    embed_points.__module__ = sys._getframe(1).f_globals.get("__name__", "__main__")
    embed_points.__doc__ = f"The estimator {' '.join(repr(template).split())}."
    embed_points.__signature__ = _build_signature(inputs, defaults)  # type: ignore[attr-defined]
    registry.register_plugin(
        Plugin("embedding", embed_points.__name__, embed_points, search_space=search_space or {})
    )
    return embed_points


def _create_unfitted_estimator(estimator: Any) -> Any:
    if not hasattr(estimator, "get_params"):
        raise InputError(
            f"{estimator!r} is not a scikit-learn estimator: it has no get_params. "
            "Call it from a function under @mlbench.embedding."
        )
    try:
        template = estimator() if isinstance(estimator, type) else clone(estimator)
    except TypeError as error:
        raise InputError(
            f"{estimator!r} cannot be instantiated or cloned ({error}). Pass a working instance."
        ) from None
    if not (hasattr(template, "fit_transform") or hasattr(template, "transform")):
        raise InputError(f"{template!r} gives no coordinates. Pass an estimator that has fit_transform.")
    return template


def _is_json_scalar(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    return value is None or isinstance(value, bool | int | str | np.integer | np.bool_)


def _choose_default_name(cls: type) -> str:
    name = registry.to_snake_case(cls.__name__)
    existing_plugin = (
        registry.find_plugin("embedding", name) if name in registry.list_plugin_names("embedding") else None
    )
    if existing_plugin is None or not existing_plugin.function.__module__.startswith(
        f"{registry.BUILT_IN_PACKAGE}."
    ):
        return name
    library = cls.__module__.partition(".")[0]
    return f"{'my' if library.startswith(('__main__', 'mlbench')) else library.lower()}_{name}"


def _build_signature(inputs: list[str], defaults: dict[str, Any]) -> inspect.Signature:
    declare = inspect.Parameter
    return inspect.Signature(
        [declare(name, declare.POSITIONAL_OR_KEYWORD) for name in inputs]
        + [
            declare(
                key,
                declare.KEYWORD_ONLY,
                default=value,
                annotation=_ANNOTATIONS_BY_TYPE.get(type(value), _DEFAULT_ANNOTATION),
            )
            for key, value in defaults.items()
        ]
    )


@contextmanager
def _seed_global_rng(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which estimators without `random_state`, such as Isomap, use."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


def _fit_embedding(template: Any, settings: dict[str, Any], points: Array) -> Embedding:
    estimator = clone(template).set_params(**settings)
    points_copy = np.array(points)  # some estimators work in place
    try:
        if hasattr(estimator, "fit_transform"):
            output = estimator.fit_transform(points_copy)
        else:
            output = estimator.fit(points_copy).transform(np.array(points))
    except ValueError as error:
        if type(error).__name__ != "InvalidParameterError":  # scikit-learn keeps that class private
            raise
        raise InputError(str(error)) from None
    transform = partial(_transform_points, estimator) if hasattr(estimator, "transform") else None
    return Embedding(_to_dense_array(output), transform=transform)


def _transform_points(estimator: Any, points: Array) -> Array:
    with _seed_global_rng(0):
        return _to_dense_array(estimator.transform(points))


def _to_dense_array(output: Any) -> Array:
    return output.toarray() if hasattr(output, "toarray") else np.asarray(output)
