"""The definition of study=standard, and its shipped scores."""

from pathlib import Path

import pytest

from mlbench.reference.archive import SUITE_VERSION, read_reference
from mlbench.reference.markdown import replace_leaderboard
from mlbench.reference.verification import find_differences
from mlbench.report.formatting import format_family
from mlbench.study.config.run_config import read_run_config
from mlbench.study.config.sweep import expand_configs
from mlbench.study.prepare import prepare_study


@pytest.fixture(scope="module")
def reference():
    return read_reference()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("embedding=pca", "pca"),
        ("embedding=ltsa refinement=isometric", "ltsa + isometric"),
        ("selection=residual", "diffusion_maps + residual"),
    ],
)
def test_named_method_replaces_the_baselines(overrides, expected):
    configs = list(expand_configs(read_run_config(["study=standard", overrides])))
    assert list(map(format_family, configs)) == [expected] * 15 * 8


def test_names_of_replaced_baselines_cause_no_notice():
    assert prepare_study(["study=standard", "embedding=pca", "seed=0"]).notice == ""


def test_shipped_trials_are_those_of_the_study_file(reference):
    run_config = read_run_config(["study=standard"])
    keys = ("manifold", "n", "noise", "sampling", "ambient_dim", "seed")

    def build_trial_key(config):
        return format_family(config), *(str(config.get(key)) for key in keys)

    expected = sorted(map(build_trial_key, expand_configs(run_config)))
    assert sorted(build_trial_key(trial.config) for trial in reference.trials) == expected
    assert reference.protocol == {f"tune.{key}": value for key, value in vars(run_config.tuning).items()}
    assert reference.display_names == run_config.display_names
    assert reference.suite_version == SUITE_VERSION


@pytest.mark.parametrize(
    ("family", "manifold", "seed"),
    [
        ("pca", "blob_images", 1),
        ("pca", "rotation_group", 2),
        ("isomap", "swiss_roll", 3),
        ("kernel_pca", "box", 4),
        ("ltsa", "s_curve", 5),
        ("diffusion_maps + ies", "strip", 6),
    ],
)
def test_shipped_scores_are_reproduced(reference, family, manifold, seed):
    trial = next(
        trial
        for trial in reference.trials
        if (format_family(trial.config), trial.config["manifold"], trial.config["seed"])
        == (family, manifold, seed)
    )
    assert trial.is_ok and "affine_geodesic_stress" in trial.scores
    assert list(find_differences(reference, trial)) == []


def test_documented_leaderboard_is_current(reference):
    page = (Path(__file__).parents[2] / "docs" / "benchmark.md").read_text(encoding="utf-8")
    assert replace_leaderboard(page, reference) == page
