"""`mlbench report` on real runs, and on names with special characters."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import mlbench
from mlbench.cli import main
from mlbench.core.plugins import registry
from mlbench.report.tables.latex import escape_latex

HOSTILE = ["=1+1", "<b>x</b>", "50%_a&b", r"$\frac{$ \input{x}", "[é流α~^#]--*", "_</script><img src=x>"]
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def run_report(results, *arguments):
    assert main(["report", "--results", str(results), *map(str, arguments)]) == 0
    return results / "report"


def read_page(directory):
    return (directory / "index.html").read_text(encoding="utf-8")


def require_program(program):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


@pytest.fixture(scope="module")
def real_report(tmp_path_factory):
    results = tmp_path_factory.mktemp("real")
    sweep = "manifold=strip manifold.aspect=1.5,4.5 embedding=pca,diffusion_maps,true_chart seed=0,1"
    with registry.isolate_registrations():
        frame = mlbench.run(*sweep.split(), "n=600", "name=paper", "jobs=1", results=results)
    return frame, run_report(results, "--pictured", 1)


@pytest.fixture
def hostile_store(builder):
    for index, name in enumerate(HOSTILE):
        for size in (1, 2):
            config = {"manifold": HOSTILE[3], f"manifold.{HOSTILE[3]}": size}
            scores = {HOSTILE[3]: index, "rep_collapsed": index == 1}
            builder.add_seeds(
                name, [0.1 * index + 1e-7, 0.1 * index], study=HOSTILE[1], config=config, scores=scores
            )
        builder.add(name, 0, status="failed", error=name, study=name)
    for step in range(45):
        builder.add(
            "long", 0, step / 100, study="long", config={"embedding.step": str(step)}, code_version=str(step)
        )
    builder.save()
    return builder.directory


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = require_program("chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


def open_page(browser, directory):
    """Open the page, and return it with a list that collects console messages, errors and requests."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 720}), []
    url = (directory / "index.html").as_uri()
    page.on("console", events.append)
    page.on("pageerror", events.append)
    page.on("request", lambda request: request.url.startswith(("data:", url)) or events.append(request.url))
    page.goto(url)
    return page, events


def test_report_writes_every_figure_and_table_kind(real_report):
    _, directory = real_report
    figures = {path.stem for path in directory.glob("figures/*.pdf")}
    assert figures == {path.stem for path in directory.glob("figures/*.png")}
    kinds = {"gallery", "rank", "distortion", "distances", "spectra", "sweep", "time"}
    assert {name.split("-")[1] for name in figures} == kinds
    tables = {path.stem for path in directory.glob("tables/*.csv")}
    assert tables | {"all"} == {path.stem for path in directory.glob("tables/*.tex")}
    kinds = {"winners", "overview", "leaderboard", "comparisons", "ranks", "methods", "trouble"}
    assert {name.split("-")[1] for name in tables} == kinds
    assert "paper" in json.dumps(json.loads((directory / "manifest.json").read_text()))
    assert "for the leading Laplacian eigenvectors, at 2." in read_page(directory)


def test_leaderboard_csv_matches_stored_scores(real_report):
    frame, directory = real_report
    table = pd.read_csv(directory / "tables/paper-leaderboard-strip-aspect-4p5.csv").set_index("method")
    expected = frame[frame["manifold.aspect"] == 4.5].groupby("embedding")["geodesic_stress"].mean()
    assert table["geodesic_stress"].to_dict() == pytest.approx(expected.to_dict(), rel=1e-12)
    assert table["rank"].dropna().to_dict() == {"pca": 1}
    assert table["collapsed"].to_dict() == {"pca": 0, "diffusion_maps": 2, "true_chart": 0}


def test_report_attaches_thumbnail_to_each_mlflow_run(real_report):
    frame, directory = real_report
    assert len(list(directory.parent.rglob("embedding.png"))) == len(frame)


def test_page_sorts_tables_without_network_requests(real_report, browser):
    page, events = open_page(browser, real_report[1])
    for arguments in ("Which method wins", "Issues"):
        assert page.get_by_role("heading", name=arguments).first.bounding_box()["y"] < 300
    board = page.locator(".leaderboard table").last
    methods = board.locator("tbody td:nth-child(2)")
    board.get_by_role("button", name="geodesic_stress").first.click()
    assert methods.all_inner_texts()[-1] == "diffusion_maps†"
    board.get_by_role("button", name="geodesic_stress").first.click()
    assert methods.all_inner_texts()[0] == "diffusion_maps†"
    board.get_by_role("button", name="Method").click()
    assert methods.all_inner_texts() == ["diffusion_maps†", "pca", "true_chart¶"]
    assert page.evaluate(
        "document.images.length > 5 && [...document.images].every(image => image.naturalWidth)"
    )
    assert events == []


