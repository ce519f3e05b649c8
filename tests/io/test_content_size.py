import bz2
import gzip
import lzma
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import pytest
from scipy import io

from mlbench.io.content_size import estimate_content_bytes

COUNTS = np.random.default_rng(0).poisson(0.1, (2000, 50)).astype(np.uint8)
ARRAY_WRITERS = {
    ".npy": lambda path: np.save(path, COUNTS),
    ".npz": lambda path: np.savez_compressed(path, first=COUNTS[:500], second=COUNTS[500:]),
    ".mat": lambda path: io.savemat(path, {"counts": COUNTS}, do_compression=True),
    ".parquet": lambda path: pd.DataFrame({"counts": list(COUNTS)}).to_parquet(path, row_group_size=500),
}


def write_zip(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("counts.csv", content)


TEXT_WRITERS = {
    ".csv": lambda path, content: path.write_bytes(content),
    ".gz": lambda path, content: path.write_bytes(gzip.compress(content, 1)),
    ".bz2": lambda path, content: path.write_bytes(bz2.compress(content, 1)),
    ".xz": lambda path, content: path.write_bytes(lzma.compress(content, preset=0)),
    ".zst": lambda path, content: path.write_bytes(zstd.compress(content)),
    ".zip": write_zip,
    ".xlsx": write_zip,
}


@pytest.mark.parametrize("suffix", ARRAY_WRITERS)
def test_arrays_count_as_float64(tmp_path, suffix):
    ARRAY_WRITERS[suffix](path := tmp_path / f"counts{suffix}")
    assert estimate_content_bytes(path) == COUNTS.astype(float).nbytes


@pytest.mark.parametrize("byte_count", [100_000, 3_000_000], ids=["whole", "sampled"])
@pytest.mark.parametrize("suffix", TEXT_WRITERS)
def test_text_counts_as_decompressed(tmp_path, suffix, byte_count):
    content = np.random.default_rng(0).integers(ord("0"), ord("9") + 1, byte_count, np.uint8).tobytes()
    TEXT_WRITERS[suffix](path := tmp_path / f"counts{suffix}", content)
    assert estimate_content_bytes(path) == pytest.approx(byte_count, rel=0.15)


def test_short_numbers_count_as_float64(tmp_path):
    np.savetxt(path := tmp_path / "counts.csv.gz", COUNTS, "%d", ", ")
    assert estimate_content_bytes(path) == pytest.approx(COUNTS.astype(float).nbytes, rel=0.01)


@pytest.mark.parametrize("content", [b"", b"corrupt" * 40], ids=["empty", "corrupt"])
@pytest.mark.parametrize("suffix", ARRAY_WRITERS | TEXT_WRITERS)
def test_unreadable_file_counts_as_its_size(tmp_path, suffix, content):
    (path := tmp_path / f"counts{suffix}").write_bytes(content)
    assert estimate_content_bytes(path) == len(content)
