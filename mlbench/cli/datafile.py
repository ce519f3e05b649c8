"""Input and output handling shared by `mlbench embed` and `mlbench diagnose`."""

import io
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from mlbench.core.dataset import Dataset
from mlbench.core.plugins import registry
from mlbench.core.recording import collect_recorded_values
from mlbench.errors import InputError
from mlbench.runtime.atomic_write import write_output
lazy from mlbench.report.figures.style import use_report_style

_FIGURE_EXTENSIONS = (".png", ".pdf", ".svg")


def validate_keys(specs: Mapping[str, Any], allowed: Collection[str], command: str) -> None:
    """Raise InputError for a key of `specs` outside `allowed`, which would silently have no effect."""
    if unknown_keys := specs.keys() - set(allowed):
        raise InputError(
            f"{min(unknown_keys)} does not apply to `mlbench {command}`, which uses every row of its file. "
            f"Its keys are {', '.join(allowed)}."
        )


def read_dataset(path: Path, options: Mapping[str, Any], prefix: str = "manifold") -> Dataset:
    """Return the dataset in `path`, and print the used and excluded columns to standard error.

    `prefix` is the override prefix of this file's options, used in error messages.
    """
    if options.get("name", "file") != "file" or "path" in options:
        raise InputError(f"The file is {path}, so leave out `{prefix}` and `{prefix}.path`.")
    if options.get("sample_size") is not None:
        raise InputError(
            f"{prefix}.sample_size applies to a study, and this command uses every row. Omit it."
        )
    plugin = registry.find_plugin("manifold", "file")
    parameters = {name: value for name, value in options.items() if name != "name"} | {"path": path}
    bound_plugin = plugin.bind(parameters, key_prefix=f"{prefix}.")
    with collect_recorded_values() as chosen:
        data: Dataset = bound_plugin().load(key_prefix=prefix)
    print(f"{path}: {chosen['reading']}", file=sys.stderr)
    return data


def validate_output_path(output: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` is not a valid file path or is one of `inputs`."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} cannot be written. Name a file in an existing directory.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(
            f"{output} is an input of this command, and would be overwritten. Write to another file."
        )


def validate_figure_path(output: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` is not a valid path for a figure or is one of `inputs`."""
    validate_output_path(output, inputs)
    if output.suffix.lower() not in _FIGURE_EXTENSIONS:
        raise InputError(f"{output} has an unsupported extension. Use {', '.join(_FIGURE_EXTENSIONS)}.")


def write_figure(figure: Figure, output: Path) -> None:
    """Write `figure` to `output`, in the format of its extension."""
    buffer = io.BytesIO()
    with use_report_style():
        figure.savefig(buffer, format=output.suffix[1:].lower())
    write_output(output, [buffer.getvalue()])
