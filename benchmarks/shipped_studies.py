"""Run the shipped studies, regenerate results/studies, and print our side of the table in docs/published.md.

python benchmarks/shipped_studies.py [--results DIR] [STUDY ...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

import mlbench
from mlbench.study.config.run_config import list_builtin_studies

ROOT = Path(__file__).parent.parent
SUMMARY_DIRECTORY = ROOT / "results" / "studies"
FIGURES = {
    "default": "gallery-swiss_roll",
    "rep_onset": "sweep-manifold-aspect-on-strip",
    "noise": "sweep-noise*",
}
# For each paper: the keys that identify its cases, and what it reports.
PUBLISHED = {
    "goldberg_2008": (["embedding", "n"], ["rep_collapsed", "rep_rank"]),
    "chen_meila_2019": (
        ["manifold", "manifold.hole", "manifold.major_radius"],
        ["chosen.selection.selected", "rep_rank"],
    ),
    "dsilva_2018": (
        ["manifold", "manifold.major_radius", "manifold.aspect"],
        ["chosen.selection.selected", "estimated_aspect"],
    ),
    "van_der_maaten_2009": (["embedding", "neighbors.k"], ["trustworthiness"]),
    "coifman_lafon_2006": (["embedding.alpha"], ["radius_spread"]),
    "perrault_joncas_2013": (["embedding"], ["corrected_length"]),
}


def write_summary(study: str, results: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory)
        args = ["report", "--study", study, "--results", results, "--output", report]
        figure_args = [] if study in FIGURES else ["--pictured", "0"]
        subprocess.run(
            [sys.executable, "-m", "mlbench", *args, *figure_args], check=True, stdout=subprocess.DEVNULL
        )
        leaderboards = [pd.read_csv(file) for file in sorted(report.glob("tables/*-leaderboard*.csv"))]
        pd.concat(leaderboards).to_csv(SUMMARY_DIRECTORY / f"{study}.csv", index=False, float_format="%.4g")
        if study in FIGURES:
            figure = Image.open(min(report.glob(f"figures/{study}-{FIGURES[study]}.png")))
            figure.convert("RGB").quantize().save(
                SUMMARY_DIRECTORY / f"{study}.png", optimize=True
            )  # a third of the size


def print_published(study: str, frame: pd.DataFrame) -> None:
    keys, reported = PUBLISHED[study]
    aggregations = {name: "mean" if frame[name].dtype == float else list for name in reported}
    print(frame.groupby(keys, dropna=False).agg(aggregations).round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    # The standard benchmark takes far longer than the others, and `make reference` publishes it.
    studies = [name for name in list_builtin_studies() if name != "standard"]
    parser.add_argument("studies", nargs="*", default=studies)
    parser.add_argument("--results", type=Path, default=ROOT / "results")
    arguments = parser.parse_args()
    SUMMARY_DIRECTORY.mkdir(exist_ok=True)
    for study in arguments.studies:
        frame = mlbench.run(f"study={study}", results=arguments.results)
        print(f"\n{study}: {frame.status.value_counts().to_dict()}", flush=True)
        write_summary(study, arguments.results)
        if study in PUBLISHED:
            print_published(study, frame)


if __name__ == "__main__":
    main()
