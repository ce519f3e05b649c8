"""Time `mlbench report` on 5,000 real trials. It must take under a minute, and its page under 20 MB.

    python benchmarks/large_report.py [--results DIR]

The trials are run first, which takes a few minutes; --results keeps them for the next run.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import mlbench

MAX_SECONDS, MAX_MEGABYTES, TRIALS = 60, 20, 5000
DATA_SETS = (
    "manifold=strip manifold.aspect=1.5,2.5,3.5,4.5,6.5",
    "manifold=s_curve noise=0,0.02,0.04",
    "manifold=torus manifold.major_radius=1.5,3",
)
METHODS = (
    "embedding=pca,random_projection,isomap,laplacian_eigenmaps,diffusion_maps,ltsa "
    "neighbors.k=10,12,14 embedding.alpha=0,0.5,1 seed=range(25)"
)


def measure_report(results: Path, scratch: Path) -> bool:
    study = scratch / "large.yaml"
    study.write_text(
        "name: large\nn: 400\nsweep:\n" + "".join(f"  - {dataset} {METHODS}\n" for dataset in DATA_SETS)
    )
    trials = len(mlbench.run(study, results=results))
    assert trials == TRIALS, f"the study has {trials} trials"
    # A first report writes each run's picture, so those of an earlier one must not spare it the work.
    for image in list(results.rglob("embedding.png")):
        image.unlink()
    shutil.rmtree(results / "report", ignore_errors=True)

    before, start = psutil.Process().cpu_times(), time.perf_counter()
    subprocess.run([sys.executable, "-m", "mlbench", "report", "--results", results], check=True)
    seconds, after = time.perf_counter() - start, psutil.Process().cpu_times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    megabytes = (results / "report" / "index.html").stat().st_size / 1e6
    figure_count, image_count = (
        len(list(results.glob("report/figures/*.pdf"))),
        len(list(results.rglob("embedding.png"))),
    )
    print(f"{trials:,} trials, {figure_count} figures, {image_count:,} pictures for MLflow")
    print(f"report  {seconds:5.1f} s   (limit {MAX_SECONDS}; {cpu_seconds:.1f} s of CPU)")
    print(f"page    {megabytes:5.1f} MB  (limit {MAX_MEGABYTES})")
    return seconds < MAX_SECONDS and megabytes < MAX_MEGABYTES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, metavar="DIR", help="keep the trials in this directory")
    results_directory = parser.parse_args().results
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure_report(results_directory or Path(scratch, "results"), Path(scratch)) else 1)
