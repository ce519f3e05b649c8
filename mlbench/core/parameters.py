"""Plugin parameters: their types, read from the signature, and the validation of their values."""

import copy
import inspect
import math
import numbers
import os
import typing
from collections import abc
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PosixPath, PurePath
from typing import Annotated, Any, Literal, Union

from mlbench.errors import InputError, find_closest_match

REQUIRED = inspect.Parameter.empty
_SEQUENCE_TYPES = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.Iterable, abc.Set)
_MAPPING_TYPES = (dict, abc.Mapping)


@dataclass(frozen=True)
class Range:
    """Bounds on a numeric parameter, as in `k: Annotated[int, Range(at_least=1)] = 12`.

    `Count` (an integer >= 1), `Positive` (> 0) and `NonNegative` (>= 0) are predefined annotations.
    `Auto` admits the string "auto", as in `bandwidth: Positive | Auto = "auto"`.

    Attributes:
        above: The exclusive lower bound, or None.
        at_least: The inclusive lower bound, or None.
        below: The exclusive upper bound, or None.
        at_most: The inclusive upper bound, or None.
    """

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def is_satisfied_by(self, value: float) -> bool:
        return (
            (self.above is None or value > self.above)
            and (self.at_least is None or value >= self.at_least)
            and (self.below is None or value < self.below)
            and (self.at_most is None or value <= self.at_most)
        )

    def __str__(self) -> str:
        operators = {">": self.above, ">=": self.at_least, "<": self.below, "<=": self.at_most}
        return " and ".join(
            f"{operator} {bound:{'d' if isinstance(bound, int) else '.12g'}}"
            for operator, bound in operators.items()
            if bound is not None
        )


