import io
from decimal import Decimal, localcontext
from functools import partial

import numpy as np
import pandas as pd
import pytest

from mlbench.errors import MemoryLimitError
from mlbench.io.csv import cells, reader
from mlbench.io.read_dataset import read_dataset


def split_text(text, is_numeric):
    return cells.split_cells(partial(io.BytesIO, text.encode()), 0, ord(","), np.array(is_numeric), ".")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("block_bytes", [1, 1000, 1 << 19])
def test_numbers_are_correctly_rounded_at_any_block_size(monkeypatch, line_end, block_bytes):
    monkeypatch.setattr(cells, "_BLOCK_BYTES", block_bytes)
    rng = np.random.default_rng(0)
    values = (rng.normal(size=100) * 10.0 ** rng.integers(-320, 300, 100)).tolist()
    with localcontext(prec=800):
        midpoints = [(Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2 for value in values]
    rows = [
        [repr(value), f"{value:.18e}", f" {value:.4f} ", str(midpoint), f"{midpoint:.25e}"]
        for value, midpoint in zip(values, midpoints, strict=True)
    ]
    text = line_end.join(",".join([*row, f"é{index}"]) for index, row in enumerate(rows))
    matrix, (labels,) = split_text(text, [True] * 5 + [False])
    assert matrix.tolist() == [list(map(float, row)) for row in rows]
    assert labels.to_pylist() == [f"é{index}" for index in range(100)]


@pytest.mark.parametrize(
    "row", ["", "1", "1,", "1,2,3", "1,2,3\n4", "1,-", "1,.", "1,1.2.3", "1,1e", "1,2 3", "1,2\r3", "#1,2"]
)
def test_irregular_row_is_detected(row):
    with pytest.raises(cells.IrregularTextError):
        split_text(f"1,2\n{row}\n3,4\n", [True, True])


@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "decimal": ","}, {"quoting": 2, "lineterminator": "\r\n"}]
)
def test_regular_file_is_parsed_directly_and_as_line_by_line(tmp_path, monkeypatch, options):
    rng, path = np.random.default_rng(0), tmp_path / "data.csv"
    frame = pd.DataFrame(
        {
            "label": np.arange(30) % 3,
            "x": rng.random(30),
            "step": range(0, 90, 3),
            "time": ["2020-01-01T10:00", "2020-01-02T11:30"] * 15,
            "y": rng.integers(9, size=30),
            "flag": rng.random(30) < 0.5,
            "serial": 2**58 + rng.integers(99, size=30),
            "z": rng.integers(9, size=30),
        }
    )
    frame.to_csv(path, **options)
    irregular_path = tmp_path / "irregular.csv"
    irregular_path.write_bytes(path.read_bytes() + b"# the end\n")
    datasets = [read_dataset(irregular_path, exclude=["serial", "z"])]
    monkeypatch.delattr(reader, "parse_irregular_rows")
    datasets.append(read_dataset(path, exclude=["serial", "z"]))
    for data in datasets:
        assert np.array_equal(data.points, frame[["x", "y"]]) and np.array_equal(data.target, frame.label)
        for name in ("step", "time", "flag", "serial", "z"):
            assert repr(data.labels[name].tolist()) == repr(frame[name].tolist())


def test_late_integer_beyond_float64_keeps_its_digits(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x,code\n" + "0.5,7\n" * 300 + f"1.5,{2**53 + 1}\n")
    assert int(read_dataset(path, exclude="code").labels["code"][-1]) == 2**53 + 1


def test_matrix_beyond_the_memory_limit_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "data.csv"
    path.write_text("0.5,1.5\n" * 100)
    monkeypatch.setattr("mlbench.runtime.memory.get_memory_limit", lambda: 1599)
    with pytest.raises(MemoryLimitError, match=r"data\.csv: its matrix needs"):
        read_dataset(path)
