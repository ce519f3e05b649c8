"""Pack a finished `mlbench run study=standard` into the reference file and docs/benchmark.md's leaderboard.

python benchmarks/pack_reference.py [--results DIR]
"""

import argparse
import sys
from pathlib import Path

from mlbench.errors import InputError
from mlbench.reference.archive import REFERENCE_PATH, STUDY_NAME, read_reference, write_reference
from mlbench.reference.markdown import replace_leaderboard
from mlbench.reference.packing import build_reference
from mlbench.store.store import Store
from mlbench.study.prepare import prepare_study

PAGE_PATH = Path(__file__).parent.parent / "docs" / "benchmark.md"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, default=Path("results"))
    try:
        with Store(parser.parse_args().results, read_only=True) as store:
            write_reference(build_reference(store, prepare_study([f"study={STUDY_NAME}"])), REFERENCE_PATH)
    except InputError as error:
        sys.exit(str(error))
    reference = read_reference()
    PAGE_PATH.write_text(
        replace_leaderboard(PAGE_PATH.read_text(encoding="utf-8"), reference), encoding="utf-8"
    )
    size = REFERENCE_PATH.stat().st_size
    print(f"Wrote {len(reference.trials):,} trials to {REFERENCE_PATH} ({size:,} bytes), and {PAGE_PATH}.")


if __name__ == "__main__":
    main()
