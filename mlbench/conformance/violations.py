"""Conformance checks, their results, and the exceptions that report violations."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mlbench.core.plugins.contract import Plugin
from mlbench.errors import InputError


class ContractViolation(Exception):
    """The plugin violates the contract, and could produce a wrong score."""


class ConformanceWarning(Exception):
    """The plugin satisfies the contract, but has a property that its author should review."""


@dataclass(frozen=True)
class Check:
    subject: str
    run: Callable[[], str | None]  # raises a violation or a warning, and may return a note
    required: bool = False  # whether the later checks depend on it


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Literal["ok", "advice", "wrong"]
    detail: str = ""


def run_check(check: Check, plugin: Plugin) -> Finding:
    """Run `check`, and convert its return value or exception to a finding."""
    try:
        return Finding(check.subject, "ok", check.run() or "")
    except ConformanceWarning as warning:
        return Finding(check.subject, "advice", str(warning))
    except (Exception, SystemExit) as error:
        return Finding(check.subject, "wrong", format_error(error, plugin))


def format_error(error: BaseException, plugin: Plugin) -> str:
    """Format `error`, with the last line of the plugin's file in its traceback."""
    if isinstance(error, ContractViolation | InputError):
        return str(error)
    file = getattr(inspect.getmodule(plugin.function), "__file__", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    location = (
        f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno} (`{frames[-1].line}`)"
        if frames
        else ""
    )
    if any(phrase in str(error) for phrase in ("read-only", "readonly")):
        return f"It writes to an input{location}. Inputs are shared with other trials: work on a copy."
    return f"It raised {type(error).__name__}{location}: {str(error).rstrip('.')}."
