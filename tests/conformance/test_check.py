"""`mlbench check` reports each kind of contract violation, and passes valid plugins."""

import subprocess
import sys
import textwrap

import pytest

from mlbench.cli import main

PREAMBLE = """
import numpy as np
import mlbench
from scipy.spatial import cKDTree

def pca(points, dim):
    centred = points - points.mean(axis=0)
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:dim].T

def search(points):
    distances, indices = cKDTree(points).query(points, 11)
    return indices[:, 1:], distances[:, 1:]

class Arc(mlbench.Manifold):
    bounds = [(0, 3)]
    def embed(self, u):
        return np.hstack([np.cos(u), np.sin(u)])
    def geodesic(self, start, end):
        return abs(start - end)[:, 0]
"""
LOWER = 'metric(scores={"gap": mlbench.Score(0, np.inf, "lower")})'
GAP = "np.mean(search(points)[0][:, 0] != search(coordinates)[0][:, 0])"


def make_function_source(kind, inputs, body):
    return f"@mlbench.{kind}\ndef mine({inputs}):\n    'Mine.'\n    {body}\n"


def make_manifold_source(body):
    return f"@mlbench.manifold\nclass Mine(Arc):\n    'Mine.'\n{textwrap.indent(body, '    ')}\n"


@pytest.fixture
def run_check(tmp_path, capsys):
    def run(source, *arguments):
        (tmp_path / "mine.py").write_text(PREAMBLE + source)
        status = main(["check", str(tmp_path / "mine.py"), *arguments])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    "source",
    [
        make_function_source("embedding", "points, dim", "return pca(points, dim)"),
        make_function_source(
            "embedding", "points, dim, rng", "return points @ rng.normal(size=(points.shape[1], dim))"
        ),
        make_function_source("neighbors", "points", "return search(points)"),
        make_function_source("kernel", "graph", "return 1 / (1 + graph.distances / graph.distances.mean())"),
        make_function_source("denoise", "points", "return points[search(points)[0]].mean(axis=1)"),
        make_function_source("selection", "dim", "return range(1, dim + 1)"),
        make_function_source("refinement", "coordinates", "return coordinates / coordinates.std(axis=0)"),
        make_function_source(LOWER, "points, coordinates", f"return {{'gap': {GAP}}}"),
        make_manifold_source("pass"),
        "from sklearn.manifold import Isomap\nmlbench.from_estimator(Isomap(n_neighbors=10))",
    ],
)
def test_check_passes_valid_plugin(run_check, source):
    status, output = run_check(source)
    assert (status, "WRONG" in output) == (0, False), output


