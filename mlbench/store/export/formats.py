"""Serialization of a frame to CSV, JSON or Parquet, at full precision."""

from typing import Any

import pandas as pd

from mlbench.store.schema import to_json as serialize_json

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """Return CSV without the index. A string that a spreadsheet would evaluate gets a leading apostrophe."""
    escaped = frame.rename(columns=_escape_formula)
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(
                index, pd.Series(map(_escape_formula, frame.iloc[:, index]), frame.index, dtype=object)
            )
    return escaped.to_csv(index=False, sep=separator, lineterminator="\n")


def to_json(frame: pd.DataFrame) -> str:
    """Return a JSON list with one object per row. A missing value is null."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return "[\n" + ",\n".join(map(serialize_json, rows)) + "\n]\n"


def to_parquet(frame: pd.DataFrame) -> bytes:
    """Return Parquet bytes. A column has one type, so one that mixes numbers and "auto" becomes strings."""
    mixed_dtypes = {
        name: "string" for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)
    }
    return frame.astype(mixed_dtypes).to_parquet(index=False)


def _escape_formula(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A bare carriage return is not quoted on every Python, and would start a new row.
    text = value.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
