"""A sample's 12 nearest neighbours and its search index, shared by the stages that a process runs on it.

The graph's search only writes the cache, so the time recorded for a method never depends on the metrics.
"""

from contextlib import AbstractContextManager, nullcontext
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.features import EuclideanDistances
from mlbench.validation import Array, make_read_only_view

CACHED_K = 12

# A cache's lock is held during its search. It is not an attribute of `Distances`, which must be picklable.
_caches: WeakKeyDictionary[object, tuple[dict[str, Any], RLock]] = WeakKeyDictionary()


def attach_neighbor_cache(distances: Distances, sample: object) -> None:
    """Give `distances` the cache of `sample`, whose points they measure, and drop any other cache."""
    if sample not in _caches:
        clear_neighbor_cache()
    distances._neighbor_cache = _caches.setdefault(sample, ({}, RLock()))[0]


def clear_neighbor_cache() -> None:
    """Drop the cached lists and index."""
    _caches.clear()


def query_and_cache_knn(distances: Distances, k: int) -> tuple[Array, Array]:
    """Return `distances.chordal.query_knn(k)`, always by a search, and cache it if k is `CACHED_K`."""
    with _get_lock(distances) if k == CACHED_K else nullcontext():
        indices, chords = map(make_read_only_view, distances.chordal.query_knn(k))
        if k == CACHED_K:
            distances._neighbor_cache["lists"] = indices, chords
    return indices, chords


def get_cached_knn(distances: Distances) -> tuple[Array, Array] | None:
    """Return the cached indices and chords (n x `CACHED_K`), or None. Waits for another thread's search."""
    with _get_lock(distances):
        return distances._neighbor_cache.get("lists")


def query_cached_knn(distances: Distances, rows: Array | None = None) -> tuple[Array, Array]:
    """Return `distances.query_knn` of `rows` (default: all) at `CACHED_K`, or at n - 1 if that is lower."""
    k = min(CACHED_K, distances.n - 1)
    with _get_lock(distances):
        share_index(distances)
        if (lists := get_cached_knn(distances)) is None and rows is None:
            lists = query_and_cache_knn(distances, k)
    if rows is not None:
        lists = distances.chordal.query_knn(k, rows) if lists is None else (lists[0][rows], lists[1][rows])
    assert lists is not None
    return lists[0], distances.convert_chords(lists[1])


def share_index(distances: Distances) -> None:
    """Give `distances` the cached search index, or else cache its own. Only metrics may call this."""
    # A precomputed matrix has no index, and its `chordal` costs a search.
    if distances.name != "precomputed" and isinstance(chordal := distances.chordal, EuclideanDistances):
        if "index" not in (cache := distances._neighbor_cache):
            cache["index"] = chordal.index
        chordal.index = cache["index"]


def _get_lock(distances: Distances) -> AbstractContextManager[Any]:
    locks = (lock for cache, lock in list(_caches.values()) if cache is distances._neighbor_cache)
    return next(locks, nullcontext())