Count = Annotated[int, Range(at_least=1)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Auto = Literal["auto"]


@dataclass(frozen=True)
class Parameter:
    """A parameter's name, type annotation and default."""

    name: str
    type: Any
    default: Any = REQUIRED

    @property
    def type_description(self) -> str:
        """A description of the accepted values, for messages."""
        return _describe_type(self.type)

    @cached_property
    def may_be_path(self) -> bool:
        """Whether its type contains a path, or an arbitrary string, which may name a file too."""
        return _contains_type(self.type, (Path, str, Any, *_SEQUENCE_TYPES, *_MAPPING_TYPES))

    @cached_property
    def _preserves_numeric_types(self) -> bool:
        return any(option in (numbers.Real, Any) for option in _list_union_members(self.type))

    def resolve_paths(self, value: Any) -> Any:
        """Return a copy of the bound `value` with a `Path` wherever the annotation declares one."""
        return _resolve_paths(value, self.type)

    def tag_numeric_types(self, value: Any) -> Any:
        """Return the bound `value` for hashing, such that 1 and 1.0 differ if the plugin gets them as typed.

        An integral value of the default's type (int, unless the default is a float) has no tag.
        """
        if not self._preserves_numeric_types:
            return value
        if isinstance(value, list):
            return [self.tag_numeric_types(item) for item in value]
        if isinstance(value, dict):
            return {name: self.tag_numeric_types(item) for name, item in value.items()}
        tagged_type = int if isinstance(self.default, float) else float
        return {tagged_type.__name__: value} if type(value) is tagged_type and value.is_integer() else value

    def bind(self, value: Any, key: str) -> Any:
        """Validate `value` and return its canonical, JSON-like form. `key` names the parameter in errors."""
        try:
            return _convert_value(value, self.type)
        except _TypeMismatchError:
            if value is None and self.default == "auto":
                return "auto"
            match = (
                find_closest_match(value, _list_literal_strings(self.type))
                if isinstance(value, str)
                else None
            )
            hint = f" Did you mean {match}?" if match else ""
            raise InputError(f"{key}={value!r} is not allowed: give {self.type_description}.{hint}") from None


def build_parameter(declared: inspect.Parameter) -> Parameter:
    """Build a `Parameter` from a declaration. Without an annotation, the default's type is used."""
    annotation = _expand_aliases(declared.annotation)
    if annotation is declared.empty:
        inferred_types: dict[type, Any] = {
            bool: bool,
            int: int | float,
            float: float,
            str: str,
            type(Path()): Path,
        }
        annotation = inferred_types.get(type(declared.default), Any)
    elif declared.default is None:
        annotation = Union[annotation, None]  # noqa: UP007  (an annotation need not support `|`)
    return Parameter(declared.name, annotation, declared.default)


def _expand_aliases(
    annotation: Any,
    enclosing_aliases: tuple[Any, ...] = (),
    type_arguments: abc.Mapping[Any, Any] | None = None,
) -> Any:
    """Expand each `type` alias in `annotation`. A recursive reference becomes `Any`."""
    if isinstance(annotation, typing.TypeVar):
        return (type_arguments or {}).get(annotation, Any)
    if isinstance(annotation, typing.NewType):
        return _expand_aliases(annotation.__supertype__, enclosing_aliases)
    origin: Any = typing.get_origin(annotation)
    arguments = tuple(
        _expand_aliases(argument, enclosing_aliases, type_arguments)
        for argument in typing.get_args(annotation)
    )
    if isinstance(alias := origin or annotation, typing.TypeAliasType):
        if alias in enclosing_aliases:
            return Any
        substitutions = dict(zip(alias.__type_params__, arguments, strict=False))
        return _expand_aliases(alias.__value__, (*enclosing_aliases, alias), substitutions)
    if (origin or annotation) in (os.PathLike, PurePath, PosixPath):
        return Path
    is_generic = origin in (Annotated, Union, *_SEQUENCE_TYPES, *_MAPPING_TYPES)
    return origin[arguments] if arguments and is_generic else annotation


def _list_union_members(annotation: Any) -> list[Any]:
    """Return the alternatives of a union annotation, without `Annotated` metadata."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Union:
        return [member for option in arguments for member in _list_union_members(option)]
    return _list_union_members(arguments[0]) if origin is Annotated else [annotation]


def _contains_type(annotation: Any, types: tuple[Any, ...]) -> bool:
    return any(
        option in types or any(_contains_type(argument, types) for argument in typing.get_args(option))
        for option in _list_union_members(annotation)
    )


def _is_container(annotation: Any, types: tuple[Any, ...]) -> bool:
    """Return whether it is one of `types` with checked items: a list, a tuple, or a container of paths."""
    origin = typing.get_origin(annotation) or annotation
    return origin in types and (origin in (list, tuple) or _contains_type(annotation, (Path,)))


def _get_item_types(annotation: Any, item_count: int) -> abc.Sequence[Any]:
    arguments = typing.get_args(annotation)
    if len(set(arguments) - {Ellipsis}) == 1:
        return [arguments[0]] * item_count
    if not _contains_type(annotation, (Path,)):
        return [Any] * item_count
    if len(arguments) != item_count:
        raise _TypeMismatchError
    return arguments


def _resolve_paths(value: Any, annotation: Any) -> Any:
    options = _list_union_members(annotation)
    if isinstance(value, str):
        is_literal = any(
            typing.get_origin(option) is Literal and value in _list_literal_strings(option)
            for option in options
        )
        if value and Path in options and not is_literal:
            return Path(os.path.expanduser(value))  # noqa: PTH111  (unlike Path's, it accepts any string)
    elif isinstance(value, list | dict):
        for option in options:
            if not _contains_type(option, (Path,)):
                continue
            try:
                _convert_value(value, option)
            except _TypeMismatchError:
                continue
            if isinstance(value, dict):
                return {
                    name: _resolve_paths(item, typing.get_args(option)[-1]) for name, item in value.items()
                }
            return list(map(_resolve_paths, value, _get_item_types(option, len(value)), strict=True))
    return copy.deepcopy(value)


class _TypeMismatchError(Exception):
    pass


def _convert_value(value: Any, annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if origin is Annotated:
        value = _convert_value(value, arguments[0])
        ranges = [metadata for metadata in arguments[1:] if isinstance(metadata, Range)]
        if isinstance(value, int | float) and not all(bounds.is_satisfied_by(value) for bounds in ranges):
            raise _TypeMismatchError
        return value
    if origin is Union:
        for option in arguments:
            try:
                return _convert_value(value, option)
            except _TypeMismatchError:
                continue
        raise _TypeMismatchError
    if origin is Literal:
        if value not in arguments:
            raise _TypeMismatchError
        return arguments[arguments.index(value)]
    if _is_container(annotation, _SEQUENCE_TYPES):
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)
        if not isinstance(value, list | tuple):
            raise _TypeMismatchError
        return list(map(_convert_value, value, _get_item_types(annotation, len(value)), strict=True))
    if _is_container(annotation, _MAPPING_TYPES):
        if not isinstance(value, dict) or _contains_type(arguments[0], (Path,)):
            raise _TypeMismatchError
        return {str(name): _convert_value(item, arguments[-1]) for name, item in value.items()}
    return _convert_plain_value(value, annotation)


def _convert_plain_value(value: Any, annotation: Any) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if annotation is numbers.Real:
        annotation = int if isinstance(value, int) else float
    if annotation in (int, float):
        if not is_number or abs(value) > 1e308 or math.isnan(value) or annotation(value) != value:
            raise _TypeMismatchError
        return annotation(value) + 0  # adding zero turns -0.0 into 0.0
    if annotation is Path:
        if not isinstance(value, str | os.PathLike) or value == "":
            raise _TypeMismatchError
        return os.fspath(value)
    if annotation in (bool, str, type(None)):
        if not isinstance(value, annotation):
            raise _TypeMismatchError
        return value
    if isinstance(value, list | tuple):
        return [_convert_value(item, Any) for item in value]
    if isinstance(value, dict):
        return {str(name): _convert_value(item, Any) for name, item in value.items()}
    if not (value is None or is_number or isinstance(value, bool | str)):
        raise _TypeMismatchError
    return value


def _describe_type(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        ranges = [str(metadata) for metadata in arguments[1:] if isinstance(metadata, Range)]
        return " ".join([_describe_type(arguments[0]), *ranges])
    if origin is Union:
        return " or ".join(_describe_type(option) for option in arguments)
    if origin is Literal:
        return " or ".join(str(option) for option in arguments)
    if _is_container(annotation, _SEQUENCE_TYPES):
        return "a list"
    if _is_container(annotation, _MAPPING_TYPES):
        return "a mapping from names to paths"
    names: dict[Any, str] = {
        int: "an integer",
        float: "a number",
        numbers.Real: "a number",
        bool: "true or false",
        str: "a string",
        Path: "a path",
        type(None): "null",
    }
    return names.get(annotation, "a number, a string, a list or null")


def _list_literal_strings(annotation: Any) -> list[str]:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return [literal for literal in arguments if isinstance(literal, str)]
    return [literal for argument in arguments for literal in _list_literal_strings(argument)]
