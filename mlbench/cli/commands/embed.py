"""Embed the points in a file: a header, then one row of coordinates for each row, in order.

mlbench embed data.csv embedding=isomap --output embedded.csv
mlbench embed data.csv embedding=diffusion_maps selection=ies dim=3 'manifold.exclude=[label]'
mlbench embed data.npz manifold.key=X embedding=ltsa neighbors.k=20 > embedded.csv
mlbench embed data.csv embedding=tsne --keep id,label --plot tsne.png --output embedded.csv

The columns used and the automatic choices go to standard error. Nothing is stored.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlbench.api import stages as api
from mlbench.cli import datafile
from mlbench.cli.embedding_output import select_kept_columns, validate_coordinates_path, write_coordinates
from mlbench.cli.options import add_plugin_option
from mlbench.core.plugins.kinds import GROUPS, METHOD_GROUPS
from mlbench.core.plugins.loader import load_plugin_file
from mlbench.errors import InputError, MemoryLimitError
from mlbench.pipeline.settings import bind_plugin, bind_scalars
from mlbench.study.config.overrides import parse_single_trial
lazy from mlbench.api.plotting import resolve_color
lazy from mlbench.report.figures.scatter import plot_embedding
lazy from mlbench.report.figures.seams import color_seam


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        metavar="FILE",
        help="CSV, TSV, text, .xlsx, .npy, .npz (also sparse), .mat, .mtx or Parquet; may be compressed",
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="the method, and reader options")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="a .csv, .tsv, .txt or .npy file (standard output)"
    )
    parser.add_argument(
        "--keep",
        metavar="COLUMNS",
        help="non-feature columns to copy to the output: a comma-separated list, or all",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write a figure: .png, .pdf or .svg")
    parser.add_argument("--color", metavar="COLUMN", help="the non-feature column that colours the figure")
    add_plugin_option(parser)


def main(arguments: argparse.Namespace) -> int:
    output: Path | None = None if arguments.output == Path("-") else arguments.output
    inputs = [arguments.data, *arguments.plugins]
    if output is not None:
        validate_coordinates_path(output, inputs, arguments.keep is not None)
    if arguments.plot is not None:
        datafile.validate_figure_path(arguments.plot, inputs)
    elif arguments.color is not None:
        raise InputError("--color applies to the figure. Add --plot FILE.")
    for file in arguments.plugins:
        load_plugin_file(file)
    specs = parse_single_trial(arguments.overrides)
    datafile.validate_keys(specs, (*GROUPS, "dim", "intrinsic_dim", "seed"), "embed")
    options = specs.pop("manifold", {})
    # Validate the overrides before a large file is read.
    bind_scalars(specs)
    bound_plugins = [bind_plugin(kind, specs.get(kind)) for kind in METHOD_GROUPS]

    data = datafile.read_dataset(arguments.data, options)
    kept_columns = select_kept_columns(data, arguments.keep)
    color_variables = [] if arguments.plot is None else resolve_color(data, arguments.color)
    for bound_plugin in bound_plugins:
        if bound_plugin and bound_plugin.plugin.notice:
            print(bound_plugin.plugin.notice, file=sys.stderr)
    try:
        result = api.embed(data, **specs)
    except MemoryError as error:  # a plugin may need more than its estimate
        raise MemoryLimitError(
            f"Out of memory ({str(error) or 'an allocation failed'}). Lower `dim`, or use fewer points."
        ) from error
    if result.chosen:
        print(f"Chosen: {_format_chosen(result.chosen)}.", file=sys.stderr)
    write_coordinates(result.coordinates, kept_columns, output)
    if arguments.plot is not None:
        figure = plot_embedding(result.coordinates, color_variables, color_seam(data, result.seam))
        datafile.write_figure(figure, arguments.plot)
    return 0


def _format_chosen(chosen: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in chosen.items()
    )
