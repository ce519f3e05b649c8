"""Delete the cache of graphs, affinities and ground truth. Results and embeddings are kept."""

import argparse

from mlbench.cli.options import add_results_option
from mlbench.store.store import Store
from mlbench.study.planning.cache import Cache

add_arguments = add_results_option


def main(arguments: argparse.Namespace) -> int:
    # Opening the store verifies that this is a results directory before anything is deleted.
    with Store(arguments.results) as store:
        freed_bytes = Cache(store.directory).clear()
    print(f"Dropped the cache: {freed_bytes / 1e6:,.1f} MB freed. The results are kept.")
    return 0
