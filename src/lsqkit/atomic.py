"""Write a file whole or not at all, and never in place of another kind of file."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lsqkit.errors import DataError

TABLE_MARK = "A table of fits from lsqkit"
# How each kind of file begins or ends. A table's mark is a comment, except in CSV, which has none.
_KINDS = {
    "a saved model": r'\A\s*\{\s*"format":\s*"lsqkit',
    "a table of fits": rf"\A[^\n]*{TABLE_MARK}|{TABLE_MARK}\Z|Standard errors in parentheses\..*,\r\n\Z",
    "a web page": r"(?i)\A\s*<(!doctype )?html",
}
_END_BYTES = 256


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds.

    A model, a page or a table of fits replaces only its own kind, by whatever name or link it is reached.
    """
    target = Path(path).expanduser()
    try:
        if target.is_char_device() or target.is_fifo():
            yield target
            return
        target = target.resolve()
        draft = target.with_name(f".lsqkit-{uuid.uuid4().hex}.tmp")
        draft.touch()
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                if target.stat().st_size and (old := _content(target)) != (new := _content(draft)):
                    raise DataError(
                        f"{os.fspath(path)} holds {old}, which would be overwritten by {new}. "
                        "Choose another name, or delete it first."
                    )
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from error


def _content(path: Path) -> str:
    # Opened for writing too, as a rename would take no notice that the file is read-only.
    with path.open("rb+") as stream:
        start = stream.read(64)
        stream.seek(max(path.stat().st_size - _END_BYTES, 0))
        ends = (start + b"\n" + stream.read()).decode("latin-1")
    return next((name for name, pattern in _KINDS.items() if re.search(pattern, ends)), "data")
