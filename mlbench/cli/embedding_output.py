"""The coordinates file of `mlbench embed`, with the columns that `--keep` copies from the data."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
lazy import pandas as pd

from mlbench.cli.datafile import validate_output_path
from mlbench.core.dataset import Dataset
from mlbench.errors import InputError, format_suggestion
from mlbench.runtime.atomic_write import write_output
from mlbench.validation import Array
lazy from mlbench.store.export.formats import to_csv

_SEPARATORS = {"": ",", ".csv": ",", ".tsv": "\t", ".txt": "\t"}


def validate_coordinates_path(output: Path, inputs: Sequence[Path], has_kept_columns: bool) -> None:
    """Raise InputError unless the coordinates, and any kept columns, can be written to `output`."""
    validate_output_path(output, inputs)
    if output.suffix.lower() not in (*_SEPARATORS, ".npy"):
        raise InputError(f"{output} has an unsupported extension. Use .csv, .tsv, .txt or .npy.")
    if has_kept_columns and output.suffix.lower() == ".npy":
        raise InputError(f"{output} holds only numbers, so --keep does not apply. Use .csv, .tsv or .txt.")


def select_kept_columns(data: Dataset, selection: str | None) -> dict[str, Array]:
    """Return the non-feature columns of `data` that `selection` names: comma-separated names, or "all"."""
    if selection is None:
        return {}
    columns = dict(data.labels) | {name: column for name, column, _ in data.iterate_coordinates()}
    if data.target is not None and not any(
        np.array_equal(column.astype(str), data.target.astype(str)) for column in data.labels.values()
    ):
        columns.setdefault("target", data.target)
    names = (
        [selection] if selection in columns else list(columns) if selection == "all" else selection.split(",")
    )
    for name in names:
        if name not in columns:
            hint = format_suggestion(name, list(columns)) if columns else "Every column is a feature."
            raise InputError(
                f"--keep {name} names no column outside the features. {hint} "
                "To keep a feature as a label, name it in manifold.exclude."
            )
    return {name: columns[name] for name in names}


def write_coordinates(coordinates: Array, kept_columns: Mapping[str, Array], output: Path | None) -> None:
    """Write `kept_columns`, then `coordinates` (n x dim), to `output` or else to standard output."""
    if output is None:
        sys.stdout.writelines(_format_rows(coordinates, kept_columns, ","))
    elif output.suffix.lower() == ".npy":
        buffer = io.BytesIO()
        np.save(buffer, coordinates)
        write_output(output, [buffer.getvalue()])
    else:
        rows = _format_rows(coordinates, kept_columns, _SEPARATORS[output.suffix.lower()])
        write_output(output, map(str.encode, rows))


def _format_rows(coordinates: Array, kept_columns: Mapping[str, Array], separator: str) -> Iterator[str]:
    header = [f"y{axis + 1}" for axis in range(coordinates.shape[1])]
    if kept_columns:
        kept = pd.DataFrame(kept_columns).rename(columns={name: f"data.{name}" for name in header})
        yield to_csv(kept.join(pd.DataFrame(coordinates, columns=header)), separator)
        return
    yield separator.join(header) + "\n"
    for row in coordinates.tolist():
        yield separator.join(map(repr, row)) + "\n"
