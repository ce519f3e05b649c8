import io
import subprocess
import sys

import pytest
from rich.console import Console

from mlbench.cli import main
from mlbench.report.terminal.summary import print_summary


def capture_summary(builder, **options):
    console = Console(file=io.StringIO(), width=80)
    print_summary(builder.save(), console, **options)
    return console.file.getvalue()


def find_line(text, word):
    return next(" ".join(line.split()) for line in text.splitlines() if word in line)


def test_summary_shows_qualifiers_beside_means(builder):
    builder.add_seeds("flaky", [0.1, 0.2, 0.3], scores={"trustworthiness": 0.9})
    trial = builder.add("flaky", 3, status="failed", error="ValueError: 3 is unlucky")
    builder.add("flaky", 4, status="failed", error="ValueError: 4 is unlucky")
    builder.add_seeds("horseshoe", [0.01, 0.01], scores={"rep_collapsed": 1})
    builder.add("isomap", 0, 0.3, scores={"short_circuits": 4, "mine": 7})
    builder.add("isomap", 1, 0.3, scores={"short_circuits": 0})
    builder.add("true_chart", 0, 0.0, control=True)
    text = capture_summary(builder)
    print(text)
    assert max(map(len, text.splitlines())) <= 80
    assert find_line(text, "flaky").startswith("- flaky 3/5 0.200 ±0.100")
    assert find_line(text, "horseshoe").startswith("- horseshoe")
    assert find_line(text, "horseshoe").endswith("collapsed 2/2")
    assert find_line(text, "isomap").endswith("short circuit 1/2")
    assert find_line(text, "true_chart").endswith("control")
    assert "7.000 (1/2)" in text
    assert "failed, 2 trials: flaky on strip" in text
    assert f"mlbench show {trial[:8]}" in text


def test_summary_labels_graph_geodesics_as_estimates(builder):
    builder.add("isomap", 0, 0.1, scores={"geodesic_estimated": 1})
    text = capture_summary(builder)
    assert "stress (estimate)" in text and "favour Isomap" in " ".join(text.split())
    assert "Ranked by" not in text


def test_summary_escapes_markup_and_control_characters(builder):
    builder.add("[bold]m[/x]", 0, 0.1, study="[red]s[/]\x1b[2J", scores={"[/y]": 1})
    builder.add("b", 0, status="failed", error="[/oops] :smile:", study="[red]s[/]\x1b[2J")
    text = capture_summary(builder)
    assert all(name in text for name in ("[bold]m[/x]", "[red]s[/]", "[/y]", "[/oops] :smile:"))
    assert "\x1b" not in text


@pytest.mark.parametrize("swept", ["manifold.aspect", "embedding.shrink"])
def test_summary_abridges_large_sweep(builder, swept):
    for step in range(200):
        builder.add("mine", 0, step / 1000, config={swept: step})
    text = capture_summary(builder)
    print(text)
    assert len(text.splitlines()) < 60
    assert "mlbench show --all" in text
    assert "=199" in capture_summary(builder, show_all=True)


def test_show_prints_trial_with_cause(builder, capsys):
    trial = builder.add(
        "a", 0, status="failed", error="[/boom]", traceback="line 3, in a", warnings=["careful"]
    )
    ok_trial = builder.add("b", 0, 0.125)
    builder.save()
    assert main(["show", trial[:6], "--results", str(builder.directory)]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("failed", "[/boom]", "line 3, in a", "careful", "strip"))
    assert main(["show", ok_trial, "--results", str(builder.directory)]) == 0
    text = capsys.readouterr().out
    print(text)
    assert find_line(text, "geodesic_stress").startswith("geodesic_stress 0.125 lower is better")
    assert find_line(text, "250 ms") == "embedding b 250 ms 1 MB c0de"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["zzz"], "No trial's id"), (["paper"], "--study paper"), (["--study", "papr"], "Did you mean paper")],
)
def test_show_rejects_unknown_trial_or_study(builder, capsys, arguments, message):
    builder.add("a", 0, 0.1)
    builder.save()
    assert main(["show", *arguments, "--results", str(builder.directory)]) == 2
    assert message in capsys.readouterr().err


def test_summary_imports_no_slow_library():
    slow = "{'matplotlib', 'scipy', 'numba', 'sklearn', 'mlflow'}"
    code = f"import sys, mlbench.report.terminal.summary; assert not {slow} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_summary_marks_overlaps_and_tears_and_keeps_their_ranks(builder):
    builder.add_seeds("folded", [0.1, 0.1], scores={"overlap_fraction": 0.4, "tear_fraction": 0.005})
    builder.add_seeds("cut", [0.2, 0.2], scores={"overlap_fraction": 0.02, "tear_fraction": 0.03})
    builder.add_seeds("horseshoe", [0.3, 0.3], scores={"overlap_fraction": 0.4, "rep_collapsed": 1})
    text = capture_summary(builder)
    assert find_line(text, "folded").startswith("1 folded")
    assert find_line(text, "folded").endswith("overlapping 2/2")
    assert find_line(text, "cut").endswith("torn 2/2")
    assert "overlapping" not in find_line(text, "horseshoe")
