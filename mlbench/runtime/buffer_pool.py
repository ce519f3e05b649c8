"""Reuse of one large buffer between the stages of a worker.

malloc returns an array of this size to the system, so each stage would pay for its page faults again.
"""

import weakref
from typing import Any

import numpy as np

_MIN_BYTES, _MAX_BYTES = 32 << 20, 128 << 20  # a worker's malloc keeps smaller arrays itself


class BufferPool:
    """An allocator that keeps the last released buffer, if `is_enabled`."""

    def __init__(self) -> None:
        self.is_enabled = False
        self.request_count = 0  # of the requests that took or freed the idle buffer
        self._idle_buffers: list[Any] = []

    @property
    def idle_bytes(self) -> int:
        """The resident memory that no array uses."""
        return sum(buffer.nbytes for buffer in self._idle_buffers)

    def allocate_array(self, size: int) -> Any:
        """Return an uninitialized float64 array (`size`), whose buffer is released with its last view."""
        if not self.is_enabled or 8 * size < _MIN_BYTES:
            return np.empty(size)
        self.request_count += 1
        try:
            buffer = self._idle_buffers.pop()
        except IndexError:
            buffer = None
        if buffer is None or len(buffer) != size:
            del buffer  # before the allocation, which would otherwise add to the peak
            if 8 * size > _MAX_BYTES:
                return np.empty(size)
            buffer = np.full(size, 0.0)  # written, so that all of `idle_bytes` is resident
        array = np.frombuffer(buffer.data)  # its views reference it, and not `buffer`
        weakref.finalize(array, self._release_buffer, buffer)
        return array

    def _release_buffer(self, buffer: Any) -> None:
        self._idle_buffers[:] = [buffer]


buffer_pool = BufferPool()
