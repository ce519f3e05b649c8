"""A run recomputes exactly the stages whose code or inputs changed."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import SPREAD_METRIC_SOURCE, pop_call_log, run_cli, write_plugins

import mlbench
from mlbench.cli import main

SCALED = """
from helper import FACTOR

@mlbench.embedding
def scaled(points, dim):
    note("scaled")
    return points[:, :dim] * FACTOR
"""
PLAIN = """
@mlbench.embedding
def plain(points, dim):
    note("plain")
    return points[:, :dim]
"""
SEARCH = """
@mlbench.neighbors
def ring(points):
    note("ring")
    following = (np.arange(len(points)) + 1) % len(points)
    return following[:, None], np.linalg.norm(points - points[following], axis=1)[:, None]

@mlbench.embedding
def stretched(points, graph, *, by: float = 1.0):
    note("stretched")
    return points * by * graph.distances.mean()
"""


def count_stored_rows(directory="results"):
    with closing(sqlite3.connect(f"{directory}/mlbench.db")) as database:
        return database.execute("SELECT count(*) FROM results").fetchone()[0]


def test_edit_invalidates_only_dependent_stages():
    Path("helper.py").write_text("FACTOR = 2\n")
    points = np.random.default_rng(0).random((30, 2))
    np.save("data.npy", points)
    files = [
        write_plugins(*plugin_file)
        for plugin_file in (("a.py", SCALED), ("b.py", PLAIN), ("m.py", SPREAD_METRIC_SOURCE))
    ]
    arguments = ["manifold=file", "manifold.path=data.npy", "metrics=[spread]", "jobs=1"]

    def run_study(methods="scaled,plain"):
        return mlbench.run(*arguments, f"embedding={methods}", plugins=files).set_index("embedding")

    first = run_study()
    assert pop_call_log() == ["plain", "scaled", "spread", "spread"]
    assert first.spread["scaled"] == pytest.approx(2 * points.std())

    pd.testing.assert_frame_equal(run_study("plain,scaled").loc[first.index], first)
    assert (pop_call_log(), count_stored_rows()) == ([], 2)

    Path("helper.py").write_text("FACTOR = 3\n")  # the same size, perhaps within the same second
    edited = run_study()
    assert pop_call_log() == ["scaled", "spread"]
    assert edited.spread["scaled"] == pytest.approx(3 * points.std())
    assert list(edited.code_version == first.code_version) == [False, True]
    assert list(edited.trial) == list(first.trial)
    assert (len(mlbench.load()), count_stored_rows()) == (2, 3)

    Path("helper.py").write_text("FACTOR = 2\n")
    assert run_study().spread["scaled"] == first.spread["scaled"]
    assert pop_call_log() == []

    write_plugins("b.py", PLAIN.replace("[:, :dim]", "[:, :dim] * 5"))
    assert run_study().spread["plain"] == pytest.approx(5 * points.std())
    assert pop_call_log() == ["plain", "spread"]

    write_plugins("m.py", SPREAD_METRIC_SOURCE.replace("std", "max"))
    assert run_study().spread["plain"] == pytest.approx(5 * points.max())
    assert pop_call_log() == ["spread", "spread"]

    write_plugins("m.py", SPREAD_METRIC_SOURCE.replace("std", "misspelt"))
    broken = run_study()
    assert (list(broken.status), pop_call_log()) == (["failed"] * 2, ["spread"] * 2)
    assert "spread" not in broken  # the earlier code's scores must not pass for this code's
    write_plugins("m.py", SPREAD_METRIC_SOURCE.replace("std", "max"))

    np.save("data.npy", points + 1)
    assert run_study().spread["scaled"] == pytest.approx(2 * (points.max() + 1))
    assert pop_call_log() == ["plain", "scaled", "spread", "spread"]


def test_results_survive_clean_corruption_and_move(capsys):
    files = [write_plugins("mine.py", SEARCH, SPREAD_METRIC_SOURCE)]
    arguments = ["manifold=strip", "n=40", "neighbors=ring", "embedding=stretched", "jobs=1"]

    def run_study(*overrides, results="results"):
        return mlbench.run(*arguments, *overrides, plugins=files, results=results)

    first = run_study("embedding.by=1,2", "metrics=[]")
    assert pop_call_log() == ["ring", "stretched", "stretched"]

    for file in Path("results/cache").iterdir():
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 0xFF
        file.write_bytes(content)
    assert list(run_study("embedding.by=3", "metrics=[]").status) == ["ok"]
    assert pop_call_log() == ["ring", "stretched"]

    stored = Path(f"results/embeddings/{first.embedding_key[0]}.npz")
    stored.write_bytes(b"")  # as after a power cut
    assert list(run_study("embedding.by=1,2", "metrics=[]").seconds) == list(first.seconds)
    assert (pop_call_log(), stored.stat().st_size > 0) == (["stretched"], True)

    assert main(["clean"]) == 0
    assert not Path("results/cache").exists()
    shutil.move("results", "moved here")
    scored = run_study("embedding.by=1,2", "metrics=[spread]", results="moved here")
    assert pop_call_log() == ["spread", "spread"]
    assert scored.spread[1] == pytest.approx(2 * scored.spread[0])
    assert list(scored.code_version) == list(first.code_version)
    assert (scored.seconds > first.seconds).all()
    assert count_stored_rows("moved here") == 3

    assert (
        main(
            [
                "plan",
                *arguments,
                "embedding.by=1,4",
                "metrics=[spread]",
                "--plugin=mine.py",
                "--results=moved here",
            ]
        )
        == 0
    )
    assert "2 trials, 1 stored, 1 to run" in capsys.readouterr().out


def test_script_without_main_guard_is_hashed_with_its_globals():
    script = """
        import functools, sys
        FACTOR = float(sys.argv[1])

        @functools.cache
        def factor():
            return FACTOR

        def scale(points):
            return points * factor() if "a" in {"a", "b", "c"} else None

        @mlbench.embedding
        def mine(points):
            note("mine")
            return scale(points)

        frame = mlbench.run("manifold=strip n=30 embedding=mine metrics=[spread]")
        print(frame.spread[0])
    """
    write_plugins("script.py", SPREAD_METRIC_SOURCE, script)

    def run_study(factor):
        return float(subprocess.check_output([sys.executable, "script.py", factor])), pop_call_log()

    std, called = run_study("1")
    assert called == ["mine", "spread"]
    assert run_study("1") == (std, [])
    assert run_study("2") == (2 * std, ["mine", "spread"])


LAZY_IMPORTS = {
    "module": ("import helper_1", "helper_1.factor()"),
    "function": ("from helper_2 import factor", "factor()"),
    "constant": ("from helper_3 import FACTOR", "FACTOR"),
    "submodule": ("import lab.tools", "lab.tools.FACTOR"),
}


def format_lazy_plugin(name):
    statement, factor = LAZY_IMPORTS[name]
    return f"""
        lazy {statement}
        type Whole = int

        @mlbench.embedding
        def {name}(points: Unimported):
            note("{name}")
            return scaled(points, {factor})

        def scaled(points, times: Whole):
            return points * Scale(times).times

        import dataclasses

        @dataclasses.dataclass
        class Scale:
            times: Unimported | None
    """


def assert_helper_edit_recomputes(names, sources=(), plugin_files=()):
    arguments = f"manifold=strip n=30 embedding={','.join(names)} metrics=[spread] jobs=1"
    call = f"mlbench.run({arguments!r}, plugins={list(plugin_files)!r})"
    write_plugins("script.py", *sources, call)
    Path("lab").mkdir()

    def run_study(value):
        for helper in ("helper_1.py", "helper_2.py", "helper_3.py", "lab/tools.py"):
            Path(helper).write_text(f"FACTOR = {value}\ndef factor(): return FACTOR\n")
        subprocess.run([sys.executable, "-B", "script.py"], check=True)
        assert pop_call_log() == sorted([*names, *["spread"] * len(names)])
        return mlbench.load().groupby("embedding").spread.max()

    spreads = run_study(1)
    assert run_study(2).to_dict() == {name: 2 * spreads[name] for name in names}


@pytest.mark.parametrize("name", LAZY_IMPORTS)
def test_lazily_imported_helper_of_a_script_is_hashed(name):
    assert_helper_edit_recomputes([name], sources=[SPREAD_METRIC_SOURCE, format_lazy_plugin(name)])


def test_lazily_imported_helper_of_a_plugin_file_is_hashed():
    # Each plugin has its own file and helper, so that no import hashes another's helper.
    files = [write_plugins(f"{name}_plugin.py", format_lazy_plugin(name)) for name in LAZY_IMPORTS]
    files.append(write_plugins("spread_plugin.py", SPREAD_METRIC_SOURCE))
    assert_helper_edit_recomputes(list(LAZY_IMPORTS), plugin_files=files)


def test_reproduce_detects_code_change():
    Path("helper.py").write_text("FACTOR = 2\n")
    write_plugins("mine.py", SCALED, SPREAD_METRIC_SOURCE)
    mlbench.run("manifold=strip n=30 embedding=scaled seed=0,1 metrics=[spread]", plugins=["mine.py"])
    assert main(["export", "--manifest", "--output", "manifest.json"]) == 0
    assert str(Path.cwd()) not in Path("manifest.json").read_text()
    pop_call_log()

    same = run_cli("reproduce", "manifest.json")
    assert (same.returncode, pop_call_log()) == (0, ["scaled", "scaled", "spread", "spread"])
    assert "2 scores of 2 trials agree" in same.stdout

    Path("helper.py").write_text("FACTOR = 2.001\n")
    Path("manifest.json").write_text(Path("manifest.json").read_text().replace(np.__version__, "1.0"))
    changed = run_cli("reproduce", "manifest.json")
    assert changed.returncode == 1
    for expected in ("spread was", "embedding scaled", f"numpy was 1.0 and is now {np.__version__}"):
        assert expected in changed.stdout


@pytest.mark.parametrize(
    "text", ["", "[]", '{"mlbench_manifest": 99}', '{"mlbench_manifest": 1, "trials": [1]}']
)
def test_reproduce_rejects_invalid_manifest(text, capsys):
    Path("manifest.json").write_text(text)
    assert main(["reproduce", "manifest.json"]) == 2
    assert "manifest.json" in capsys.readouterr().err


def test_worker_isolates_global_state_between_stages():
    careless = """
        import random, warnings
        OWN = np.random.default_rng(0)

        @mlbench.embedding
        def careless(points, *, step: int = 0):
            warnings.warn("harmless")
            assert Path("mine.py").exists()
            np.ones(1) / 0
            np.seterr(all="raise")
            os.chdir("results")
            return points * np.random.rand() * random.random() * OWN.random()
    """
    arguments = (
        "manifold=strip n=30 embedding=careless embedding.step=range(3) seed=0,1 metrics=[spread] jobs=1"
    )
    frame = mlbench.run(arguments, plugins=write_plugins("mine.py", careless, SPREAD_METRIC_SOURCE))
    assert list(frame.status) == ["ok"] * 6
    assert list(frame.groupby("seed").spread.nunique()) == [1, 1]
    plain = [mlbench.sample("strip", n=30, seed=seed).points.std() for seed in (0, 1)]
    factors = frame.groupby("seed").spread.first() / plain
    assert factors[0] != pytest.approx(factors[1])


def test_script_manifold_is_sent_to_workers():
    script = """
        @mlbench.manifold
        class Sheet(mlbench.Surface):
            side: float = 1.0
            bounds = (0, 1), (0, 1)

            def formula(self, u: Unimported, v):
                return self.side * u, self.side * v, 0 * u

        frame = mlbench.run("manifold=sheet manifold.side=1,3 n=60 embedding=pca metrics=[spread] jobs=1")
        print(frame.spread.max() / frame.spread.min())
    """
    write_plugins("script.py", SPREAD_METRIC_SOURCE, script)
    assert float(subprocess.check_output([sys.executable, "script.py"])) == pytest.approx(3)
