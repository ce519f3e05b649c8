"""The non-blank lines of a text file, and their cells."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from mlbench.errors import InputError

NumberedLines = Iterator[tuple[int, str]]

SPACES = " "
# Blank in an editor or in a spreadsheet, a rule drawn under the header, or a code fence.
_BLANK = re.compile(r"""[\s,;|"\x1a]*|[\s,;|+:]*[-=_]{3}[-=_\s,;|+:]*|```\w*""")
# A spreadsheet's error value and a colour start with # too, and their rows are data.
_COMMENT = re.compile(r"""\s*"?#(?!N/A|[A-Z/0]+[!?]|[0-9a-fA-F]{6}[,;\t])""")
_EMPTY_ROW = re.compile(r""" *[,;|"\t][\s,;|"]*""")
_OPEN_QUOTE = re.compile(r"""(?:^|[,;|\s])"(?:[^"]|"")*$""")
_MAX_LINES_PER_CELL = 50


class Line(NamedTuple):
    number: int  # from 1, as an editor shows it
    text: str
    has_id: bool = False  # whether its leading # belongs to an id, such as #4

    @property
    def is_comment(self) -> bool:
        return not self.has_id and bool(_COMMENT.match(self.text))

    def split_cells(self, separator: str) -> list[str]:
        if '"' not in self.text:
            cells = self.text.split(None if separator == SPACES else separator)
        else:
            text = self.text.replace("\t", " ").strip() if separator == SPACES else self.text
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        return list(map(str.strip, cells))


def read_logical_line(number: int, text: str, following: NumberedLines) -> Line | None:
    """Return the line, or None if it is blank. Join the lines of a multiline quoted cell."""
    # Concatenating files leaves their byte-order marks at the start of a line.
    line = Line(number, text.lstrip("\ufeff").rstrip("\n"))
    if line.text.count('"') % 2 and not line.is_comment and _OPEN_QUOTE.search(line.text):
        line = _join_quoted_lines(line, following)
    return None if _BLANK.fullmatch(line.text) else line


def _join_quoted_lines(line: Line, numbered: NumberedLines) -> Line:
    joined = line.text
    for _, (_, text) in zip(range(_MAX_LINES_PER_CELL), numbered, strict=False):
        joined += " " + text.rstrip("\n")
        if joined.count('"') % 2 == 0:
            if _OPEN_QUOTE.search(text.rstrip()) and not re.search(r'"\s*([,;|\t]|$)', text):
                break  # this quote opens a cell of a later row
            return Line(line.number, joined)
    raise InputError(f"line {line.number} opens a quote that is never closed. Close or remove it.")


def is_empty_row(text: str) -> bool:
    """Return whether the line `text` has cells that are all empty, as opposed to being a blank line."""
    return bool(_EMPTY_ROW.fullmatch(text))
