import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlbench
from mlbench.cli import main
from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import KINDS
from mlbench.pipeline.settings import SCALAR_PARAMETERS, load_defaults
from mlbench.study.config.overrides import RUN_KEYS

PLUGIN = """
import mlbench

@mlbench.embedding
def cut(points, dim, *, gain=2.0):
    return gain * points[:, :dim]
"""


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_cli(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run_cli


@pytest.fixture
def strip(tmp_path):
    points = mlbench.sample("strip", n=1000).points
    pd.DataFrame(points, columns=["x", "y"]).assign(kind="a").to_csv(tmp_path / "data.csv")
    return points


def test_embed_writes_full_precision_to_stdout_only(run_cli, strip):
    status, out, err = run_cli(
        "embed data.csv embedding=diffusion_maps embedding.alpha=0.5 neighbors.k=9 dim=3"
    )
    expected = mlbench.embed(strip, "diffusion_maps", 3, alpha=0.5, neighbors={"k": 9}).coordinates
    assert (status, out.partition("\n")[0]) == (0, "y1,y2,y3")
    assert np.array_equal(np.loadtxt(io.StringIO(out), delimiter=",", skiprows=1), expected)
    assert "2 columns used: x, y" in err and "kind (text)" in err and "kernel.bandwidth=" in err
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.npy"])
def test_embed_with_a_plugin_to_a_file(run_cli, strip, name):
    Path("mine.py").write_text(PLUGIN)
    line = f"embed data.csv --plugin mine.py embedding=cut manifold.columns=[y,x] --output {name}"
    assert run_cli(line)[:2] == (0, "")
    assert np.array_equal(mlbench.sample("file", path=name).points, 2 * strip[:, ::-1])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--output data.csv", "is an input"),
        ("--output link.csv", "is an input"),
        ("--output absent/out.csv", "existing directory"),
        ("--output out.xlsx", "Use .csv"),
        ("n=100", "every row"),
        ("manifold=torus", "leave out `manifold`"),
        ("manifold.colums=x", "Did you mean manifold.columns?"),
        ("neighbors.kk=3", "Did you mean neighbors.k?"),
        ("embedding=isomap,pca", "one value"),
    ],
)
def test_embed_rejects_invalid_arguments(run_cli, strip, args, message):
    Path("link.csv").symlink_to("data.csv")
    before = Path("data.csv").read_bytes()
    status, out, err = run_cli(f"embed data.csv {args}")
    assert (status, out, message in err, Path("data.csv").read_bytes()) == (2, "", True, before), err


def test_embed_warns_about_numeric_label_column(run_cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(50, 8))).add_prefix("d").assign(angle=30 * rng.normal(size=50))
    frame.rename_axis("frame").to_csv("data.csv")
    err = run_cli("embed data.csv embedding=pca")[2]
    assert "frame (row counter)" in err and "'manifold.exclude=[angle]'" in err
    err = run_cli("embed data.csv embedding=pca manifold.exclude=[angle]")[2]
    assert "8 columns used" in err and "variance" not in err


def test_diagnose_distinguishes_horseshoe_from_chart(run_cli, strip):
    horseshoe = np.cos(np.pi * strip[:, :1] / 4.5 * [1, 2])
    np.savez("both.npz", X=strip, good=strip, bad=horseshoe)
    for key, collapsed in (("good", False), ("bad", True)):
        status, out, _ = run_cli(f"diagnose data.csv both.npz embedded.key={key} intrinsic_dim=2 --json")
        assert (status, json.loads(out)["collapsed"]) == (0, collapsed)
    out = run_cli("diagnose both.npz both.npz manifold.key=X embedded.key=bad --plot figure.png")[1]
    assert out.strip() == str(mlbench.diagnose(strip, horseshoe))
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")
    assert "embedded.key=X" in run_cli("diagnose data.csv both.npz")[2]


def test_diagnose_rejects_different_row_counts(run_cli, strip):
    np.save("short.npy", strip[:990])
    status, _, err = run_cli("diagnose data.csv short.npy")
    assert (status, "data.csv has 1000 rows and short.npy has 990" in err) == (2, True)


def test_list_shows_every_plugin_parameter_score_and_key(run_cli):
    status, out, _ = run_cli("list")
    plugins = [plugin for kind in KINDS for plugin in registry.load_plugins(kind)]
    args = [plugin.name for plugin in plugins] + [
        name for plugin in plugins for name in (*plugin.parameters, *plugin.scores)
    ]
    keys = load_defaults().keys() - {"plugins", "sweep"}
    assert (status, [term for term in (*args, *keys, "rep_onset", "none") if term not in out]) == (0, [])
    assert (
        "neighbors.k=auto  (an integer >= 1 or auto)" in out and "control" in out and "lower is better" in out
    )


def test_list_one_kind_one_plugin_or_a_file(run_cli):
    Path("mine.py").write_text(PLUGIN)
    out = run_cli("list embeddings --plugin mine.py")[1]
    assert "embedding.gain=2.0" in out and "swiss_roll" not in out
    assert "Reference:" in run_cli("list isomap")[1]
    assert run_cli("list isomapp")[::2] == (
        2,
        "mlbench: There is no kind or plugin named isomapp. Did you mean isomap?\n",
    )


def test_the_catalogue_is_current(run_cli):
    page = Path(__file__).parents[2] / "docs" / "catalogue.md"
    remedy = "Run: mlbench list --markdown > docs/catalogue.md"
    assert run_cli("list --markdown")[1] == page.read_text(encoding="utf-8"), remedy


def test_list_describes_every_key(run_cli):
    listed_keys = {line.split()[0] for line in run_cli("list keys")[1].splitlines() if " = " in line}
    assert listed_keys >= {*SCALAR_PARAMETERS, *RUN_KEYS}


def test_init_writes_valid_templates_and_never_overwrites(run_cli):
    assert run_cli("init new/paper")[0] == run_cli("check new/paper/mine.py")[0] == 0
    assert run_cli("plan new/paper/study.yaml")[0] == 0
    Path("new/paper/study.yaml").unlink()
    Path("new/paper/mine.py").write_text("mine")
    assert run_cli("init new/paper")[0] == 2
    assert Path("new/paper/mine.py").read_text() == "mine" and not Path("new/paper/study.yaml").exists()


def test_run_reports_columns_read_from_file(run_cli, strip):
    status, out, err = run_cli("run manifold=file manifold.path=data.csv embedding=pca jobs=1")
    assert (status, "2 columns used: x, y" in " ".join((out + err).split())) == (0, True)
    assert mlbench.load("results")["trustworthiness"].tolist() == [1]


def test_list_finds_entry_point_plugins(tmp_path):
    (tmp_path / "theirs.py").write_text(PLUGIN)
    record = tmp_path / "theirs-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: theirs\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[mlbench.plugins]\ntheirs = theirs\n")
    command = [sys.executable, "-m", "mlbench", "list", "cut"]
    assert "embedding.gain=2.0" in subprocess.check_output(command, cwd=tmp_path, text=True)
