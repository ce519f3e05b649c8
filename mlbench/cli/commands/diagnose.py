"""Test whether an embedding has collapsed, list its repeated coordinates and suggest remedies.

mlbench diagnose data.csv embedded.csv
mlbench diagnose data.csv embedded.csv intrinsic_dim=2 --plot diagnosis.png
mlbench diagnose both.npz both.npz manifold.key=X embedded.key=Y --json

manifold.* sets the reader options for DATA, and embedded.* the same options for EMBEDDED.
The exit status is 0 whether or not the embedding has collapsed.
"""

import argparse
import json
from pathlib import Path

from mlbench.cli import datafile
from mlbench.diagnosis import diagnose
from mlbench.errors import InputError
from mlbench.pipeline.settings import bind_scalars
from mlbench.study.config.overrides import parse_single_trial
lazy from mlbench.report.figures.diagnosis import plot_diagnosis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="the points")
    parser.add_argument("embedded", type=Path, metavar="EMBEDDED", help="their coordinates, in row order")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="intrinsic_dim, and reader options")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write a figure: .png, .pdf or .svg")


def main(arguments: argparse.Namespace) -> int:
    if arguments.plot is not None:
        datafile.validate_figure_path(arguments.plot, [arguments.data, arguments.embedded])
    embedded_overrides = [override for override in arguments.overrides if override.startswith("embedded.")]
    specs = parse_single_trial(
        override for override in arguments.overrides if override not in embedded_overrides
    )
    datafile.validate_keys(specs, ("manifold", "embedded", "intrinsic_dim"), "diagnose")
    intrinsic_dim = bind_scalars(specs)["intrinsic_dim"]

    data = datafile.read_dataset(arguments.data, specs.get("manifold", {}))
    options = parse_single_trial(
        override.replace("embedded.", "manifold.", 1) for override in embedded_overrides
    )
    embedded_options = {"distance": "euclidean"} | options.get("manifold", {})
    coordinates = datafile.read_dataset(arguments.embedded, embedded_options, "embedded").points
    if data.n != len(coordinates):
        raise InputError(
            f"{arguments.data} has {data.n} rows and {arguments.embedded} has {len(coordinates)}. "
            "Give one row of coordinates for each point, in the same order."
        )
    diagnosis = diagnose(data, coordinates, intrinsic_dim=intrinsic_dim)
    print(json.dumps(diagnosis.as_dict(), indent=2, allow_nan=False) if arguments.json else diagnosis)
    if arguments.plot is not None:
        datafile.write_figure(plot_diagnosis(data, coordinates, diagnosis), arguments.plot)
    return 0
