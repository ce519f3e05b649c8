"""The expansion of arguments and study files into trials. No stage runs."""

from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mlbench
from mlbench import InputError
from mlbench.cli import main
from mlbench.pipeline.stages import build_pipeline
from mlbench.study.config.overrides import parse_overrides, split_line
from mlbench.study.config.run_config import list_builtin_studies
from mlbench.study.plugin_scope import isolate_plugins
from mlbench.study.prepare import prepare_study


def expand_configs(*arguments):
    with isolate_plugins():
        requests = prepare_study(arguments).requests.values()
        return [{"name": request.study, **build_pipeline(request.settings).config} for request in requests]


def collect_stage_keys(*arguments):
    return {
        node.key
        for batch in prepare_study(arguments).iterate_batches()
        for trial in batch
        for node in trial.all_nodes
    }


def test_parameter_applies_only_to_plugins_that_declare_it():
    configs = expand_configs(
        "manifold=strip",
        "manifold.aspect=1.5,4.5",
        "embedding=isomap,diffusion_maps",
        "embedding.alpha=0,1",
        "seed=range(5)",
    )
    assert len(configs) == 2 * 3 * 5
    assert {config.get("embedding.alpha") for config in configs} == {None, 0.0, 1.0}


@pytest.mark.parametrize(
    "ignored",
    ["kernel=gaussian,constant", "selection=none,ies", "kernel.bandwidth=1,2", "dim=null,2", "noise=0,0.0"],
)
def test_unused_axis_gives_one_trial(ignored):
    (config,) = expand_configs("manifold=strip", "embedding=isomap", ignored)
    assert "kernel" not in config
    assert "selection" not in config


def test_file_dataset_ignores_sampling_keys_and_unused_seeds():
    Path("data.csv").write_text("1,2\n3,4\n5,7\n")
    arguments = ["manifold=file", "manifold.path=data.csv", "n=10,20", "seed=0,1"]
    assert len(expand_configs(*arguments, "embedding=pca")) == 1
    assert len(expand_configs(*arguments, "embedding=random_projection")) == 2


def test_unused_override_is_reported():
    assert prepare_study(["embedding=isomap selection=ies ambient_dim=null n=50"]).notice.endswith(
        ": selection."
    )
    assert not prepare_study(["embedding=isomap,ltsa selection=ies name=x metrics=[] jobs=1"]).notice


def test_run_rejects_non_string_argument():
    with pytest.raises(InputError, match="takes overrides and paths"):
        mlbench.run(["embedding=pca", "n=30"])


def test_cache_keys_ignore_order_spelling_and_options():
    first = collect_stage_keys(
        "manifold=strip,torus", "embedding=pca,diffusion_maps", "embedding.alpha=1", "seed=0,1"
    )
    second = collect_stage_keys(
        "seed=1,0.0",
        "+embedding.alpha=1.0",
        "embedding=diffusion_maps,pca",
        "manifold=torus,strip",
        "timeout=9",
    )
    assert first == second


