"""File extensions by format, and the errors that the formats' libraries raise for a corrupt file."""

import csv
import zipfile
import zlib

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
CORRUPTION_ERRORS = (
    ValueError,
    OSError,
    EOFError,
    IndexError,
    TypeError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
)
