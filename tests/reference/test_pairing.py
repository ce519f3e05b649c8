"""The reference machinery, on a miniature suite."""

import lzma
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mlbench
from mlbench.cli import main
from mlbench.errors import InputError
from mlbench.reference import archive
from mlbench.reference.markdown import END_MARKER, START_MARKER, replace_leaderboard
from mlbench.reference.packing import build_reference
from mlbench.reference.pairing import join_reference
from mlbench.store.store import Store
from mlbench.study.plugin_scope import isolate_plugins
from mlbench.study.prepare import prepare_study
from mlbench.study.progress import Progress
from mlbench.study.runner import run_study

pytestmark = pytest.mark.xdist_group("reference")

SUITE = """
name: standard
n: 150
jobs: 1
tune: {budget: 2, seeds: 1, score: affine_geodesic_stress}
metrics: [geodesic, neighborhood, rep]
sweep:
  - manifold=s_curve seed=range(5)
  - manifold=s_curve noise=0.05 seed=range(5)
baselines:
  - embedding=pca,isomap
display_names:
  pca: PCA
  manifold=s_curve: Clean curve
  manifold=s_curve noise=0.05: Noisy curve
"""
PLUGIN = """
import numpy as np
import mlbench

@mlbench.embedding
def mine(points, dim):
    centered = points - points.mean(axis=0)
    return centered @ np.linalg.svd(centered, full_matrices=False)[2][:dim].T
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    directory = tmp_path_factory.mktemp("suite")
    study_path, plugin_path = directory / "suite.yaml", directory / "mine.py"
    study_path.write_text(SUITE)
    plugin_path.write_text(PLUGIN)
    plan = prepare_study([study_path])
    run_study(plan, directory / "baselines", Progress(), mirrored=False)
    with isolate_plugins():
        user_plan = prepare_study([study_path, "embedding=mine"], [plugin_path])
        run_study(user_plan, directory / "user", Progress(), mirrored=False)
    with Store(directory / "baselines") as store:
        reference = build_reference(store, plan)
    return SimpleNamespace(directory=directory, study_path=study_path, reference=reference)


@pytest.fixture
def run_report(suite, tmp_path, monkeypatch):
    def run(reference, results="user", *arguments):
        monkeypatch.setattr(archive, "REFERENCE_PATH", tmp_path / "reference.json.xz")
        archive.write_reference(reference, archive.REFERENCE_PATH)
        options = ["--results", str(suite.directory / results), "--output", str(tmp_path / "report")]
        return main(["report", "--reference", "--pictured", "0", *options, *arguments])

    return run


def read_table(tmp_path, kind):
    paths = sorted((tmp_path / "report" / "tables").glob(f"standard-{kind}*.csv"))
    return pd.concat(map(pd.read_csv, paths), ignore_index=True)


def join_user_trials(suite, reference, results="user"):
    with Store(suite.directory / results) as store:
        return join_reference(reference, store)


def replace_trials(reference, transform):
    return replace(reference, trials=[replace(trial, **transform(trial)) for trial in reference.trials])


def replace_hashes(reference):
    """Change every code hash and sample key."""
    reference = replace_trials(
        reference,
        lambda trial: {
            "sample": trial.sample[::-1],
            "code_version": "older",
            "metrics": dict.fromkeys(trial.metrics, "older"),
        },
    )
    return replace(reference, checksums={key[::-1]: value for key, value in reference.checksums.items()})


def test_report_pairs_a_new_method_across_releases(suite, run_report, tmp_path, capsys):
    assert run_report(replace_hashes(suite.reference)) == 0
    assert "mine: better in 0 of 4 paired tests" in capsys.readouterr().out
    comparisons = read_table(tmp_path, "comparisons").set_index(["data_set", "rival"])
    assert set(comparisons.method) == {"mine"} and set(comparisons.pairs) == {5}
    assert set(comparisons.xs("PCA", level="rival").verdict) == {"identical scores"}

    frame = pd.concat([mlbench.load(suite.directory / name) for name in ("user", "baselines")])
    scores = frame[frame.noise > 0].pivot(index="seed", columns="embedding", values="affine_geodesic_stress")
    expected = stats.ttest_rel(scores["mine"], scores["isomap"]).pvalue
    assert comparisons.p["Noisy curve", "isomap"] == pytest.approx(expected, rel=1e-6)

    means = frame.groupby(["noise", "embedding"]).affine_geodesic_stress.mean().round(9)
    expected_ranks = means.groupby("noise").rank().groupby("embedding").mean().rename({"pca": "PCA"})
    assert (
        read_table(tmp_path, "benchmark").set_index("method").mean_rank.to_dict() == expected_ranks.to_dict()
    )
    times = read_table(tmp_path, "leaderboard").dropna(subset="method_seconds")
    assert set(times.method) == {"mine"}


def test_report_without_results_gives_the_leaderboard(suite, run_report, tmp_path):
    assert run_report(suite.reference, "absent") == 0
    assert set(read_table(tmp_path, "benchmark").method) == {"PCA", "isomap"}
    assert set(read_table(tmp_path, "winners").data_set) == {"Clean curve", "Noisy curve"}
    assert not (suite.directory / "absent").exists()


@pytest.mark.parametrize("change", ["scores", "samples"])
def test_differing_installation_is_refused(suite, run_report, tmp_path, capsys, change):
    if change == "scores":
        reference = replace_trials(
            suite.reference,
            lambda trial: {
                "scores": trial.scores | {"geodesic_stress": trial.scores["geodesic_stress"] + 1e-4}
            },
        )
    else:
        checksums = {key: [*value[:-1], value[-1] + 1e-4] for key, value in suite.reference.checksums.items()}
        reference = replace(suite.reference, checksums=checksums)
    assert run_report(reference) == 2
    error = capsys.readouterr().err
    assert "does not reproduce" in error and "`mlbench run study=standard`" in error
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("tuning = json_set(tuning, '$.budget', 50)", "tuned with tune.budget=2"),
        ("tuning = '{}'", "tuned with tune.budget=2"),
        ("config = json_set(config, '$.dim', 3)", "dim or intrinsic_dim differs"),
        ("config = json_set(config, '$.seed', json_extract(config, '$.seed') + 5)", "seeds are 0 to 4"),
        ("config = json_set(config, '$.seed', (json_extract(config, '$.seed') + 1) % 5)", "the sample"),
        ("newest = newest AND json_extract(config, '$.seed') < 4", "all 5 of the suite's seeds"),
        ("metrics = json_remove(metrics, '$.rep')", "needs the metrics rep"),
    ],
)
def test_other_protocol_is_not_paired(suite, tmp_path, statement, cause):
    shutil.copytree(suite.directory / "user", tmp_path / "changed")
    with Store(tmp_path / "changed") as store:
        with store.database.transaction(write=True) as connection:
            connection.exec_driver_sql(f"UPDATE results SET {statement}")
        with pytest.raises(InputError, match=cause):
            join_reference(suite.reference, store)


def test_other_metric_parameters_are_not_paired(suite):
    reference = replace_trials(
        suite.reference, lambda trial: {"scores": {"geodesic_stress": trial.scores["geodesic_stress"]}}
    )
    reference = replace(reference, metrics=reference.metrics | {"neighborhood": {"k": 5}})
    with pytest.raises(InputError, match="metric neighborhood had other parameters"):
        join_user_trials(suite, reference)


def test_local_baselines_replace_shipped_ones(suite):
    benchmark = join_user_trials(suite, suite.reference, "baselines")
    assert len(benchmark.combined.trials) == 20 and not benchmark.new_trial_ids
    assert all(trial.embedding for trial in benchmark.combined.trials)


def test_checksum_survives_rounding_but_not_another_sample():
    points = mlbench.sample("s_curve", n=150).points
    expected = archive.compute_checksum(points)
    assert archive.is_same_checksum(archive.compute_checksum(points * (1 + 1e-12)), expected)
    for other in (
        points[:-1],
        np.roll(points, 1, axis=0),
        mlbench.sample("s_curve", n=150, noise=1e-3).points,
    ):
        assert not archive.is_same_checksum(archive.compute_checksum(other), expected)


def test_packing_refuses_an_incomplete_run(suite):
    with Store(suite.directory / "baselines") as store, pytest.raises(InputError, match="lacks 4 of the"):
        build_reference(store, prepare_study([suite.study_path, "seed=range(6)"]))


def test_reference_file_has_no_paths_or_times(suite, tmp_path):
    archive.write_reference(suite.reference, tmp_path / "reference.json.xz")
    assert (
        str(suite.directory.parent)
        not in lzma.decompress((tmp_path / "reference.json.xz").read_bytes()).decode()
    )
    assert all(np.isnan(trial.method_seconds) for trial in suite.reference.trials)


def test_leaderboard_replaces_only_the_marked_section(suite):
    page = replace_leaderboard(f"Before\n{START_MARKER}\nstale\n{END_MARKER}\nAfter\n", suite.reference)
    assert page.startswith("Before\n") and page.endswith("\nAfter\n") and "stale" not in page
    assert "| Noisy curve | 2 |" in page
    assert replace_leaderboard(page, suite.reference) == page
