"""docs/real-data.md runs as written, and gives the results that it states."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_wine
from sklearn.manifold import trustworthiness
from sklearn.preprocessing import scale

import mlbench
from mlbench.cli import main
from mlbench.study.plugin_scope import isolate_plugins

PAGE = (Path(__file__).parents[1] / "docs" / "real-data.md").read_text(encoding="utf-8")


def test_page_runs_with_documented_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in re.findall(r"^```(py|sh)\n(.*?)^```", PAGE, re.M | re.S):
        if language == "py":
            exec(block, names)
        else:
            with isolate_plugins():
                assert main(shlex.split(block.replace("\\\n", ""))[1:]) == 0
    output = capsys.readouterr()
    assert "Ranked by knn_accuracy" in output.out
    assert "variance" not in output.err.partition("wine.csv: ")[2]  # `embed` standardizes the columns

    frame = mlbench.load()
    is_standardized = frame["manifold.preprocess"].astype(str).str.contains("standardize")
    rows = re.findall(r"^\| `\[(\w*)\]` \| `(\w+)` \| (\S+) \| (\S+) \|$", PAGE, re.M)
    assert len(rows) == 3
    for step, method, *expected in rows:
        (actual,) = frame[(is_standardized == bool(step)) & (frame["embedding"] == method)].itertuples()
        assert [f"{actual.knn_accuracy:.2f}", f"{actual.trustworthiness:.2f}"] == expected

    coordinates = names["embedding"].coordinates
    expected = trustworthiness(scale(load_wine().data), coordinates, n_neighbors=12)
    assert names["best"]["trustworthiness"] == pytest.approx(expected)
    exported = pd.read_csv("embedded.csv")
    assert exported[["id", "cultivar"]].equals(names["table"][["id", "cultivar"]])
    assert exported[["y1", "y2"]].to_numpy() == pytest.approx(coordinates)
    assert Image.open("best.png").size == Image.open("embedded.png").size

    trial = names["best"]["trial"]
    assert mlbench.load_embedding(trial[:10], study="wine").coordinates.tolist() == coordinates.tolist()
    with pytest.raises(mlbench.InputError, match="No trial's id"):
        mlbench.load_embedding("xyz")
    for path in Path("results/embeddings").glob("*.npz"):
        path.unlink()
    with pytest.raises(mlbench.InputError, match="cannot be read"):
        mlbench.load_embedding(trial)
