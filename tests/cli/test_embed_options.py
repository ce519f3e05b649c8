"""`mlbench embed --keep`, `--plot` and `--color`."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

from mlbench.cli import main

IDS = ["007", "=1+1", 'a,"b"', *(f"s{row}" for row in range(27))]


@pytest.fixture(autouse=True)
def write_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).normal(size=(30, 3))
    with Path("data.csv").open("w", newline="") as file:
        rows = [[IDS[row], f"{row:04}", *points[row], row % 2] for row in range(30)]
        csv.writer(file).writerows([["name", "id", "a", "b", "c", "label"], *rows])


def test_kept_columns_stay_text(capsys):
    assert main(["embed", "data.csv", "embedding=pca", "--keep", "all"]) == 0
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["name", "id", "label", "y1", "y2"]
    assert [row[:3] for row in rows[:3]] == [
        ["007", "0000", "0"],
        ["'=1+1", "0001", "1"],
        ['a,"b"', "0002", "0"],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keep", "lable"], "label"),
        (["--keep", "a"], "manifold.exclude"),
        (["--keep", "id", "-o", "out.npy"], "only numbers"),
        (["--plot", "out.bmp"], ".png"),
        (["--plot", "out.png", "--color", "nam"], "name"),
        (["--color", "label"], "--plot"),
    ],
)
def test_invalid_options_write_nothing(options, message, capsys):
    assert main(["embed", "data.csv", "embedding=pca", *options]) == 2
    output = capsys.readouterr()
    assert message in output.err.splitlines()[-1]
    assert not output.out and not list(Path().glob("out.*"))
