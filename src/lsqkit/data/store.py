"""Rows that can be read only once, or only slowly, kept for the later passes."""

import io
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import IO, Any, NamedTuple

import polars as pl

from lsqkit import limits
from lsqkit.batch import Batch

_MOST_IN_MEMORY = 1 << 22  # cells, for each batch


class Store:
    """Frames, kept in memory up to about so many `batches`, and then in a temporary file."""

    def __init__(self, batches: int = 1) -> None:
        self._most = batches * _MOST_IN_MEMORY
        self._lock = threading.Lock()
        self._cells = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="lsqkit-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def add(self, frame: Any, cells: int | None = None) -> Callable[[], Any]:
        """Keep a frame, or anything else that has so many `cells`, and give what loads it."""
        with self._lock:
            self._cells += len(frame) * len(frame.columns) if cells is None else cells
            if self._cells <= self._most:
                return lambda: frame
            start = self._file.seek(0, 2)
            # polars' own pickles are several times as slow.
            pickle.dump(frame.write_ipc(None) if isinstance(frame, pl.DataFrame) else frame, self._file, 5)
        return partial(self._load, start)

    def has_room(self) -> bool:
        """Whether to keep rows that could be read again: only within the limit, and with disk to spare."""
        try:
            free = shutil.disk_usage(tempfile.gettempdir()).free
        except OSError:
            return False
        return 8 * self._cells < limits.HELD_BYTES < free

    def _load(self, start: int) -> Any:
        with self._lock:
            self._file.seek(start)
            held = pickle.load(self._file)
        return pl.read_ipc(held.getvalue()) if isinstance(held, io.BytesIO) else held


class StoredPart(NamedTuple):
    """A partition that was kept. `frame` loads it from a store here, or is a future on a Dask cluster."""

    frame: Any
    convert: Callable[[Any], Batch]
    size: int | None = None

    def read(self) -> Batch:
        return self.convert(self.frame() if callable(self.frame) else self.frame.result())

    def is_on(self, client: Any) -> bool:
        """Whether the workers of a Dask client hold the frame."""
        return getattr(self.frame, "client", None) is client

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch.read, (self.read(),)
