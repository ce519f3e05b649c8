"""Measure the peak memory of a sparse count matrix's way through log1p, PCA, diffusion maps and the scores.

Usage: python benchmarks/sparse_counts.py [ROWS COLUMNS]
"""

import resource
import sys
import time

import numpy as np
from scipy import sparse

import mlbench

DENSITY = 0.01


def generate_counts(row_count: int, column_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Return counts along a trajectory, on which each column has one peak, and each row's position."""
    rng = np.random.default_rng(0)
    positions = rng.random(row_count)
    read_count = round(1.02 * DENSITY * column_count)  # some reads share a column
    peaks = positions[:, None] + rng.normal(scale=0.1, size=(row_count, read_count))
    columns = ((peaks + 0.3) / 1.6 * column_count).astype(np.int32) % column_count
    indptr = np.arange(row_count + 1, dtype=np.int32) * read_count
    values = rng.geometric(0.5, columns.size).astype(np.float32)
    counts = sparse.csr_array((values, columns.ravel(), indptr), (row_count, column_count))
    counts.sum_duplicates()
    return counts, positions


def report_step(name: str) -> None:
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{name}: peak {peak_bytes / 1e9:.2f} GB, {time.process_time():.0f} s of CPU so far", flush=True)


def main() -> None:
    row_count, column_count = map(int, sys.argv[1:] or (50_000, 20_000))
    counts, positions = generate_counts(row_count, column_count)
    report_step(f"{row_count:,} x {column_count:,}, density {counts.nnz / row_count / column_count:.2%}")
    data = mlbench.Dataset.of(counts, preprocess=["log1p", "pca:50"], coordinates=positions)
    report_step("log1p and pca:50")
    embedding = mlbench.embed(data, "diffusion_maps")
    report_step("diffusion maps")
    print(mlbench.score(data, embedding))
    report_step("default scores")


if __name__ == "__main__":
    main()
