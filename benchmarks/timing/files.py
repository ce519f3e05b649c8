"""The rows that time the reading of a wide CSV file."""

from functools import partial

import numpy as np
import pyarrow
from pyarrow import csv

from timing.calls import measure_calls
from timing.datasets import SEED
from timing.discrepancies import compute_max_difference
from timing.row import Row

ROW_COUNT, COLUMN_COUNT = 50_000, 784


def _sample_pixels(rng, shape):
    """Sample integers up to 255, of which four in five are 0, as in images of digits."""
    return rng.integers(256, size=shape) * (rng.random(shape) < 0.2)


def _write_csv(directory, sample_columns, n):
    rng, path = np.random.default_rng(SEED), directory / f"{n}.csv"
    columns = {f"x{index}": column for index, column in enumerate(sample_columns(rng, (COLUMN_COUNT, n)))}
    table = pyarrow.table(columns | {"label": rng.choice(["shirt", "coat", "sandal"], n)})
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    return {"path": str(path)}


def _measure_reading(sample_columns, directory, include_peers):
    make_input = partial(_write_csv, directory, sample_columns)
    ours, peers = ("read_csv", {}), {"`pandas.read_csv`": ("read_csv_pandas", {})}
    return measure_calls(directory, include_peers, make_input, ROW_COUNT, ours, peers, compute_max_difference)


ROWS = [
    Row(
        f"csv-{key}",
        f"A CSV of {ROW_COUNT:,} x {COLUMN_COUNT} {description}, with a text column",
        1,
        partial(_measure_reading, sample_columns),
    )
    for key, description, sample_columns in (
        ("pixels", "pixels", _sample_pixels),
        ("doubles", "17-digit numbers", lambda rng, shape: rng.normal(size=shape)),
    )
]
