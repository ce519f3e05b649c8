"""Recording of automatically chosen values, which are stored with the trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_recorded_values: ContextVar[dict[str, Any] | None] = ContextVar("chosen", default=None)


def record(**choices: Any) -> None:
    """Store values that a plugin chose automatically. Outside a running stage it has no effect.

    `record(bandwidth=0.3)` in a kernel becomes `chosen["kernel.bandwidth"]` of the result.

    Args:
        **choices: Numbers, strings or short lists of them, by name.
    """
    chosen = _recorded_values.get()
    if chosen is not None:
        chosen.update({name: np.asarray(value).tolist() for name, value in choices.items()})


@contextmanager
def collect_recorded_values() -> Iterator[dict[str, Any]]:
    """Yield a dict that collects the values passed to `record` within the context."""
    chosen: dict[str, Any] = {}
    token = _recorded_values.set(chosen)
    try:
        yield chosen
    finally:
        _recorded_values.reset(token)
