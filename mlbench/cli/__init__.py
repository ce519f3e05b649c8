"""The command line. Each command is a module with `add_arguments(parser)` and `main(arguments) -> int`."""

import argparse
import codecs
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from mlbench.errors import InputError, format_suggestion

EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130

COMMANDS = {
    "run": "run a sweep or a study, score it and store it",
    "plan": "show what `run` would do: trials, shared stages, what is cached, memory",
    "list": "list plugins with their parameters, and studies",
    "show": "show the stored results, or one trial with its cause of failure",
    "report": "write an HTML page, figures, LaTeX and CSV tables and a manifest",
    "export": "write the results as CSV, JSON or Parquet, or a study's manifest",
    "reproduce": "rerun a manifest with no cache and compare its scores",
    "recompute": "rerun a study's superseded trials with the current code",
    "delete": "delete a study, or those of its trials that match --where",
    "merge": "add the trials of another results directory",
    "embed": "embed the points in a file",
    "diagnose": "test whether an embedding in a file has collapsed",
    "check": "test the plugins in a file against the contract",
    "init": "write a working study file and plugin as a template",
    "ui": "open MLflow's UI on the results",
    "clean": "delete the cache and keep the results",
}


def program() -> int:
    """Run `main` as the console script, with less garbage collection over the libraries' many objects."""
    for stream in (sys.stdout, sys.stderr):
        # An ASCII locale cannot encode a study name such as Zoë, and exported CSV and YAML must keep it.
        if isinstance(stream, io.TextIOWrapper):
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding="utf-8" if is_ascii else None, errors="backslashreplace")
    if sys.argv[1:2] in (["run"], ["plan"], ["list"]):
        # These do no linear algebra here, and OpenBLAS's new threads would spin beside the workers.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(500_000)  # above the number of objects that the imports create
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    args = sys.argv[1:] if argv is None else argv
    try:
        status = _run_command(args) if args and args[0] in COMMANDS else _run_top_level(args)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader, e.g. `head`, exited
        return 0
    except (InputError, OSError) as error:
        print(f"mlbench: {error}", file=sys.stderr)
        return EXIT_USAGE_ERROR
    except KeyboardInterrupt:
        print("\nmlbench: interrupted. Finished work is kept.", file=sys.stderr)
        return EXIT_INTERRUPTED


def _run_command(args: Sequence[str]) -> int:
    # Import only the requested command, to minimise start-up time.
    command = importlib.import_module(f"mlbench.cli.commands.{args[0]}")
    parser = argparse.ArgumentParser(
        prog=f"mlbench {args[0]}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    return command.main(parser.parse_intermixed_args(args[1:]))


def _run_top_level(args: Sequence[str]) -> int:
    if args and args[0] == "--version":
        from importlib.metadata import version

        print(f"mlbench {version('mlbench')}")
        return 0
    if args and args[0] not in ("-h", "--help", "help"):
        print(f"mlbench: Unknown command {args[0]}. {format_suggestion(args[0], COMMANDS)}", file=sys.stderr)
        return EXIT_USAGE_ERROR
    print("usage: mlbench COMMAND ...\n\nManifold-learning experiments with exact ground truth.\n")
    for name, summary in COMMANDS.items():
        print(f"  {name:<11}{summary}")
    print("\n`mlbench COMMAND --help` describes one command.")
    return 0
