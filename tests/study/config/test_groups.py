"""Config groups as Hydra composes them, `logspace`, `eval` and `display_names`."""

from pathlib import Path

import numpy as np
import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from mlbench import InputError
from mlbench.pipeline.stages import build_pipeline
from mlbench.study.config.arithmetic import evaluate_expression
from mlbench.study.config.nesting import iterate_flat_items
from mlbench.study.config.overrides import parse_overrides
from mlbench.study.prepare import prepare_study

GLOBAL_HEADER = "# @package _global_\n"
FILES = {
    "paper": "defaults: [{embedding: low}, {size: small}, _self_]\nneighbors: {k: 9}",
    "embedding/low": "name: diffusion_maps\nalpha: 0.25",
    "embedding/high": "defaults: [low]\nalpha: 0.75",
    "embedding/plain": "name: diffusion_maps",
    "neighbors/dense": "k: 30",
    "size/small": GLOBAL_HEADER + "n: 100\nnoise: 0.5",
    "size/large": GLOBAL_HEADER + "n: 900",
    "experiment/first": GLOBAL_HEADER
    + "defaults: [{override /embedding: high}]\nseed: 7\nneighbors: {k: 11}",
    "experiment/second": GLOBAL_HEADER + "name: second\nsweep: ['embedding=low,pca seed=1,2']",
    "experiment/upload": GLOBAL_HEADER + "tracking_uri: http://127.0.0.1:5000",  # never contacted
}
EXPRESSION = "\"${eval:'round(2 * ${n} ** 0.4)'}\""


@pytest.fixture(autouse=True)
def write_config_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(f"conf/{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        Path(f"conf/{name}.yaml").write_text(text)


def expand_configs(*arguments):
    requests = prepare_study(arguments, config_directory=Path("conf")).requests.values()
    return [build_pipeline(request.settings).config for request in requests]


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["embedding=high"],
        ["embedding=plain", "size=large"],
        ["embedding.alpha=0.5", "embedding=high"],
        ["+experiment=first"],
        ["embedding=plain", "+experiment=first"],
        ["+neighbors=dense"],
    ],
)
def test_composition_equals_hydras(overrides):
    with initialize_config_dir(str(Path("conf").resolve()), version_base="1.3"):
        composed = OmegaConf.to_container(compose("paper", overrides))
    expected = expand_configs(*(f"{key}={value}" for key, value in iterate_flat_items(composed)))
    assert expand_configs("conf/paper.yaml", *overrides) == expected


def test_groups_are_swept_on_the_command_line_and_in_lines():
    expected = [("diffusion_maps", 0.25), ("diffusion_maps", 0.75), ("pca", None)]
    Path("lines.yaml").write_text("sweep: ['embedding=low,high,pca size=small,large']")
    for arguments in (["embedding=low,high,pca", "+size=glob(*)"], ["lines.yaml"]):
        configs = expand_configs(*arguments)
        assert len(configs) == 6
        assert {(c["embedding"], c.get("embedding.alpha"), c["n"]) for c in configs} == {
            (*method, n) for method in expected for n in (100, 900)
        }
    assert len(expand_configs("embedding=low,pca", "embedding.alpha=0,1")) == 3
    assert len(expand_configs("+experiment=first,second")) == 1 + 4


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("+experiment=upload", "cannot set tracking_uri"),
        ("+experiment=first,upload", "cannot set tracking_uri"),
        ("sweep=['+experiment=upload']", "cannot set tracking_uri"),
        ("+experiment=frist", "Did you mean first?"),
        ("embedding=hihg", "Did you mean high?"),
        ("embedding.alpah=1", "Did you mean embedding.alpha?"),
        ("noise=logspace(0,1,3)", "above 0"),
        ("noise=logspace(1,2,99999999)", "count of logspace"),
        ("display_names=[a]", "must be a mapping"),
    ],
)
def test_invalid_selection_is_refused(argument, message):
    with pytest.raises(InputError) as error:
        expand_configs("conf/paper.yaml", argument)
    assert message in str(error.value)


def test_logspace_equals_geomspace():
    values = parse_overrides(["noise=logspace(1e-3,1,7)"])["noise"].list_values()
    np.testing.assert_allclose(values, np.geomspace(1e-3, 1, 7), rtol=1e-11)
    assert values[::2] == [0.001, 0.01, 0.1, 1]
    assert [config["n"] for config in expand_configs("embedding=pca", "n=logspace(100,400,3)")] == [
        100,
        200,
        400,
    ]


def test_eval_ties_a_parameter_to_n():
    Path("tied.yaml").write_text(f"neighbors: {{k: {EXPRESSION}}}\nsweep: ['n=100,3000']")
    plan = prepare_study(["tied.yaml"])
    assert [config["neighbors.k"] for config in expand_configs("tied.yaml")] == [13, 49]
    assert list(plan.planner.expressions.values()) == [[{"neighbors.k": "round(2*n**0.4)"}]] * 2
    assert not plan.notice
    assert not OmegaConf.has_resolver("eval")
    Path("tied.yaml").write_text("neighbors: {k: '${eval:${oc.env:MLBENCH_TEST_K,7}}'}")
    assert "can read environment variables" in prepare_study(["tied.yaml"]).notice


@pytest.mark.parametrize(
    "expression",
    [
        "__import__('os')",
        "(1).real",
        "9**9**9",
        "'a'*9",
        "[1]*9",
        "1<<9",
        "1/0",
        "round(1,-10**9)",
        "1;2",
        "n",
        "1+" * 300,
    ],
)
def test_eval_refuses_all_but_bounded_arithmetic(expression):
    with pytest.raises(InputError, match="eval"):
        evaluate_expression(expression)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        *((key, None) for key in ("isomap", "strip", "isomap + isometric", "geodesic_stress")),
        ("isomapp", "Did you mean isomap?"),
        ("geodesic_stres", "Did you mean geodesic_stress?"),
        ("isomap + ies", "matches no method"),
        ("ltsa", "matches no method"),
    ],
)
def test_unused_display_name_is_reported(tmp_path, key, expected):
    (tmp_path / "study.yaml").write_text(f"manifold: strip\ndisplay_names: {{{key}: Name}}")
    notice = prepare_study([tmp_path / "study.yaml", "embedding=isomap", "refinement=isometric"]).notice
    assert (key in notice and expected in notice) if expected else not notice
