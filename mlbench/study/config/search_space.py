"""Intervals of Hydra's override grammar, and the candidate sequence of a search space."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import IntervalSweep
from hydra.errors import HydraException
lazy from scipy.stats import qmc

from mlbench.core.plugins.kinds import METHOD_GROUPS
from mlbench.errors import InputError
from mlbench.study.config.limits import validate_bracket_depth
from mlbench.study.config.sweep_functions import create_override_parser

_RESOLUTION_DIGITS = 4
# Sobol points drawn per candidate before a space of integers counts as exhausted.
_MAX_DRAWS_PER_CANDIDATE = 64


@dataclass(frozen=True)
class Interval:
    """The closed range of one tuned parameter."""

    low: float
    high: float
    is_integer: bool
    is_log: bool

    def compute_quantile(self, fraction: float) -> float:
        """Return the value at `fraction` of the range, rounded so that tables can print it exactly."""
        margin = 0.5 if self.is_integer else 0.0  # gives each end the weight of an inner integer
        low, high = self.low - margin, self.high + margin
        if self.is_log:
            log_width = math.log(high) - math.log(low)
            value = math.exp(math.log(low) + fraction * log_width)
            scale = value * min(log_width, 1)
        else:
            value, scale = low + fraction * (high - low), high - low
        digits = None if self.is_integer else _RESOLUTION_DIGITS - 1 - math.floor(math.log10(scale))
        return min(max(round(value, digits), self.low), self.high)

    @property
    def midpoint(self) -> float:
        return self.compute_quantile(0.5)

    def __str__(self) -> str:
        text = f"interval({self.low:.15g},{self.high:.15g})"
        text = f"int({text})" if self.is_integer else text
        return f"tag(log,{text})" if self.is_log else text


def build_interval(key: str, sweep: IntervalSweep) -> Interval:
    """Validate the parsed interval `sweep` of the config key `key`."""
    group, _, parameter = key.partition(".")
    if group not in METHOD_GROUPS or not parameter:
        raise InputError(
            f"{key} takes no interval: only a method's parameters, such as neighbors.k, are tuned. "
            "List the values, or use range(start,stop,step)."
        )
    if unknown_tags := sweep.tags - {"log"}:
        raise InputError(f"{key} has the tag {min(unknown_tags)}. The only tag of an interval is log.")
    assert sweep.start is not None and sweep.end is not None
    interval = Interval(sweep.start, sweep.end, isinstance(sweep.start, int), "log" in sweep.tags)
    if not 0 < interval.high - interval.low < math.inf:
        raise InputError(f"{key}={interval} is empty or unbounded. Give finite bounds, the lower one first.")
    if interval.is_log and interval.low <= 0:
        raise InputError(f"{key}={interval} is logarithmic, so its lower bound must be above 0.")
    return interval


@functools.cache
def parse_interval(key: str, text: str) -> Interval:
    """Parse `text`, such as "tag(log,int(interval(5,50)))", as the interval of `key`."""
    validate_bracket_depth(text, key)
    try:
        sweep = create_override_parser().parse_override(f"{key}={text}").value()
    except HydraException:
        sweep = None
    if not isinstance(sweep, IntervalSweep):
        raise InputError(f"{key}={text} is not an interval. Write it as in tag(log,int(interval(5,50))).")
    return build_interval(key, sweep)


def list_candidates(
    space: Mapping[str, Interval], defaults: Mapping[str, Any] | None, budget: int
) -> list[dict[str, Any]]:
    """Return `budget` distinct candidates, or all of a smaller space: `defaults`, then Sobol points.

    A larger budget extends the list. `defaults` is None if a tuned parameter has no default.
    """
    keys = sorted(space)
    candidates = [] if defaults is None else [tuple(defaults[key] for key in keys)]
    if keys:
        points = _draw_sobol_points(tuple(space[key] for key in keys), budget)
        candidates += [point for point in points if point not in candidates[:1]]
    return [dict(zip(keys, values, strict=True)) for values in candidates[:budget]]


@functools.cache
def _draw_sobol_points(intervals: tuple[Interval, ...], count: int) -> list[tuple[float, ...]]:
    """Return the first `count` distinct points of one fixed scrambled sequence."""
    exponent = (count * _MAX_DRAWS_PER_CANDIDATE).bit_length()
    points: dict[tuple[float, ...], None] = {}
    for fractions in qmc.Sobol(len(intervals), scramble=True, rng=0).random_base2(exponent).tolist():
        points[tuple(map(Interval.compute_quantile, intervals, fractions, strict=True))] = None
        if len(points) == count:
            break
    return list(points)
