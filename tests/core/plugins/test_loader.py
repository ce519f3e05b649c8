"""Plugins from the user's files and from installed packages."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
from processes import run_cli

import mlbench
from mlbench import InputError
from mlbench.core.plugins import registry
from mlbench.core.plugins.import_graph import Module
from mlbench.core.plugins.loader import load_plugin_file, register_module_sources
from mlbench.study.planning.code_hash import CodeIndex
from mlbench.study.plugin_scope import isolate_plugins
from mlbench.study.prepare import prepare_study

PLUGIN = "import mlbench\n{imports}\n@mlbench.embedding\ndef {name}(points):\n    return points\n"


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def read_plugin_code(file):
    with isolate_plugins():
        (plugin,) = load_plugin_file(file)
        return CodeIndex().get_code(plugin)


def test_the_hash_follows_imports_through_packages_and_nothing_else(tmp_path):
    file = write_file(
        tmp_path / "mine.py", PLUGIN.format(imports="from lab.tools import a\nimport sklearn", name="mine")
    )
    write_file(tmp_path / "lab/tools/__init__.py", "")
    write_file(tmp_path / "lab/tools/a.py", "def f():\n    from . import b\n")
    write_file(tmp_path / "lab/tools/b.py", "X = 1\n")
    first = read_plugin_code(file)
    assert "sklearn" in first.libraries

    write_file(tmp_path / "lab/tools/unused.py", "X = 1\n")
    assert read_plugin_code(file.rename(tmp_path / "renamed.py")).digest == first.digest
    write_file(tmp_path / "lab/tools/b.py", "X = 2\n")
    assert read_plugin_code(tmp_path / "renamed.py").digest != first.digest


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ("import lab.tools", "return lab.tools.f()"),
        ("", "from lab import tools"),
        ("", "import lab.tools, missing.part"),
        ("from lab.tools import f", "return f()"),
        ("tools = by_hand()", "return tools.f()"),
    ],
)
def test_a_notebooks_function_is_hashed_with_the_modules_that_it_reaches(tmp_path, monkeypatch, top, inside):
    def import_dynamically():
        spec = importlib.util.spec_from_file_location("unlisted", tmp_path / "lab/tools.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    def compute_digest(value):
        write_file(tmp_path / "lab/tools.py", f"def f():\n    return {value}\n")
        importlib.invalidate_caches()
        cell = f"import mlbench\n{top}\n@mlbench.embedding\ndef mine(points):\n    {inside}\n"
        try:
            exec(cell, {"__name__": "__main__", "by_hand": import_dynamically})
            return CodeIndex().get_code(registry.find_plugin("embedding", "mine")).digest
        finally:
            for name in ("lab", "lab.tools"):
                sys.modules.pop(name, None)

    monkeypatch.syspath_prepend(tmp_path)
    assert compute_digest(1) == compute_digest(1) != compute_digest(22)


def test_a_notebooks_metric_takes_its_version_from_its_shared_functions_and_scores():
    def compute_version(value, better):
        cell = (
            f"@mlbench.shared\ndef size(points):\n    return {{'n': {value}}}\n"
            f"@mlbench.metric(scores={{'n': mlbench.Score(0, 9, {better!r})}})\n"
            "def mine(size):\n    return size\n"
        )
        exec(cell, {"__name__": "__main__", "mlbench": mlbench})
        ((trial,),) = prepare_study(["embedding=pca", "metrics=[mine]"]).iterate_batches()
        return trial.compute_metric_version("mine")

    assert (
        len(
            {
                compute_version(1, "lower"),
                compute_version(1, "lower"),
                compute_version(2, "lower"),
                compute_version(1, "higher"),
            }
        )
        == 3
    )


def test_a_plugin_in_a_helper_belongs_to_the_file_that_imports_it(tmp_path):
    write_file(tmp_path / "methods.py", PLUGIN.format(imports="", name="indirect"))
    file = write_file(tmp_path / "everything.py", "import methods\n")
    assert read_plugin_code(file).plugin_file == file
    assert "indirect" not in registry.list_plugin_names("embedding")


def test_module_edited_after_import_raises_until_reloaded(tmp_path, monkeypatch):
    text = PLUGIN.format(imports="", name="mine").replace("points)", "points, *, by=1)")
    file = write_file(tmp_path / "edited_methods.py", text)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_methods")
    prepare_study(["embedding=mine"])
    write_file(file, text.replace("by=1", "by=25"))
    with pytest.raises(InputError, match=r"reload\(edited_methods\)"):
        prepare_study(["embedding=mine"])
    importlib.reload(module)
    ((trial,),) = prepare_study(["embedding=mine"]).iterate_batches()
    assert trial.config["embedding.by"] == 25


def test_a_library_on_the_search_path_counts_by_version_and_a_local_build_by_content(tmp_path, monkeypatch):
    write_file(tmp_path / "target/lablib/__init__.py", "")
    about = tmp_path / "target/lablib-1.0.dist-info"
    write_file(about / "METADATA", "Metadata-Version: 2.1\nName: lablib\nVersion: 1.0\n")
    write_file(about / "RECORD", "lablib/__init__.py,sha256=one,0\n")
    monkeypatch.syspath_prepend(tmp_path / "target")
    file = write_file(tmp_path / "mine.py", PLUGIN.format(imports="import lablib", name="mine"))
    released = read_plugin_code(file)
    assert (released.libraries["lablib"], list(released.user_modules)) == ("1.0", ["mlbench_file_mine"])

    write_file(about / "direct_url.json", "{}")
    built = read_plugin_code(file)
    write_file(about / "RECORD", "lablib/__init__.py,sha256=two,0\n")
    assert read_plugin_code(file).digest != built.digest


def test_registering_sources_preserves_loaded_modules(tmp_path):
    package = {"lab": Module(tmp_path / "lab/__init__.py", b"", True)}
    with isolate_plugins():
        register_module_sources(package | {"lab.a": Module(tmp_path / "lab/a.py", b"X = 1")})
        importlib.import_module("lab.a")
        register_module_sources(package | {"lab.b": Module(tmp_path / "lab/b.py", b"")})
        assert __import__("lab.a").a.X == 1


@pytest.mark.parametrize("first_line", ["from __future__ import annotations", ""])
def test_signature_accepts_string_alias_and_lazy_annotations(tmp_path, first_line):
    text = (
        f"{first_line}\nimport mlbench\nlazy from pathlib import Path\ntype Whole = int\n"
        "@mlbench.embedding\ndef mine(points: NDArray[float], *, k: Whole = 1, file: Path = None): ...\n"
    )
    with isolate_plugins():
        (plugin,) = load_plugin_file(write_file(tmp_path / "mine.py", text))
    assert plugin.parameters["k"].type is int
    assert plugin.parameters["file"].resolve_paths("a.txt") == Path("a.txt")


def test_nested_type_aliases_are_expanded(tmp_path):
    text = (
        "import mlbench, pathlib, typing\ntype File = pathlib.Path\ntype Nest = int | list[Nest]\n"
        "type Whole = typing.Annotated[int, mlbench.Range(at_least=1)]\n@mlbench.embedding\n"
        "def mine(points, *, file: File | None = None, k: Whole | None = 1, ks: list[Whole] = (),"
        " nest: Nest = 0): ...\n"
    )
    with isolate_plugins():
        (plugin,) = load_plugin_file(write_file(tmp_path / "mine.py", text))
    assert plugin.parameters["file"].resolve_paths("a.txt") == Path("a.txt")
    assert plugin.parameters["nest"].bind([1, [2]], "nest") == [1, [2]]
    for name, value in (("k", 0), ("ks", [1, 0])):
        with pytest.raises(InputError, match="not allowed"):
            plugin.parameters[name].bind(value, name)


def test_undefined_parameter_type_raises(tmp_path):
    text = "import mlbench\n@mlbench.embedding\ndef mine(points, *, k: Whole = 1): ...\n"
    with isolate_plugins(), pytest.raises(InputError, match="'Whole' is not defined"):
        load_plugin_file(write_file(tmp_path / "mine.py", text))


def test_a_plugin_that_calls_built_in_ones_depends_on_them(tmp_path):
    plain = read_plugin_code(write_file(tmp_path / "a.py", PLUGIN.format(imports="", name="a")))
    calling = read_plugin_code(
        write_file(tmp_path / "b.py", PLUGIN.format(imports="from mlbench import embed", name="b"))
    )
    assert "mlbench_plugins.embeddings.isomap" in calling.installed.keys() - plain.installed.keys()
    aliased = write_file(tmp_path / "c.py", PLUGIN.format(imports="import mlbench as mb\nmb.embed", name="c"))
    assert read_plugin_code(aliased).installed == calling.installed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ndef f(:\n", "line 2: SyntaxError"),
        ("x = 1\n\nimport no_such_library\n", "line 3: ModuleNotFoundError"),
        ("raise SystemExit(4)\n", "line 1: SystemExit"),
        ("import mlbench\nmlbench.embedding('mine')", "needs a function with a name"),
        ("import mlbench\nmlbench.embedding(len, spectrl=True)", "Did you mean spectral"),
        ("import mlbench\nmlbench.metric(len, scores={'a': (0, 1)})", "mlbench.Score"),
        ("import mlbench\nmlbench.Score(0, 1, 'high')", '"higher"'),
        ("import mlbench\n@mlbench.embedding\ndef f(*, k: 'Gone' = 1): ...", "cannot be read"),
    ],
)
def test_load_error_names_the_line(tmp_path, text, message):
    with isolate_plugins(), pytest.raises(InputError, match=message):
        load_plugin_file(write_file(tmp_path / "mine.py", text))


def test_conflicting_plugin_or_helper_names_raise(tmp_path):
    def write_plugin(directory, name):
        write_file(tmp_path / directory / "helper.py", f"X = {directory!r}\n")
        return write_file(
            tmp_path / directory / f"{directory}.py", PLUGIN.format(imports="import helper", name=name)
        )

    with isolate_plugins(), pytest.raises(InputError, match="define embedding same"):
        prepare_study(["embedding=same"], [write_plugin("one", "same"), write_plugin("two", "same")])
    with isolate_plugins(), pytest.raises(InputError, match="different helpers named helper"):
        prepare_study(
            ["embedding=first,second"], [write_plugin("one", "first"), write_plugin("two", "second")]
        )
    assert "first" not in registry.list_plugin_names("embedding")


def test_entry_point_registers_its_plugins(tmp_path):
    write_file(tmp_path / "site/lab_methods.py", PLUGIN.format(imports="", name="from_lab"))
    write_file(
        tmp_path / "site/lab-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n"
    )
    write_file(tmp_path / "site/lab-1.0.dist-info/entry_points.txt", "[mlbench.plugins]\nlab = lab_methods\n")
    search = os.pathsep.join(
        [str(tmp_path / "site"), *(entry for entry in sys.path if Path(entry).is_absolute())]
    )
    arguments = ["run", "manifold=strip", "n=30", "embedding=from_lab", "metrics=[]"]
    run = run_cli(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": search})
    assert (run.returncode, run.stderr) == (0, "")
    assert "1 trial (1 ok)" in run.stdout