VIOLATIONS = {
    "rows for 300 points": make_function_source("embedding", "points, dim", "return pca(points, dim)[1:]"),
    "must return dim=1": make_function_source("embedding", "points", "return pca(points, 2)"),
    "NaN": make_function_source("embedding", "points, dim", "return pca(points, dim) * np.nan"),
    "ZeroDivisionError in mine.py, line 23 (`return 1 / 0`)": make_function_source(
        "embedding", "points", "return 1 / 0"
    ),
    "SystemExit": make_function_source("embedding", "points", "raise SystemExit(0)"),
    "writes to an input": make_function_source(
        "embedding", "points, dim", "points -= 1; return pca(points, dim)"
    ),
    "It modified an input": make_function_source(
        "embedding",
        "points, dim",
        "points.base.flags.writeable = True; points.base[0] += 1; return pca(points, dim)",
    ),
    "Ask for the input `rng`": make_function_source(
        "embedding", "points, dim", "return points @ np.random.rand(3, dim)"
    ),
    "same coordinates": make_function_source(
        "embedding", "points, dim", "return np.ones((len(points), dim))"
    ),
    "in the order given": make_function_source("embedding", "points, dim", "return pca(points, dim)[::-1]"),
    "Derive every length": make_function_source(
        "embedding", "points, dim", "return np.tanh(pca(points, dim))"
    ),
    "Centre the points": make_function_source(
        "embedding", "points, dim", "return pca(points / np.linalg.norm(points, axis=1)[:, None], dim)"
    ),
    "ground truth": make_function_source("embedding", "data", "return data.chart"),
    "Did you mean points": make_function_source("embedding", "point", "return point"),
    "squared distances": make_function_source("neighbors", "points", "i, d = search(points); return i, d**2"),
    "multiplied by 1e6": make_function_source("kernel", "graph", "return np.exp(-graph.distances)"),
    "not negative": make_function_source("kernel", "graph", "return -graph.distances"),
    "keep all 3": make_function_source("denoise", "points", "return points[:, :2]"),
    "indices from 1": make_function_source("selection", "dim", "return range(dim)"),
    "must return dim=2": make_function_source("refinement", "coordinates", "return coordinates[:, :1]"),
    "dict of floats": make_function_source("metric", "coordinates", "return 0.5"),
    "declared better when higher": make_function_source(
        LOWER.replace("lower", "higher"), "points, coordinates", f"return {{'gap': {GAP}}}"
    ),
    "one coordinate is constant": make_function_source(
        "metric",
        "coordinates",
        "return {'r': float(coordinates[:, 0].std()) / float(coordinates[:, 1].std())}",
    ),
    "share goes from": make_function_source(
        "metric", "points", "return {'share': (search(points)[1] < 0.1).mean()}"
    ),
    "cuts across": make_manifold_source(
        "def geodesic(self, a, b): return np.linalg.norm(self.embed(a) - self.embed(b), axis=1)"
    ),
    "times the chord": make_manifold_source("def geodesic(self, a, b): return 2 * abs(a - b)[:, 0]"),
    "one way and": make_manifold_source("def geodesic(self, a, b): return (a - b)[:, 0] % 7"),
    "third point": make_manifold_source("def geodesic(self, a, b): return (abs(a - b) + (a - b) ** 4)[:, 0]"),
    "`chart` stretches": make_manifold_source("def chart(self, u): return u**2"),
    "after 0": make_manifold_source("def spectrum(self, count): return np.arange(count) ** 2"),
    "different points": make_manifold_source(
        "def sample(self, n, sampling, rng): return np.random.rand(n, 1)"
    ),
    "density is lower": make_manifold_source(
        "def embed(self, u): return u**2\ndef sample(self, n, sampling, rng): return rng.random((n, 1))"
    ),
    "SyntaxError": "def broken(:\n",
    "defines no plugin": "",
}


@pytest.mark.parametrize("message", VIOLATIONS)
def test_check_reports_violation(run_check, message):
    status, output = run_check(VIOLATIONS[message])
    assert (status, message in output) == (1, True), output


def test_check_compares_chaotic_method_by_score(run_check):
    perturbation = "0.01 * y.std() * np.sin(1e9 * y / y.std())"
    status, output = run_check(
        make_function_source("embedding", "points, dim", f"y = pca(points, dim); return y + {perturbation}")
    )
    assert (status, "compared by score" in output) == (0, True)
    status, output = run_check(
        make_function_source(
            "embedding", "points, dim", f"y = np.sin(pca(points, dim)); return y + {perturbation}"
        )
    )
    assert (status, "of each point's neighbours" in output) == (1, True)


def test_check_ignores_builtin_plugins(tmp_path):
    (tmp_path / "mine.py").write_text("import mlbench\nmlbench.sample('strip')\n")
    command = [sys.executable, "-m", "mlbench", "check", "mine.py"]
    assert "defines no plugin" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_check_exits_zero_on_warnings(run_check):
    status, output = run_check("@mlbench.metric\ndef mine(points):\n    return {'size': len(points)}\n")
    assert status == 0
    assert "no docstring" in output and "No table can rank by size" in output


def test_check_binds_given_parameters(run_check):
    source = make_function_source(
        "embedding", "points, dim, *, shrink: float", "return shrink * pca(points, dim)"
    )
    assert "needs embedding.shrink" in run_check(source)[1]
    assert run_check(source, "embedding.shrink=2")[0] == 0
    assert run_check(source, "embedding.shrink=0")[0] == 1
    assert run_check(source, "embedding.shrunk=2")[0] == 2


def test_check_exits_two_for_missing_file(tmp_path):
    assert main(["check", str(tmp_path / "absent.py")]) == 2
