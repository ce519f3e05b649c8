"""Distinction of a row whose id starts with #, such as #4, from a comment."""

import re
from collections.abc import Callable

from mlbench.core.tables.numbers import is_integer, is_missing
from mlbench.core.tables.table import ID_HEADER, NUMBER_SIGN_ID, PANDAS_INDEX
from mlbench.errors import InputError
from mlbench.io.csv.dialect import Dialect, detect_dialect, is_value
from mlbench.io.csv.lines import Line

_ID = re.compile(r"""\s*"?#([^\s#]| \d)""")
_MAX_HEADER_LINE_COUNT = 10
_SAMPLE_LINE_COUNT = 25


def detect_dialect_and_ids(
    head: list[Line], header: bool | None, key_prefix: str, separator: str | None
) -> tuple[Dialect, Callable[[Line], Line]]:
    """Return the dialect of `head`, and a function that sets `has_id` on a line that is a row with an id."""
    try:
        dialect = detect_dialect(head, header, key_prefix, separator)
    except InputError as error:
        # If every id starts with #, only the header is left.
        if sum(not line.is_comment for line in head) > _MAX_HEADER_LINE_COUNT:
            raise
        marked = [line._replace(has_id=bool(_ID.match(line.text))) for line in head]
        if not any(line.has_id for line in marked):
            raise
        dialect = detect_dialect(marked, header, key_prefix, separator)
        if 0 in dialect.numeric_indices:
            raise error from None
    first_cells = [
        line.split_cells(dialect.separator)[0]
        for line in [line for line in head if line.number >= dialect.first_data_line][:_SAMPLE_LINE_COUNT]
        if not line.is_comment
    ]
    name = dialect.names[0] if dialect.names else None
    has_id_header = name is not None and (
        not name or bool(ID_HEADER.fullmatch(name) or PANDAS_INDEX.fullmatch(name))
    )

    def mark_id(line: Line) -> Line:
        if not (line.is_comment and _ID.match(line.text) and has_row_shape(line, dialect)):
            return line
        cell = line.split_cells(dialect.separator)[0]
        if 0 in dialect.numeric_indices:  # in a feature column, # disables the row
            has_id = (
                has_id_header and bool(NUMBER_SIGN_ID.fullmatch(cell)) and all(map(is_integer, first_cells))
            )
        else:  # as it does before a value that other rows have, which is a class and no id
            has_id = cell[1:] not in first_cells
        return line._replace(has_id=has_id)

    marked = list(map(mark_id, head))
    if any(line.has_id for line in marked):
        return detect_dialect(marked, header, key_prefix, dialect.separator), mark_id
    return dialect, mark_id


def has_row_shape(line: Line, dialect: Dialect) -> bool:
    """Return whether `line` has a value or a missing value in each numeric column after the first."""
    cells = line.split_cells(dialect.separator)
    if len(cells) < dialect.min_width or any(cells[dialect.width :]):
        return False
    values = [cells[index] for index in dialect.numeric_indices if index]
    return any(map(is_value, values)) and all(is_value(cell) or is_missing(cell) for cell in values)
