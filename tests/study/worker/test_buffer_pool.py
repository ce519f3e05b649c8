"""The buffer that a worker's stages reuse."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np

import mlbench
from mlbench.geometry.linalg import packed_symmetric
from mlbench.geometry.linalg.panel_product import multiply_vectors
from mlbench.runtime.buffer_pool import BufferPool

SIZE = 5_000_000
PLUGIN = """
import mlbench
from mlbench.runtime.buffer_pool import buffer_pool

@mlbench.embedding
def allocating(points, *, size: int):
    mlbench.record(size=size, idle_bytes=buffer_pool.idle_bytes)
    buffer_pool.allocate_array(size)[:] = 1.0
    return points[:, :2]
"""


def test_buffer_is_reused_only_after_its_last_view_is_released():
    pool = BufferPool()
    pool.is_enabled = True
    view = pool.allocate_array(SIZE)[8:].reshape(-1, 2)
    address = view.ctypes.data - 64
    assert pool.idle_bytes == 0
    assert not np.shares_memory(view, pool.allocate_array(SIZE))
    del view
    assert pool.idle_bytes == 8 * SIZE
    assert pool.allocate_array(SIZE).ctypes.data == address
    assert len(pool.allocate_array(4 * SIZE)) == 4 * SIZE
    assert pool.idle_bytes == 0


def test_disabled_pool_keeps_no_buffer():
    pool = BufferPool()
    pool.allocate_array(SIZE)
    assert pool.idle_bytes == 0


def test_packed_matrix_ignores_previous_content_of_buffer(monkeypatch):
    monkeypatch.setattr(packed_symmetric.buffer_pool, "allocate_array", lambda size: np.full(size, np.nan))
    matrix = np.add.outer(np.arange(150.0), np.arange(150.0))
    packed = packed_symmetric.PackedSymmetricMatrix.build_from_blocks(150, lambda *slices: matrix[slices])
    assert np.array_equal(multiply_vectors(packed, matrix[:2]), matrix[:2] @ matrix)


def test_peak_memory_excludes_idle_buffer():
    Path("mine.py").write_text(PLUGIN)
    arguments = (
        "embedding=allocating",
        "embedding.size=1,15000000,2",
        "n=50",
        "seed=0",
        "metrics=[]",
        "jobs=1",
    )
    mlbench.run("manifold=strip", *arguments, plugins="mine.py")
    query = """
        SELECT peak_memory, json_extract(chosen, '$."embedding.idle_bytes"') FROM stages
        WHERE kind = 'embedding' ORDER BY json_extract(chosen, '$."embedding.size"')
    """
    with contextlib.closing(sqlite3.connect("results/mlbench.db")) as database:
        (before, _), (after, idle_bytes), (large, _) = database.execute(query)
    assert idle_bytes == 120e6
    assert abs(after - before) < 20e6 and large - before > 100e6
