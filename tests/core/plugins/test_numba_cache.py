"""numba's disk cache never serves outdated machine code, and needs no writable installation."""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import mlbench
from mlbench import geometry
from mlbench.core.plugins import loader
from mlbench.core.plugins.import_graph import Module
from mlbench.runtime import parallel
from mlbench.study.plugin_scope import isolate_plugins

PLUGIN = """
import numba
import mlbench
from scale_helper import OFFSET, get_scale

@numba.njit(cache=True)
def compute_factor():
    return get_scale() + OFFSET

@mlbench.embedding
def scaled(points):
    mlbench.record(factor=compute_factor(), cache_hits=len(compute_factor.stats.cache_hits))
    return points[:, :2]
"""
HELPER = "import numba\nOFFSET = {}\n@numba.njit\ndef get_scale():\n    return {}\n"
KERNEL = """
from mlbench.geometry.probe_helper import get_width
from mlbench.runtime.parallel import compile_kernel

@compile_kernel(error_model="numpy")
def compute_area():
    return 10 * get_width()
"""
KERNEL_HELPER = """
from mlbench.geometry import probe_constants
from mlbench.runtime.parallel import compile_kernel

@compile_kernel
def get_width():
    return probe_constants.WIDTH
"""
# Without its capabilities, root obeys file modes like any other user.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []


def write_plugin(directory, offset, scale):
    (directory / "mine.py").write_text(PLUGIN)
    (directory / "scale_helper.py").write_text(HELPER.format(offset, scale))
    return directory / "mine.py"


def test_edited_helper_is_recompiled_and_unchanged_code_is_cached(tmp_path, square):
    observed = []
    for offset, scale in ((10, 1), (10, 2), (20, 2), (20, 2)):
        with isolate_plugins():
            loader.load_plugin_file(write_plugin(tmp_path, offset, scale))
            chosen = mlbench.embed(square, "scaled").chosen
        observed.append((chosen["embedding.factor"], chosen["embedding.cache_hits"]))
    assert observed == [(11, 0), (12, 0), (22, 0), (22, 1)]


def test_study_runs_the_edited_helper(tmp_path):
    arguments = ["manifold=strip", "n=30", "embedding=scaled", "metrics=[]", "jobs=1"]
    for scale in (1, 2):
        plugin_file = write_plugin(tmp_path, 10, scale)
        frame = mlbench.run(*arguments, plugins=[plugin_file], results=tmp_path / "results")
        assert frame["chosen.embedding.factor"].tolist() == [10 + scale]


def test_cached_function_compiles_on_a_worker_without_its_source_file(tmp_path):
    source = b"import numba\n@numba.njit(cache=True)\ndef get_answer():\n    return 42\n"
    with isolate_plugins():
        loader.register_module_sources(
            {"remote_helper": Module(tmp_path / "absent" / "remote_helper.py", source)}
        )
        assert importlib.import_module("remote_helper").get_answer() == 42


def test_compile_kernel_recompiles_when_an_indirectly_imported_constant_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(geometry, "__path__", [*geometry.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "probe_kernel.py").write_text(KERNEL)
    (tmp_path / "probe_helper.py").write_text(KERNEL_HELPER)
    observed = []
    for width in (1, 2, 2):
        (tmp_path / "probe_constants.py").write_text(f"WIDTH = {width}\n")
        importlib.invalidate_caches()
        parallel._hash_imported_modules.cache_clear()  # as in a new process
        kernel = importlib.import_module("mlbench.geometry.probe_kernel").compute_area
        observed.append((kernel(), len(kernel.stats.cache_hits)))
        for name in ("probe_kernel", "probe_helper", "probe_constants"):
            delattr(geometry, name)
            del sys.modules[f"mlbench.geometry.{name}"]
    assert observed == [(10, 0), (20, 0), (20, 1)]


@pytest.mark.skipif(os.getuid() == 0 and not shutil.which("setpriv"), reason="root needs setpriv")
def test_read_only_installation_without_a_writable_home():
    program = (
        "import mlbench.cli, os, matplotlib; import mlbench.geometry.graphs.shortest_paths;"
        "matplotlib.get_configdir();"
        "assert mlbench.cli.main(['list', 'embedding']) == 0;"
        "print(oct(os.stat(os.path.dirname(os.environ['NUMBA_CACHE_DIR'])).st_mode))"
    )
    with tempfile.TemporaryDirectory() as name:  # unlike tmp_path, it removes read-only directories
        root = Path(name)
        shutil.copytree(
            Path(mlbench.__file__).parent, root / "mlbench", ignore=shutil.ignore_patterns("*.nb?")
        )
        (root / "tmp").mkdir()
        for directory in (root, *root.rglob("*/")):
            directory.chmod(0o1777 if directory == root / "tmp" else 0o555)
        process = subprocess.run(
            [*UNPRIVILEGED_PREFIX, sys.executable, "-c", program],
            cwd=root,
            env={"HOME": str(root / "absent"), "TMPDIR": str(root / "tmp"), "PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )
        assert (process.returncode, process.stderr) == (0, "")
        assert "isomap" in process.stdout and process.stdout.endswith("0o40700\n")
        assert list((root / "tmp").iterdir()) == []
