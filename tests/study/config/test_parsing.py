"""A config means what it says, or is refused."""

import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlbench import InputError
from mlbench.cli import main
from mlbench.pipeline.stages import build_pipeline
from mlbench.study.config.overrides import parse_overrides
from mlbench.study.config.run_config import read_run_config
from mlbench.study.plugin_scope import isolate_plugins
from mlbench.study.prepare import prepare_study
from mlbench.study.resolved_config import format_resolved_configs

SERVER = "http://127.0.0.1:5000"  # never contacted: these tests only prepare a call
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 10)
)


def write_files(files):
    for name, text in files.items():
        Path(f"{name}.yaml").parent.mkdir(exist_ok=True)
        Path(f"{name}.yaml").write_text(text, encoding="utf-8")


def prepare_paper(*overrides):
    with isolate_plugins():
        return prepare_study(["paper.yaml", *overrides])


def resolve_config(*overrides):
    with isolate_plugins():
        (request,) = prepare_study(["paper.yaml", *overrides]).requests.values()
        return {"name": request.study, **build_pipeline(request.settings).config}


@pytest.mark.parametrize("name_line", ["", "name: diffusion_maps\n"])
@pytest.mark.parametrize(
    "files",
    [
        {"paper": "defaults: [{embedding: diffusion_maps}]"},
        {"paper": "defaults: [{override /embedding: diffusion_maps}]"},
        {"paper": "defaults: [embedding/diffusion_maps]"},
        {"paper": "defaults: [{embedding: diffusion_maps}]\nembedding: diffusion_maps"},
        {"paper": "defaults: [base]", "base": "defaults: [{embedding: diffusion_maps}]"},
        {"paper": "defaults: [base, {override embedding: diffusion_maps}]", "base": "embedding: pca"},
        {
            "paper": "defaults: [base, {override embedding: diffusion_maps}]",
            "base": "defaults: [{embedding: pca}]",
        },
        {
            "paper": "defaults: [base, {override embedding: diffusion_maps}]",
            "base": "defaults: [{override embedding: pca}]",
        },
        {
            "paper": "defaults: [{experiment: one}]",
            "experiment/one": "# @package _global_\ndefaults: [{override /embedding: diffusion_maps}]",
        },
    ],
)
def test_group_file_is_applied(files, name_line):
    write_files({"embedding/diffusion_maps": f"{name_line}alpha: 0.25\n", **files})
    config = resolve_config()
    assert (config["embedding"], config["embedding.alpha"]) == ("diffusion_maps", 0.25)


@pytest.mark.parametrize("order", ["base, _self_", "_self_, base"])
def test_composition_matches_hydra(order):
    write_files(
        {
            "paper": f"defaults: [{order}, {{override neighbors: knn}}]\nn: 99\nmanifold: {{hole: 0.2}}",
            "base": "defaults: [{manifold: strip}, {neighbors: radius}, {optional kernel: absent}, _self_]"
            "\nn: 77",
            "manifold/strip": "defaults: [common]\nname: strip\nhole: 0.1",
            "manifold/common": "aspect: 3.5\nhole: 0.3",
            "neighbors/radius": "name: radius\nradius: 2",
            "neighbors/knn": "name: knn\nk: 7",
        }
    )
    with initialize_config_dir(config_dir=str(Path.cwd()), version_base="1.3"):
        expected = compose("paper")
    config = resolve_config()
    assert (config["n"], config["neighbors.k"]) == (expected.n, expected.neighbors.k)
    assert (config["manifold.aspect"], config["manifold.hole"]) == (
        expected.manifold.aspect,
        expected.manifold.hole,
    )


def test_group_file_selects_plugin_from_study_plugin_file():
    Path("mine.py").write_text(
        "import mlbench\n@mlbench.embedding\ndef mine(points, dim, *, scale=1.0):\n"
        "    return points[:, :dim] * scale\n"
    )
    write_files({"paper": "defaults: [{embedding: mine}]\nplugins: [mine.py]", "embedding/mine": "scale: 3"})
    assert resolve_config()["embedding.scale"] == 3


def test_nested_and_dotted_keys_merge():
    write_files(
        {
            "base": "embedding: diffusion_maps\nneighbors: {k: 5}\nneighbors.name: knn",
            "middle": "neighbors.k: 6",
            "paper": "defaults: [base, middle]\nembedding: {alpha: 0}\nneighbors: {k: 7}",
        }
    )
    config = resolve_config()
    assert (config["embedding"], config["embedding.alpha"], config["neighbors.k"]) == ("diffusion_maps", 0, 7)


