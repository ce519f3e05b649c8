"""Parsing of numeric cells, and detection of their decimal mark."""

import math
import re

from mlbench.errors import InputError

_ASCII_EQUIVALENTS = str.maketrans(
    {"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"}
)
_EXPONENT = r"([eEdD][-+]?\d+)?"
_PLAIN = {mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+){_EXPONENT}", re.ASCII) for mark in ".,"}
# Thousands are read only where their separator cannot be the decimal mark.
_GROUPED = {
    mark: re.compile(
        rf"[-+]?[1-9]\d{{0,2}}(([ ']\d{{3}})+([{mark}]\d+)?|([{other_mark}]\d{{3}})+[{mark}]\d+)", re.ASCII
    )
    for mark, other_mark in (".,", ",.")
}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", re.ASCII)
_FIXED_POINT = re.compile(r"-?\d{1,99}(\.\d+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
_MISSING = re.compile(
    r"|[-+]?(nan|inf|infinity)|na|n/a|<na>|null|none|missing|[-?.]|--|#N/A|#[A-Z/0]+[!?]", re.I
)
_NUMBER_WITH_UNIT = re.compile(
    r"[-+(<>~]?[$€£] ?-?[\d.,]+\)?|[-+]?[\d.,]+ ?[%$€£°]|[-+(<>~]?\d+[.,]\d+ ?[^\d\s.]{0,5}"
)


def parse_number(cell: str, mark: str, *, allow_thousands: bool = False) -> float | None:
    """Return the finite number in `cell`, or None.

    `allow_thousands` accepts 1,234 or 1.234 as an integer, and requires that `mark` is certain.
    """
    cell = (cell if cell.isascii() else cell.translate(_ASCII_EQUIVALENTS)).strip()
    other_mark = "," if mark == "." else "."
    if not _PLAIN[mark].fullmatch(cell):
        grouped = _GROUPED[mark].fullmatch(cell)
        if not (grouped or (allow_thousands and mark not in cell and _THOUSANDS.fullmatch(cell))):
            return None
        cell = re.sub(f"[ '{other_mark}]", "", cell)
    value = float(cell.replace(",", ".").lower().replace("d", "e"))
    return value if math.isfinite(value) else None


def parse_with_any_mark(cell: str) -> float | None:
    """Return the number in `cell` with either decimal mark, or None."""
    value = parse_number(cell, ".")
    return value if value is not None or cell.strip(",") != cell else parse_number(cell, ",")


def is_number(cell: str) -> bool:
    return parse_with_any_mark(cell) is not None


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell))


def is_boolean_cell(cell: str) -> bool:
    return cell.lower() in ("true", "false")


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip()))


def is_number_like(cell: str) -> bool:
    """Return whether `cell` is a number, with or without a unit (12%, $3, 1.5 mm).

    A column with units must raise an error, and not be excluded as a label.
    """
    if _FIXED_POINT.fullmatch(cell):  # the usual case, without the conversion
        return True
    return is_number(cell) or bool(_NUMBER_WITH_UNIT.fullmatch(cell.translate(_ASCII_EQUIVALENTS).strip()))


def has_thousands_separator(cells: list[tuple[int, str]], mark: str) -> bool:
    """Return whether a cell such as 1,234.5 disambiguates 1,234."""
    return any("," in cell and "." in cell and parse_number(cell, mark) is not None for _, cell in cells)


def detect_decimal_mark(cells: list[tuple[int, str]], separator: str, key_prefix: str) -> str:
    """Return the decimal mark that most of `cells`, pairs of line number and content, require."""
    cells_by_mark = {
        mark: [
            (line, cell)
            for line, cell in cells
            if mark in cell
            and parse_number(cell, mark) is not None
            and parse_number(cell, other_mark) is None
        ]
        for mark, other_mark in (".,", ",.")
    }
    unambiguous_counts = {
        mark: sum(not _THOUSANDS.fullmatch(cell) for _, cell in cells_by_mark[mark]) for mark in ".,"
    }
    if unambiguous_counts["."] or unambiguous_counts[","] or not cells_by_mark[","]:
        return "," if unambiguous_counts[","] > unambiguous_counts["."] else "."
    if separator == ";":  # spreadsheets use it when the comma is the decimal mark
        return ","
    line, cell = cells_by_mark[","][0]
    raise InputError(
        f"line {line} contains {cell}, where the comma may mark decimals or thousands. "
        f"Set {key_prefix}.decimal=comma or {key_prefix}.decimal=point."
    )
