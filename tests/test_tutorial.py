import re

import numpy as np
import pandas as pd
import pytest
from installation import install_wheel
from tutorial_steps import extract_code_blocks, run_tutorial

import mlbench


def test_tutorial_runs_from_wheel_with_documented_results(tmp_path):
    python, empty = install_wheel(tmp_path), tmp_path / "empty"
    empty.mkdir()
    output, paper = run_tutorial(empty, python), empty / "paper"
    assert extract_code_blocks("yaml")[0] in (paper / "study.yaml").read_text()
    assert extract_code_blocks("py")[0].partition("    ...")[0] in (paper / "mine.py").read_text()

    frame = mlbench.load(paper / "results")
    assert frame["status"].tolist() == ["ok"] * 80 and "after 96 tuning trials" in output
    assert "The display_names key" not in output
    tuning_seeds = mlbench.load(paper / "results", include_tuning=True).query("phase == 'tuning'")["seed"]
    assert set(tuning_seeds) == {-1, -2} and set(frame["seed"]) == set(range(5))
    assert frame.query("embedding == 'hop_isomap'")["geodesic_stress"].median() < 0.03
    ltsa = frame.query("embedding == 'ltsa'")
    assert ltsa["affine_geodesic_stress"].median() < 0.03 < ltsa["geodesic_stress"].min()

    overview, spaces, figure, caption = re.findall(r"\{(results/.*)\}", (paper / "paper.tex").read_text())
    for path in (f"{overview}.tex", f"{spaces}.tex"):
        latex = (paper / path).read_text()
        assert "Hop Isomap (ours)" in latex and "Swiss roll" in latex and "held-out" in latex
        assert r"hop\_isomap" not in latex and "Best of several settings" not in latex
    assert re.search(r"auto \(\d+", (paper / f"{spaces}.tex").read_text())
    assert "Tuned for each data set by Stress" in (paper / caption).read_text()
    assert (paper / f"{figure}.pdf").is_file() and (paper / "diagnosis.png").is_file()

    means = (
        frame.query("manifold == 'strip' and embedding == 'isomap'").groupby("n")["geodesic_stress"].mean()
    )
    rates = pd.read_csv(paper / "results/report/tables/paper-convergence.csv").set_index(["method", "score"])
    expected_slope = np.polyfit(np.log(means.index.to_numpy(float)), np.log(means), 1)[0]
    assert rates.loc[("Isomap", "geodesic_stress"), "slope"] == pytest.approx(expected_slope)
    assert re.findall(r"^(Collapsed|Not collapsed)", output, re.M)[-2:] == ["Collapsed", "Not collapsed"]
