"""Time mlbench against each peer, check that the results agree, and print the table in docs/speed.md.

    python benchmarks/speed.py              # every row
    python benchmarks/speed.py isomap study # the rows whose key starts with one of these prefixes
    python benchmarks/speed.py --mlbench-only # seconds per row without the peers, to compare two commits

Exit status 1 means that a row misses its target or that the results differ. The targets are in timing/.
"""

import argparse
import compileall
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import loky
import psutil
from timing import commands, files, high_dimension, surfaces
from timing.row import Row, Timing

import mlbench


def compare_row(row: Row, directory: Path) -> tuple[str, bool]:
    """Return the Markdown line of `row`, and whether it meets its target."""
    ours, peers = row.measure(directory, True)
    for name, peer in peers.items():
        print(
            f"  {row.key}: {name}: {_format_cost(peer)}, differs by {peer.discrepancy:.1g}", file=sys.stderr
        )
    agreeing = {name: peer for name, peer in peers.items() if peer.discrepancy <= row.tolerance}
    name, peer = min((agreeing or peers).items(), key=lambda item: item[1].seconds)
    ratio = peer.seconds / ours.seconds
    meets_target = ratio >= row.target and row.extra_check(ours, peer)
    if not meets_target:
        print(f"  {row.key}: missed its target of {row.target:.3g}x{row.extra_requirement}", file=sys.stderr)
    ratio_cell = f"{float(f'{ratio:.3g}'):,g}x" + ("" if agreeing else " **results differ**")
    cells = (row.description, _format_cost(ours), name, _format_cost(peer), ratio_cell)
    return f"| {' | '.join(cells)} |", meets_target and bool(agreeing)


def time_row(row: Row, directory: Path) -> tuple[str, bool]:
    """Return the Markdown line with mlbench's seconds alone. No target applies."""
    ours, _ = row.measure(directory, False)
    return f"| {row.key} | {ours.seconds:.4f} |", True


def _format_cost(timing: Timing) -> str:
    return f"{timing.seconds:.3g} s, {timing.memory / 1e9:.2f} GB"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("keys", nargs="*")
    parser.add_argument("--mlbench-only", action="store_true", help="skip the peers and print seconds")
    arguments = parser.parse_args()
    keys = tuple(arguments.keys) or ("",)
    compileall.compile_dir(Path(mlbench.__file__).parent, quiet=1)  # as an installation's modules are
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "scikit-learn"))
    machine = (
        f"{loky.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    )
    print(f"{machine}; Python {platform.python_version()}, {libraries}\n")
    if arguments.mlbench_only:
        print("| Key | Seconds |\n|---|---|")
    else:
        print("| Task | mlbench | Peer | Peer's cost | Peer's time / ours |\n|---|---|---|---|---|")
    run_row = time_row if arguments.mlbench_only else compare_row
    results = []
    for row in (*high_dimension.ROWS, *surfaces.ROWS, *files.ROWS, *commands.ROWS):
        if row.key.startswith(keys):
            with tempfile.TemporaryDirectory() as directory:
                line, passed = run_row(row, Path(directory))
            print(line, flush=True)
            results.append(passed)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
