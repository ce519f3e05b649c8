"""Excel workbooks. A sheet is read as CSV text, so that titles, units and headers follow the same rules."""

import csv
import io
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

lazy import openpyxl

from mlbench.core.tables.table import Table
from mlbench.errors import InputError, format_suggestion
from mlbench.io.csv.reader import read_csv


def read_workbook(
    path: Path, key: str | None, header: bool | None, mark: str | None, key_prefix: str
) -> Table:
    """Read the sheet named `key`, or the only sheet with a table. Line numbers are its row numbers."""
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
            # It warns of styles and extensions that it could not write back.
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            for sheet in sheets.values():
                sheet.reset_dimensions()  # some writers store a wrong size, which would truncate the rows
            key = _select_sheet(sheets, key, key_prefix)
            rows = [[_format_cell(cell) for cell in row] for row in sheets[key].values]
    except (KeyError, ParseError) as error:
        raise EOFError(error) from None
    width = max(map(len, rows), default=0) + 1  # so that a single column has a separator too
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        row + [""] * (width - len(row)) for row in rows
    )
    open_stream = partial(io.BytesIO, text.getvalue().encode())
    table = read_csv(open_stream, header, mark, "utf-8", key_prefix, separator="\t")
    return replace(table, notes=[f"The sheet is {key}.", *table.notes])


def _select_sheet(sheets: dict[str, Any], key: str | None, key_prefix: str) -> str:
    if key is not None:
        if key not in sheets:
            raise InputError(f"it contains no sheet {key}. {format_suggestion(key, sheets)}")
        return key
    names = [
        name
        for name, sheet in sheets.items()
        if any(cell is not None for row in sheet.values for cell in row)
    ]
    if not names:
        raise InputError("it contains no data. Give a sheet with one row of numbers per point.")
    # A sheet of notes has no row of several numbers.
    names = [name for name in names if any(map(_has_several_numbers, sheets[name].values))] or names
    if len(names) > 1:
        raise InputError(
            f"it contains several sheets: {', '.join(names)}. "
            f"Choose one, as in '{key_prefix}.key={names[0]}'."
        )
    return names[0]


def _has_several_numbers(row: tuple[Any, ...]) -> bool:
    return sum(isinstance(cell, int | float) for cell in row) > 1


def _format_cell(cell: Any) -> str:
    return "" if cell is None else " ".join(str(cell).split())
