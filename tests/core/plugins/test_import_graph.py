"""A stage's code hash covers every package that computes its result, and no other."""

from dataclasses import replace
from pathlib import Path

import pytest

import mlbench
from mlbench.core.plugins import registry
from mlbench.core.plugins.import_graph import Module
from mlbench.core.plugins.loader import load_plugin_file
from mlbench.study.planning.code_hash import CodeIndex
from mlbench.study.plugin_scope import isolate_plugins

PACKAGE_DIRECTORY = Path(mlbench.__file__).parent
DEPENDENCIES = [
    ("geometry/linalg/classical_mds.py", "embedding", "isomap"),
    ("geometry/neighbors/search_kernels.py", "neighbors", "knn"),
    ("geometry/graphs/all_pairs.py", "embedding", "isomap"),
    ("geometry/local/dimension.py", "embedding", "ltsa"),
    ("geometry/rep/collapse.py", "metric", "rep"),
    ("geometry/riemannian/dual_metric.py", "metric", "riemannian"),
    ("geometry/surfaces/curve_shortening.py", "manifold", "gaussian_bump"),
    ("core/neighborhoods.py", "metric", "rep"),
    ("core/plugins/binding.py", "embedding", "pca"),
    ("io/binary.py", "manifold", "file"),
    ("io/csv/reader.py", "manifold", "file"),
    ("runtime/parallel.py", "neighbors", "knn"),
    ("validation.py", "embedding", "pca"),
    ("pipeline/validate_outputs.py", "embedding", "pca"),
]


def simulate_edit(monkeypatch, relative_path):
    """Append a comment to each module that is read from `relative_path`, a file or a directory."""
    edited_path, read_module = PACKAGE_DIRECTORY / relative_path, Module.read
    assert edited_path.exists()

    def read_edited_module(path):
        module = read_module(path)
        is_edited = path.is_relative_to(edited_path)
        return replace(module, content=module.content + b"# edited\n") if is_edited else module

    monkeypatch.setattr(Module, "read", read_edited_module)


def compute_code_hashes(*plugins):
    code_index = CodeIndex()
    return [code_index.get_code(plugin).digest for plugin in plugins]


@pytest.mark.parametrize(("relative_path", "kind", "name"), DEPENDENCIES)
def test_editing_a_dependency_changes_the_code_hash(monkeypatch, relative_path, kind, name):
    plugin = registry.find_plugin(kind, name)
    original = compute_code_hashes(plugin)
    simulate_edit(monkeypatch, relative_path)
    assert compute_code_hashes(plugin) != original


@pytest.mark.parametrize(
    ("public_name", "relative_path"),
    [
        ("embed", "api/stages.py"),
        ("ManifoldEmbedding", "api/estimator.py"),
        ("riemannian_metric", "diagnosis/riemannian.py"),
        ("Surface", "geometry/surfaces/spline.py"),
    ],
)
def test_public_name_adds_its_modules_to_the_code_hash(monkeypatch, tmp_path, public_name, relative_path):
    path = tmp_path / "caller.py"
    path.write_text(f"import mlbench\n@mlbench.embedding\ndef caller(points):\n    mlbench.{public_name}\n")
    with isolate_plugins():
        (plugin,) = load_plugin_file(path)
        original = compute_code_hashes(plugin)
        simulate_edit(monkeypatch, relative_path)
        assert compute_code_hashes(plugin) != original


@pytest.mark.parametrize("directory", ["report", "cli"])
def test_editing_presentation_code_preserves_code_hashes(monkeypatch, directory):
    plugins = [None, *(registry.find_plugin(kind, name) for _, kind, name in DEPENDENCIES)]
    original = compute_code_hashes(*plugins)
    simulate_edit(monkeypatch, directory)
    assert compute_code_hashes(*plugins) == original
