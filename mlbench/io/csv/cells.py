"""Splitting of delimited text into a matrix of numbers and columns of strings, by blocks of lines.

NumPy finds the separators, and Arrow converts the cells in place, with correct rounding. The numbers are
then in row-major order. Arrow's own CSV reader returns columns, and takes twice as long on a wide table.
"""

import io
from typing import Any

import numpy as np
lazy import pyarrow
lazy from pyarrow import compute

from mlbench.io.compression import StreamOpener
from mlbench.runtime.memory import require_memory
from mlbench.validation import Array
lazy from mlbench.runtime.parallel import map_blocks

Strings = Any  # an Arrow array

_BLOCK_BYTES = 1 << 20  # so that a block stays in the cache
_CR, _LF = b"\r\n"
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")


class IrregularTextError(Exception):
    """The text is not one line per row, with one cell per column and plain numbers in the numeric ones."""


def split_cells(
    open_stream: StreamOpener, offset: int, separator: int, is_numeric: Array, mark: str
) -> tuple[Array, list[Strings]]:
    """Return the columns flagged in `is_numeric` as one float64 matrix, and each other column as strings.

    The UTF-8 text starts at byte `offset`. `separator` is a byte, and quotes do not escape it.
    """
    bounds = _find_block_bounds(open_stream, offset)

    def read_block(index: int) -> bytes:
        with open_stream() as stream:
            stream.seek(bounds[index])
            text = stream.read(bounds[index + 1] - bounds[index])
        return text if index < len(bounds) - 2 else text.rstrip(b"\r\n") + b"\n"

    def count_lines(index: int, _: int) -> int:
        return int(np.count_nonzero(np.frombuffer(read_block(index), np.uint8) == _LF))

    def parse_block(index: int, _: int) -> Strings:
        text, rows = read_block(index), matrix[first_rows[index] : first_rows[index + 1]]
        offsets = _find_cell_offsets(text, separator, len(rows), len(is_numeric))
        numbers = text.translate(_SWAPPED_MARKS) if mark == "," else text
        _parse_numbers(numbers, offsets, is_numeric, rows, may_be_padded=separator != ord(" "))
        indices = np.add.outer(len(is_numeric) * np.arange(len(rows)), np.flatnonzero(~is_numeric))
        return _take_cells(_wrap_cells(text, offsets), 2 * indices.ravel())

    first_rows = np.cumsum([0, *map_blocks(count_lines, len(bounds) - 1, 1)])
    row_count, text_width = int(first_rows[-1]), int(np.count_nonzero(~is_numeric))
    if not 0 < row_count * len(is_numeric) <= bounds[-1] + 1:  # before allocating the matrix
        raise IrregularTextError
    shape = row_count, len(is_numeric) - text_width
    require_memory(8 * shape[0] * shape[1], "its matrix", "Give a file with fewer rows or columns.")
    matrix = np.empty(shape)
    try:
        cells = pyarrow.concat_arrays(map_blocks(parse_block, len(bounds) - 1, 1))
        cells.validate(full=True)  # as UTF-8
    except pyarrow.ArrowInvalid:
        raise IrregularTextError from None
    return matrix, [
        _take_cells(cells, np.arange(index, len(cells), text_width)) for index in range(text_width)
    ]


def parse_plain_numbers(cells: Strings, mark: str) -> Array | None:
    """Return `cells` as int64, or else as float64, or None if one is not a plain number."""
    if mark == ",":
        if has_match(cells, r"\."):
            return None
        cells = compute.replace_substring(cells, ",", ".")
    for dtype in ("int64", "float64"):
        try:
            cells[:1].cast(dtype)  # a failing cast still visits every cell
            return np.from_dlpack(cells.cast(dtype)).copy()  # DLPack, because `to_numpy` imports pandas
        except pyarrow.ArrowInvalid:
            continue
    return None


def has_match(cells: Strings, pattern: str) -> bool:
    """Return whether one of `cells` contains the RE2 expression `pattern`."""
    return bool(compute.match_substring_regex(cells, pattern).true_count)


def _find_block_bounds(open_stream: StreamOpener, offset: int) -> list[int]:
    """Return the byte offsets at which blocks of whole lines start, and the size of the stream."""
    bounds = [offset]
    with open_stream() as stream:
        size = stream.seek(0, io.SEEK_END)
        while bounds[-1] < size:
            stream.seek(min(bounds[-1] + _BLOCK_BYTES, size))
            stream.readline()
            bounds.append(stream.tell())
    return bounds


def _find_cell_offsets(text: bytes, separator: int, row_count: int, width: int) -> Array:
    """Return the offsets that divide `text` into cells, at even indices, and the delimiters between them."""
    codes = np.frombuffer(text, np.uint8)
    is_delimiter = codes == separator
    is_delimiter |= codes == _LF
    ends = np.flatnonzero(is_delimiter)
    line_ends = ends[width - 1 :: width]
    if len(ends) != row_count * width or (codes[line_ends] != _LF).any():
        raise IrregularTextError
    offsets = np.empty(2 * len(ends) + 1, np.int64)
    offsets[0], offsets[1::2] = 0, ends
    np.add(ends, 1, out=offsets[2::2])
    offsets[2 * width - 1 :: 2 * width] -= codes[line_ends - 1] == _CR
    return offsets


def _wrap_cells(text: bytes, offsets: Array, is_valid: Array | None = None) -> Strings:
    """Return the pieces of `text` between `offsets` without a copy, null where `is_valid` is false."""
    bitmap = None if is_valid is None else pyarrow.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [bitmap, pyarrow.py_buffer(offsets), pyarrow.py_buffer(text)]
    return pyarrow.Array.from_buffers(pyarrow.large_string(), len(offsets) - 1, buffers)


def _parse_numbers(text: bytes, offsets: Array, is_numeric: Array, rows: Array, may_be_padded: bool) -> None:
    """Write the numeric cells of `text` to `rows`."""
    is_valid = np.zeros(2 * len(is_numeric), bool)
    is_valid[::2] = is_numeric
    cells = _wrap_cells(text, offsets, np.tile(is_valid, len(rows)))
    if may_be_padded and b" " in text:
        cells = compute.ascii_trim(cells, " ")
    values = np.frombuffer(cells.cast("float64").buffers()[1], count=len(cells)).reshape(len(rows), -1)
    values.take(np.flatnonzero(is_valid), axis=1, out=rows, mode="clip")  # other modes buffer `out`


def _take_cells(cells: Strings, indices: Array) -> Strings:
    # `pyarrow.array` imports pandas.
    buffers = [None, pyarrow.py_buffer(indices.astype(np.int64))]
    return cells.take(pyarrow.Array.from_buffers(pyarrow.int64(), len(indices), buffers))