@pytest.mark.parametrize(
    "text",
    [
        "embedding: diffusion_maps",
        "defaults: [{embedding: diffusion_maps}]\nembedding: pca",
    ],
)
def test_ignored_group_file_is_reported(text):
    write_files({"paper": text, "embedding/diffusion_maps": "alpha: 0.25"})
    assert "diffusion_maps.yaml is ignored" in prepare_paper().notice


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sort(range(5,21,5),reverse=true)", [20, 15, 10, 5]),
        ("sort(sweep=range(20,4,-5))", [5, 10, 15, 20]),
        ("sort(shuffle(range(1,8,3)),reverse=true)", [7, 4, 1]),
        ("sort(shuffle(5,1,4,2,3,6))", [1, 2, 3, 4, 5, 6]),
        ("float(sort(tag(a,range(1,8,3)),reverse=true))", [7.0, 4.0, 1.0]),
        ("sort(int(range(1.5,8.5,3)),reverse=true)", [7, 4, 1]),
        ("sort(range(5,1))", []),
        ("range(0.1,0.35,0.1)", [0.1, 0.2, 0.3]),
        ("range(0.1,0.4,0.1)", [0.1, 0.2, 0.3]),
        ("sort(range(0.1,0.35,0.1),reverse=true)", [0.3, 0.2, 0.1]),
    ],
)
def test_sweep_expression_values(expression, expected):
    axis = parse_overrides([f"noise={expression}"])["noise"]
    assert repr(axis.list_values()) == repr(expected)
    assert axis.count_values() == len(expected)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(-90, 90), st.integers(-90, 90), st.integers(-30, 30).filter(bool), st.booleans())
def test_float_range_equals_typed_decimals(start, stop, step, reverse):
    bounds = ",".join(f"{bound}e-2" for bound in (start, stop, step))
    expected = sorted((float(Decimal(value) / 100) for value in range(start, stop, step)), reverse=reverse)
    assert (
        parse_overrides([f"noise=sort(range({bounds}),reverse={reverse})"])["noise"].list_values() == expected
    )
    assert sorted(parse_overrides([f"noise=shuffle(range({bounds}))"])["noise"].list_values()) == sorted(
        expected
    )


@pytest.mark.parametrize("is_composed", [False, True])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1:3", "1:3"),
        ("1:30.5", "1:30.5"),
        ("010", "010"),
        ("no", "no"),
        ("on", "on"),
        ("1e-3", 0.001),
        ("-.5", -0.5),
        (".5e3", 500.0),
        ("1_000", 1000),
        ("2024-01-02", "2024-01-02"),
        ("true", True),
        ("null", None),
    ],
)
def test_yaml_scalar_equals_override(text, expected, is_composed):
    content = f"manifold:\n  exclude: {text}\n"
    write_files({"base": content, "paper": "defaults: [base]" if is_composed else content})
    assert repr(read_run_config(["paper.yaml"]).study["manifold.exclude"].list_values()) == repr([expected])
    assert parse_overrides([f"manifold.exclude={text}"])["manifold.exclude"].list_values() == [expected]


def test_boolean_parameter_accepts_yaml_boolean_words():
    Path("data.csv").write_text("1,2\n3,4\n5,7\n")
    write_files({"paper": "embedding: pca\nmanifold: {name: file, path: data.csv, transpose: yes}"})
    assert resolve_config()["manifold.transpose"] is True


@pytest.mark.parametrize("name", ["1.10", "no", "010", "1e3", "1_0", "2024-13-45"])
def test_study_name_stays_as_typed(name):
    write_files({"paper": f"name: {name}"})
    assert resolve_config()["name"] == name
    write_files({"paper": format_resolved_configs(prepare_paper())})
    assert resolve_config()["name"] == name
    assert parse_overrides([f"name={name},b"])["name"].list_values() == [name, "b"]


