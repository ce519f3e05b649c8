"""A store written by real runs of the first release, which every later release must open.

Never regenerate it. It holds two studies, a refusal, a method at two code versions, a metric at two
versions and an added metric. expected.json is what `mlbench export` gave at the time.
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from scipy.spatial.distance import pdist
from store_samples import (
    assert_mirrors,
    create_mlflow_client,
    list_mirrored_runs,
    make_result,
    read_file_contents,
)

import mlbench
from mlbench.cli import main
from mlbench.store import schema, sqlite
from mlbench.store.export.formats import to_json
from mlbench.store.export.frame import build_results_frame
from mlbench.store.mlflow.sync import sync_mlflow
from mlbench.store.store import Store

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "store.md").read_text(encoding="utf-8")


@pytest.fixture
def format_1_store(tmp_path):
    with Store(shutil.copytree(ROOT / "tests" / "data" / "store-format-1", tmp_path / "results")) as store:
        yield store


def test_format_1_frame_matches_the_recorded_export(format_1_store):
    expected = json.loads((format_1_store.directory / "expected.json").read_text())
    rows = json.loads(to_json(mlbench.load(format_1_store.directory)))
    assert [{key: row[key] for key in expected[0]} for row in rows] == expected


def test_format_1_provenance_and_arrays_are_complete(format_1_store):
    assert format_1_store.list_studies() == ["demo", "=1+1"]
    environments, results = format_1_store.read_environments(), format_1_store.read_results()
    assert sorted(result.status for result in results) == ["ok"] * 4 + ["refused"]
    for result in results:
        assert all("numpy" in environments[stage.environment].facts["libraries"] for stage in result.stages)
        assert format_1_store.read_array(result.sample).coordinates.shape == (60, 2)
        if result.status == "ok":
            assert format_1_store.read_array(result.embedding).coordinates.shape == (60, 2)
    (pca,) = (result for result in results if result.config["embedding"] == "pca")
    points, coordinates = (
        format_1_store.read_array(pca.sample).points,
        format_1_store.read_array(pca.embedding).coordinates,
    )
    assert pdist(coordinates) == pytest.approx(pdist(points))  # PCA moves a flat strip rigidly


def test_format_1_store_accepts_and_mirrors_new_results(format_1_store):
    format_1_store.save([make_result()])
    assert sync_mlflow(format_1_store) is None
    assert_mirrors(create_mlflow_client(format_1_store.directory), format_1_store)
    assert len(list_mirrored_runs(create_mlflow_client(format_1_store.directory), "demo")) == 4


def test_documented_queries_match_the_frame(format_1_store):
    with closing(sqlite3.connect(format_1_store.database.path)) as connection:
        queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
        stress, neighbors, stages, history = (connection.execute(query).fetchall() for query in queries)
    frame = mlbench.load(format_1_store.directory)
    means = frame[frame.name == "demo"].groupby("embedding").geodesic_stress.mean().to_dict()
    assert {method: mean for method, _, mean in stress} == pytest.approx(means)
    assert dict(neighbors) == frame.set_index("trial")["neighbors.k"].dropna().to_dict()
    assert sum(count for _, _, count, _, _ in stages) == 22
    assert len({version for _, _, metric, version, *_ in history if metric == "geodesic"}) == 2
    assert {row[-1] for row in history} == {"2.4.6"}


@pytest.fixture
def format_1_directory(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "store-format-1", tmp_path / "format-1")


def execute_sql(directory, statement):
    with closing(sqlite3.connect(directory / "mlbench.db")) as connection, connection:
        connection.execute(statement)


def test_migration_derives_method_seconds_and_warnings(format_1_directory):
    execute_sql(format_1_directory, """UPDATE stages SET warnings = '["narrow"]' WHERE kind = 'kernel'""")
    frame = mlbench.load(format_1_directory).query("name == 'demo'").set_index("embedding")
    expected = {
        "isomap": 0.001773 + 0.011125,
        "diffusion_maps": 0.001773 + 0.005546 + 0.014905,
        "pca": 0.003203,
    }
    assert frame.method_seconds.to_dict() == pytest.approx(expected, abs=2e-6)
    assert frame.warnings.to_dict() == {"isomap": "", "diffusion_maps": "kernel gaussian: narrow", "pca": ""}


def test_migration_supersedes_a_trial_of_older_code(format_1_directory):
    execute_sql(format_1_directory, "UPDATE results SET trial = 'old', newest = 1, revision = 1 WHERE id = 1")
    frame = mlbench.load(format_1_directory, include_superseded=True)
    assert list(frame.trial[frame.superseded]) == ["old"]


@pytest.mark.parametrize("read_only", [True, False])
def test_format_1_opens_unmodified_without_write_access(format_1_directory, monkeypatch, read_only):
    connect = sqlite3.connect

    def connect_without_write_access(address, **options):  # chmod does not restrict root
        if isinstance(address, str) and "format-1" in address and not read_only:
            address = address.replace("mode=rw", "mode=ro")
        return connect(address, **options)

    monkeypatch.setattr(sqlite.sqlite3, "connect", connect_without_write_access)
    before = read_file_contents(format_1_directory)
    with Store(format_1_directory, read_only=read_only) as store:
        assert [result.citations for result in store.read_results()] == [{}] * 5
        assert store.read_array(store.read_results()[0].embedding).coordinates.shape == (60, 2)
        with pytest.raises(PermissionError, match="read-only"):
            store.save([make_result()])
    assert read_file_contents(format_1_directory) == before
    assert not store.database.path.exists()


def test_rerunning_a_format_1_study_duplicates_no_row(format_1_directory):
    # A config without this key stands for a plugin that has gained a parameter, which changes the trial id.
    execute_sql(
        format_1_directory,
        """UPDATE results SET trial = 'old' || trial, config = json_remove(config, '$."manifold.hole"')
        WHERE study = 'demo'""",
    )
    overrides = "name=demo manifold=strip manifold.aspect=1.5 n=60 metrics=[geodesic] jobs=1"
    mlbench.run(overrides, "embedding=pca", results=format_1_directory)
    with Store(format_1_directory) as store:
        assert list(build_results_frame(store, "demo").frame.embedding) == ["pca"]
        assert build_results_frame(store).superseded_counts == {"demo": 2}
        assert len(store.read_results("=1+1")) == 2
        assert main(["recompute", "--study=demo", f"--results={format_1_directory}", "jobs=1"]) == 0
        assert sorted(build_results_frame(store, "demo").frame.embedding) == [
            "diffusion_maps",
            "isomap",
            "pca",
        ]
        assert build_results_frame(store).superseded_counts == {}
        assert build_results_frame(store, include_superseded=True).frame.superseded.sum() == 3


@pytest.fixture
def format_1_manifest(format_1_directory, tmp_path):
    path = tmp_path / "manifest.json"
    assert main(["export", "--manifest", f"--results={format_1_directory}", "--output", str(path)]) == 0
    return path


def test_a_format_1_manifest_differs_only_in_diffusion_maps_defaults(format_1_manifest, capsys):
    assert main(["reproduce", str(format_1_manifest), "jobs=1"]) == 1
    differences, mismatches = capsys.readouterr().out.split("Mismatches:")
    assert {"kernel.floor", "embedding.normalization"} <= set(
        re.findall(r"lacks the parameter (\S+), so the rerun used its default, auto", differences)
    )
    assert "lacks the parameter neighbors.k," not in differences
    assert re.findall(r"\(strip, (\w+)\):", mismatches) == ["diffusion_maps"] * 6
    assert "6 mismatches in 22 scores of 5 trials" in mismatches


def test_a_format_1_manifest_reproduces_with_the_upgrade_settings(format_1_manifest, capsys):
    manifest = json.loads(format_1_manifest.read_text())
    (config,) = (
        trial["config"] for trial in manifest["trials"] if trial["config"]["embedding"] == "diffusion_maps"
    )
    config |= {"kernel.floor": 0, "embedding.normalization": "fixed"}
    format_1_manifest.write_text(json.dumps(manifest))
    assert main(["reproduce", str(format_1_manifest), "jobs=1"]) == 0
    output = capsys.readouterr().out
    assert "22 scores of 5 trials agree" in output
    assert "also gives affine_geodesic_stress" in output
    assert "kernel.floor" not in output


def test_the_manual_names_every_column():
    for name, sql_table in schema.metadata.tables.items():
        (listed,) = re.findall(rf"^\| `{name}` \|[^|]*\|([^|]*)\|$", MANUAL, re.MULTILINE)
        assert set(re.findall(r"\w+", re.sub(r"\(.*?\)", "", listed))) == set(sql_table.columns.keys())