def test_methods_share_one_search_and_selections_one_solve():
    (trials,) = prepare_study(
        ["embedding=isomap,ltsa,diffusion_maps", "selection=ies,residual"]
    ).iterate_batches()
    kinds = [node.stage.kind for node in {node for trial in trials for node in trial.nodes}]
    assert [kinds.count(kind) for kind in ("manifold", "neighbors", "embedding", "selection")] == [1, 1, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["neighbors.kk=30"], "Did you mean neighbors.k?"),
        (["+neighbors.kk=30"], "Did you mean neighbors.k?"),
        (["++neighbours.k=30"], "Did you mean neighbors.k?"),
        (["k=30"], "neighbors.k"),
        (["embeding=pca"], "Did you mean embedding?"),
        (["embedding=isomapp"], "Did you mean isomap?"),
        (["embedding=pca", "embedding.alpha=1"], "It belongs to embedding=diffusion_maps"),
        (["embedding=pca", "manifold.n=5"], "Did you mean n?"),
        (["neighbors.k=0"], "an integer >= 1"),
        (["neighbors.k=2.5"], "an integer"),
        (["neighbors.k=true"], "an integer"),
        (["noise=nan"], "noise=nan is not allowed"),
        (["embedding=isomap", "kernel.bandwidth=-1"], "a number > 0"),
        (["sampling=unifrom"], "Did you mean uniform?"),
        (["manifold=torus", "manifold.minor_radius=5"], "radius"),
        (["metrics=[geodesik]"], "Did you mean geodesic?"),
        (["study=rep_onst"], "Did you mean rep_onset?"),
        (["seed=range(1000000000)"], "the limit is 1,000,000"),
        (["seed=range(1001)", "embedding=pca", "noise=range(0,1,0.001)"], "1,001,000 trials"),
        (["seed=range(0)"], "no values"),
        (["seed=range(0,5,0)"], "never ends"),
        (["seed=[1,2]"], "To sweep it"),
        (["embedding=[pca,isomap]"], "To sweep it"),
        (["embedding={name:pca},{name:lle}"], "swept by name"),
        (["embedding=pca,", "isomap"], "no space after a comma"),
        (["n_neighbors=5"], "Did you mean neighbors.k?"),
        (["embedding=pca", "embedding.n_components=3"], "Did you mean dim?"),
        (["metrics=[trustworthiness]"], "a score of the metric neighborhood"),
        (["mine.py"], "--plugin mine.py"),
        (["results=there"], "--results DIR"),
        (["seed=-1"], str(2**63)),
        (["seed=range(5"], "cannot be read"),
        (["n=glob(*)"], "glob chooses among plugins"),
        (["jobs=1,2"], "cannot be swept"),
        (["jobs=0"], "an integer >= 1"),
        (["~seed"], "cannot be deleted"),
        (["isomap"], "neither an override"),
        (["dim=${nothing}"], "nothing"),
        (["missing.yaml"], "no study file"),
        (["--plugin", "missing.py"], "no plugin file"),
        (["manifold=file"], "needs manifold.path"),
        (["manifold=file", "manifold.path=missing.csv"], "no such file"),
    ],
)
def test_invalid_arguments_exit_2_before_any_write(arguments, message, capsys):
    assert main(["run", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sweep: [embedding=pca\n", "line 2"),
        ("- embedding=pca\n", "is no study"),
        ("sweeps: [embedding=pca]\n", "Did you mean sweep?"),
        ("n: 10\nn: 20\n", "duplicate key"),
        ("sweep:\n  - embedding: pca\n", "list of strings"),
        ("sweep: [embedding=pca jobs=2]\n", "whole run"),
        ("neighbors: {kk: 3}\n", "Did you mean neighbors.k?"),
        ("sweep:\n  - embedding=pca embedding.alpha=1\n  - embedding=diffusion_maps\n", "no parameter"),
        ("defaults: [missing]\n", "missing"),
    ],
)
def test_invalid_study_file_is_rejected(text, message):
    Path("paper.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        prepare_study(["paper.yaml"])


def test_study_is_union_of_grids_with_overrides_applied():
    Path("paper.yaml").write_text(
        "n: 300\nneighbors: {k: 9}\nsweep:\n"
        "  - manifold=strip embedding=isomap,ltsa neighbors.k=8,12 seed=range(0, 2)\n"
        "  - manifold=strip,torus embedding=diffusion_maps embedding.alpha=0,1 'seed=range(2)'\n"
    )
    configs = expand_configs("paper.yaml")
    assert len(configs) == 8 + 8
    assert {(config["name"], config["n"]) for config in configs} == {("paper", 300)}
    assert {config["neighbors.k"] for config in configs if config["embedding"] == "diffusion_maps"} == {9}
    replaced = expand_configs("paper.yaml", "embedding=pca", "seed=7")
    assert [(config["manifold"], config["seed"]) for config in replaced] == [("strip", 7), ("torus", 7)]


def test_defaults_list_ignores_unlisted_directories():
    for directory in ("data", "embedding", "manifold"):
        Path(directory).mkdir()
    Path("embedding/lle.yaml").write_text("name: pca\n")
    Path("base.yaml").write_text("n: 123\nseed: 4\n")
    Path("paper.yaml").write_text(
        "defaults:\n  - base\n  - override /embedding: ltsa\nseed: 5\nmanifold: strip\n"
    )
    (config,) = expand_configs("paper.yaml")
    assert (config["n"], config["seed"], config["embedding"]) == (123, 5, "ltsa")


def test_interpolation_follows_the_sweep():
    configs = expand_configs(
        "embedding=isomap,lle", "seed=3,4", "neighbors.k=${seed}", "name=${embedding}_${n}"
    )
    assert {(config["name"], config["neighbors.k"]) for config in configs} == {
        (f"{method}_2000", k) for method in ("isomap", "lle") for k in (3, 4)
    }


def test_the_default_study_runs_unless_a_manifold_or_embedding_is_named():
    assert {(config["name"], config["n"]) for config in expand_configs("n=500")} == {("default", 500)}
    (config,) = expand_configs("manifold=flat_torus")
    assert (config["dim"], config["intrinsic_dim"], config["seed"]) == (4, 2, 0)


def test_glob_excludes_plugins_with_required_parameters():
    manifolds = {
        config["manifold"] for config in expand_configs("manifold=glob(*,exclude=torus)", "embedding=pca")
    }
    assert "strip" in manifolds
    assert not manifolds & {"file", "torus"}


@pytest.mark.parametrize("name", ["=1+1", "<b>x</b>", "50%_a&b", "1.10", "données 2"])
def test_study_name_is_literal_string(name):
    assert expand_configs("embedding=pca", f"name={name}")[0]["name"] == name


@pytest.mark.parametrize("study", list_builtin_studies())
def test_every_shipped_study_plans(study, capsys):
    assert main(["plan", f"study={study}"]) == 0
    assert f"{study}: " in capsys.readouterr().out
    assert not Path("results").exists()


def test_cfg_job_prints_a_study_file_for_the_same_trial(capsys):
    arguments = ["manifold=strip", "embedding=diffusion_maps", "neighbors.k=9"]
    assert main(["run", "-m", *arguments, "--cfg", "job"]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["neighbors"]["k"] == 9
    Path("again.yaml").write_text(printed)
    assert collect_stage_keys("again.yaml") == collect_stage_keys(*arguments)


def test_split_line_keeps_spaces_in_brackets_and_quotes():
    line = "a=range(0, 3)  b='x y=z' 'c=[1, 2]' d=two words"
    assert split_line(line) == ["a=range(0, 3)", "b='x y=z'", "c=[1, 2]", "d=two words"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(-50, 50), st.integers(-50, 50), st.integers(-7, 7).filter(bool))
def test_range_count_equals_value_count(start, stop, step):
    axis = parse_overrides([f"seed=range({start},{stop},{step})"])["seed"]
    assert axis.list_values() == list(range(start, stop, step))
    assert axis.count_values() == len(axis.list_values())