INVALID_FILES = {
    "octal": ("seed: 010", "'010' is not allowed"),
    "duplicate": ("neighbors: {k: 5}\nneighbors.k: 7", "duplicate key"),
    "self": ("defaults: [self]", "`_self_`"),
    "cycle": ("defaults: [paper]", "cyclic"),
    "missing_option": ("defaults: [{embedding: isomapp}]", "Did you mean isomap?"),
    "several_options": ("defaults: [{embedding: [pca, lle]}]", "several plugins"),
    "mandatory_option": ("defaults: [{embedding: '???'}]", "must specify 'embedding'"),
    "mandatory": ("n: ???", "Give n=VALUE"),
    "cyclic_alias": ("sweep: &a [*a]", "cyclic alias"),
    "deep_flow": ("n: " + "[" * 2000 + "]" * 2000, "levels deep"),
    "deep_block": ("n:\n" + "- " * 2000 + "1", "levels deep"),
    "deep_override": ("sweep: ['n=" + "[" * 2000 + "]" * 2000 + "']", "levels deep"),
    "deep_interpolation": ("n: " + "${" * 2000 + "a" + "}" * 2000, "levels deep"),
    "alias_bomb": (ALIAS_BOMB, "aliases expanded"),
    "string_bomb": (
        "metrics:\n- x\n" + "".join(f"- {f'${{metrics.{i}}}' * 9}\n" for i in range(9)),
        "references",
    ),
    "list_bomb": (
        "metrics:\n- x\n" + "".join(f"- {[f'${{metrics.{i}}}'] * 9}\n" for i in range(9)),
        "references",
    ),
    "cyclic_interpolation": ("n: ${seed}\nseed: ${n}", "interpolation"),
    "tag": ("n: !!int many", "not valid YAML"),
    "tracking_uri": (f"tracking_uri: {SERVER}/${{oc.env:HOME}}", "cannot set tracking_uri"),
    "tracking_uri_line": (f"sweep: ['tracking_uri={SERVER}']", "cannot set tracking_uri"),
    "address": ("engine: {address: 'tcp://127.0.0.1:8786'}", "cannot set engine.address"),
    "dotted_address": ("engine.address: tcp://127.0.0.1:8786", "cannot set engine.address"),
}


@pytest.mark.parametrize("is_composed", [False, True])
@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_exits_2(case, is_composed, capsys):
    text, message = INVALID_FILES[case]
    write_files({"base": text, "paper": "defaults: [base]" if is_composed else text})
    assert main(["plan", "paper.yaml"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("neighbors.metric=cosine", "neighbors.metric. Choose from"),
        ("+experiment=paper", "needs the file experiment/paper.yaml"),
        ("noise=linspace(0,1,3)", "There is no function linspace. Did you mean logspace?"),
        ("noise=uniform(0,1)", "There is no function uniform. Choose from"),
        ("seed=rnage(3)", "Did you mean range?"),
        ("neighbors_k=3", "Did you mean neighbors.k?"),
        ("embedding=laplacian", "Did you mean laplacian_eigenmaps?"),
    ],
)
def test_suggestion_only_for_close_match(override, message):
    with pytest.raises(InputError) as error:
        prepare_study(["embedding=isomap", override])
    assert message in str(error.value)


def test_only_caller_or_own_variable_names_server(monkeypatch):
    write_files({"paper": "tracking_uri: null"})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", SERVER)
    assert prepare_paper().options.tracking_uri is None
    assert prepare_paper("tracking_uri=${oc.env:MLFLOW_TRACKING_URI}").options.tracking_uri == SERVER
    monkeypatch.setenv("MLBENCH_TRACKING_URI", SERVER)
    assert prepare_paper().options.tracking_uri == SERVER
    assert prepare_paper("tracking_uri=null").options.tracking_uri is None


@pytest.mark.parametrize(
    "text",
    [
        "name: ${oc.env:EXAMPLE_VALUE}",
        "sweep: ['name=a,${oc.env:EXAMPLE_VALUE}']",
        "name: ${oc.select:absent,'${oc.env:EXAMPLE_VALUE}'}",
        "name: ${oc.${oc.select:absent,env}:EXAMPLE_VALUE}",
    ],
)
def test_study_file_cannot_send_environment_to_server(text, monkeypatch):
    monkeypatch.setenv("EXAMPLE_VALUE", "private")
    write_files({"paper": text})
    assert "EXAMPLE_VALUE} in name" in prepare_paper().notice
    for destination in (f"tracking_uri={SERVER}", "engine.address=tcp://127.0.0.1:8786"):
        with pytest.raises(InputError, match="would be sent to a server"):
            prepare_paper(destination)
        assert resolve_config(destination, "name=${oc.env:EXAMPLE_VALUE}")["name"] == "private"


def test_name_argument_decoded_by_ascii_locale():
    write_files({"paper": "n: 50"})
    assert resolve_config("name=" + "Zoë".encode().decode("ascii", "surrogateescape"))["name"] == "Zoë"


def test_non_ascii_name_in_ascii_locale():
    write_files({"paper": "name: Zoë"})
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "mlbench", "plan", "paper.yaml"]
    process = subprocess.run(command, env=environment, capture_output=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "Zoë" in process.stdout.decode()