def test_page_and_figures_escape_hostile_names(hostile_store, browser):
    directory = run_report(hostile_store)
    page, events = open_page(browser, directory)
    assert set(page.locator("h1").all_inner_texts()) == {*HOSTILE, "long"}
    assert page.locator("b, img[src=x]").count() == 0
    assert events == []
    (sweep,) = directory.glob("figures/b-x-b-sweep-*.pdf")
    text = subprocess.run(
        [require_program("pdftotext"), sweep, "-"], capture_output=True, text=True, check=True
    ).stdout
    assert all(name in text for name in (*HOSTILE[:4], HOSTILE[5]))


def test_csv_and_latex_escape_hostile_names(hostile_store):
    tables = run_report(hostile_store, "--pictured", 0) / "tables"
    texts = {
        cell
        for path in tables.glob("*.csv")
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    assert {"'=1+1", *HOSTILE[1:]} <= texts
    assert not any(text.startswith("=") for text in texts)
    command = [
        require_program("pdflatex"),
        "-halt-on-error",
        "-interaction=nonstopmode",
        "-no-shell-escape",
        "all.tex",
    ]
    process = subprocess.run(command, cwd=tables, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]


def test_escape_latex_converts_special_characters():
    assert escape_latex("Σₖ x²") == r"$\Sigma$$_{k}$ x$^{2}$"
    assert escape_latex("50%_a&b <x> é λ") == r"50\%\_a\&b $<$x$>$ \'{e} $\lambda$"


def test_tables_show_ok_count_beside_mean(builder):
    builder.add_seeds("flaky", [0.1, 0.2, 0.3])
    for seed in (3, 4):
        builder.add("flaky", seed, status="failed", error="ValueError: unlucky")
    builder.save()
    directory = run_report(builder.directory)
    for name in ("overview", "leaderboard-strip"):
        (row,) = (
            line
            for line in (directory / f"tables/paper-{name}.tex").read_text().splitlines()
            if "0.200" in line
        )
        assert "3/5" in row
    assert "0.200" not in (directory / "tables/paper-winners.tex").read_text()
    assert read_page(directory).count("ValueError: unlucky") == 2
    assert "missing or damaged" in read_page(directory)  # these trials were stored without their points


def test_report_is_independent_of_process_count(builder, monkeypatch):
    for study in ("one", "two"):
        for k in (8, 12):
            builder.add("a", 0, k / 100, config={"embedding.k": k}, study=study)
    builder.save()
    pages = []
    for cores in (1, 2):
        monkeypatch.setattr("loky.cpu_count", lambda cores=cores: cores)
        pages.append(read_page(run_report(builder.directory)))
    assert pages[0] == pages[1]
    assert pages[0].count("<img") == 4


def test_report_handles_study_without_ok_trials(builder):
    builder.add("a", 0, status="refused", error="The graph has 2 components.")
    builder.save()
    page = read_page(run_report(builder.directory, "--ours", "a"))
    assert "no trial is ok" in page
    assert "The graph has 2 components." in page


def test_report_handles_file_without_ground_truth(tmp_path):
    np.savetxt(tmp_path / "my $data$.csv", np.random.default_rng(0).random((400, 2)) * [2, 1], delimiter=",")
    path = f"manifold.path='{tmp_path / 'my $data$.csv'}'"
    mlbench.run("manifold=file", path, "embedding=pca", "jobs=1", results=tmp_path / "results")
    directory = run_report(tmp_path / "results")
    assert {path.stem.split("-")[1] for path in directory.glob("figures/*.png")} == {
        "gallery",
        "rank",
        "distortion",
    }
    page = read_page(directory)
    assert "Ranked by trustworthiness" in page
    assert "Against geodesics estimated from a graph" in page
    directory = run_report(tmp_path / "results", "--score", "geodesic_stress", "--pictured", "0")
    assert "the geodesic scores are estimates" in read_page(directory)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ours", "isomp"], "Did you mean isomap"),
        (["--study", "papr"], "Did you mean paper"),
        (["--score", "stress"], "no score stress"),
        (["--pictured", "-1"], "0 or more"),
    ],
)
def test_report_rejects_invalid_arguments_before_writing(builder, capsys, arguments, message):
    builder.add("isomap", 0, 0.1)
    builder.save()
    assert main(["report", "--results", str(builder.directory), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not (builder.directory / "report").exists()
