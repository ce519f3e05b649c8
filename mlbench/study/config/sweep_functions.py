"""The functions of Hydra's override grammar, with exact ranges.

Hydra 1.3 accumulates binary rounding error in a float range, and `sort` changes the elements of a
range whose step does not divide its length.
"""

import math
import random
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from hydra._internal.grammar.functions import FunctionCall, Functions
from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep

from mlbench.errors import InputError, format_suggestion
from mlbench.study.config.limits import MAX_LOGSPACE_COUNT


@dataclass
class ExactRange(RangeSweep):
    """A range that is evaluated in the decimal numbers as typed."""

    descending: bool | None = None  # None: not sorted

    def count_values(self) -> int:
        start, stop, step = self._get_exact_bounds()
        return max(math.ceil((stop - start) / step), 0)

    def list_values(self) -> list[Any]:
        start, _, step = self._get_exact_bounds()
        denominator = math.lcm(start.denominator, step.denominator)
        first, stride = int(start * denominator), int(step * denominator)
        values: list[Any] = list(range(first, first + stride * self.count_values(), stride))
        if not all(isinstance(bound, int) for bound in (self.start, self.stop, self.step)):
            values = [numerator / denominator for numerator in values]
        if self.shuffle:
            random.Random(0).shuffle(values)
        elif self.descending is not None:
            values.sort(reverse=self.descending)
        return values

    def _get_exact_bounds(self) -> list[Fraction]:
        bounds = (self.start, self.stop, self.step)
        if self.step == 0 or any(isinstance(bound, float) and not math.isfinite(bound) for bound in bounds):
            raise InputError(
                f"range({self.start},{self.stop},{self.step}) never ends. "
                "Give finite bounds and a step other than 0."
            )
        return [Fraction(str(bound + 0)) for bound in bounds if bound is not None]


class _ExactFunctions(Functions):
    def eval(self, func: FunctionCall) -> Any:
        if func.name not in self.definitions:
            raise InputError(
                f"There is no function {func.name}. {format_suggestion(func.name, self.definitions)}"
            )
        result = super().eval(func)
        if func.name == "sort" and isinstance(result, ChoiceSweep):
            result.shuffle = False
        if not isinstance(result, RangeSweep):
            return result
        operand = next(
            (element for element in (*func.args, *func.kwargs.values()) if isinstance(element, ExactRange)),
            None,
        )
        if operand is None:
            return ExactRange(start=result.start, stop=result.stop, step=result.step)
        if func.name == "sort":
            return replace(operand, shuffle=False, descending=func.kwargs.get("reverse", False))
        if func.name in ("int", "float"):
            return replace(operand, start=result.start, stop=result.stop, step=result.step)
        return result


def _build_logspace(start: Any, stop: Any, count: Any) -> ChoiceSweep:
    """Return `count` values from `start` to `stop`, evenly spaced in the logarithm."""
    if not all(type(bound) in (int, float) and 0 < bound < 1e300 for bound in (start, stop)):
        raise InputError("logspace takes the first and last values, above 0, as in logspace(1e-3,1,7).")
    if type(count) is not int or not 2 <= count <= MAX_LOGSPACE_COUNT:
        raise InputError(f"The count of logspace must be an integer from 2 to {MAX_LOGSPACE_COUNT:,}.")
    step = (math.log10(stop) - math.log10(start)) / (count - 1)
    # Twelve digits remove the rounding error, so that 0.01 names the same trial as when it is typed.
    inner = [float(f"{10 ** (math.log10(start) + index * step):.12g}") for index in range(1, count - 1)]
    values: list[Any] = [start, *inner, stop]
    is_integral = type(start) is type(stop) is int and all(value.is_integer() for value in values)
    return ChoiceSweep(list=[int(value) if is_integral else float(value) for value in values])


def convert_sweep_value(value: Any) -> Any:
    """Convert a parsed sweep element to plain Python values. Hydra has only a private method for this."""
    return Override._convert_value(value)


def create_override_parser() -> OverridesParser:
    """Create a parser whose ranges are `ExactRange` objects."""
    builtin = create_functions()
    builtin.register("logspace", _build_logspace)
    return OverridesParser(_ExactFunctions(builtin.definitions, builtin.functions))
