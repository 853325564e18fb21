"""Cut a text file into blocks of whole records, and a block into records."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lsqkit.data.paths import File
from lsqkit.errors import DataError

BLOCK_BYTES = 12 << 20
# Looking for the ends of blocks is quickest in pieces that fit the processor's cache.
CHUNK_BYTES = 1 << 19
# A newline with no quote this near is taken to end a record. If it does not, its block fails to parse.
QUOTE_REACH = 1 << 16
# A record longer than this is taken to be a quote that never closes.
LONGEST_RECORD = 64 << 20
END = "\x04\x04"
NEWLINE, RETURN, QUOTE = b'\n\r"'


class Record(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


@dataclass(frozen=True)
class Text:
    """A file as UTF-8 bytes. A worksheet brings its `content` along, and has rows instead of lines.

    Lines are numbered from byte `origin`. Those before it are counted only for a message.
    """

    file: File
    title: str
    encoding: str | None = None
    bare_returns: bool = False
    content: bytes | None = None
    unit: str = "line"
    origin: int = 0

    @property
    def in_place(self) -> bool:
        """Whether a block is simply a range of the file's bytes."""
        return self.file.format == "text" and not (self._recoded or self.bare_returns)

    @property
    def _recoded(self) -> bool:
        return not codecs.lookup(self.encoding or "utf-8").name.startswith("utf-8")

    def place(self, line: int) -> str:
        starts = range(0, self.origin, CHUNK_BYTES)
        for start, chunk in zip(starts, self.chunks(CHUNK_BYTES), strict=False):
            line += chunk.count(b"\n", 0, self.origin - start)
        return f"{self.unit} {line} of {self.title}"

    def chunks(self, size: int) -> Iterator[bytes]:
        with (
            self.file.reading(),
            self.file.open() if self.content is None else io.BytesIO(self.content) as raw,
        ):
            if not (self._recoded or self.bare_returns):
                yield from iter(lambda: raw.read(size), b"")
                return
            with io.TextIOWrapper(raw, self.encoding or "utf-8") as stream:
                try:
                    yield from iter(lambda: stream.read(size).encode(), b"")
                except UnicodeError as error:
                    raise self.not_text(self.title) from error

    def decode(self, data: bytes, line: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise self.not_text(self.place(line + data.count(b"\n", 0, error.start))) from error

    def not_text(self, place: str) -> DataError:
        return DataError(
            f"Cannot read {place}: it is not {self.encoding or 'UTF-8'} text. "
            "Name its encoding with encoding=, such as 'cp1252' or 'utf-16'."
        )


@dataclass(frozen=True)
class Block:
    """Bytes `start` to `stop`, which begin at `line`. They are held only if they cannot be read again."""

    start: int
    stop: int
    line: int
    held: bytes | None
    first: bool
    last: bool = False
    origin: int = 0  # as in `Text`

    def read(self, file: File) -> bytes:
        if self.held is not None:
            return self.held
        with file.reading(), file.open() as stream:
            stream.seek(self.start)
            return stream.read(self.stop - self.start)


def unquoted_blocks(text: Text, start: int, line: int, size: int) -> list[Block] | None:
    """Blocks found without reading the whole file, or None if there is a quote near one of the cuts."""
    if not text.in_place:
        return None
    cuts, count = [start], (text.file.size - start) // size
    with text.file.reading(), text.file.open() as stream:
        for number in range(1, count):
            middle = start + number * (text.file.size - start) // count
            before = stream.read(middle - stream.seek(max(start, middle - QUOTE_REACH)))
            rest, after = stream.readline(size // 2), stream.read(QUOTE_REACH)
            if QUOTE in before + rest + after or not rest.endswith(b"\n"):
                return None
            cuts.append(middle + len(rest))
    stops = [*cuts[1:], text.file.size]
    found = [
        Block(at, stop, 1, None, False, stop == stops[-1], at) for at, stop in zip(cuts, stops, strict=True)
    ]
    return [replace(found[0], line=line, first=True, origin=0), *found[1:]]


def blocks(text: Text, separator: str, start: int, line: int, size: int) -> Iterator[Block]:
    """Blocks of about `size` bytes from `start` on. The last is never a sliver, so it has any footer."""
    ready: Block | None = None
    pieces: list[bytes] = []
    rest, skip, stop, next_line = b"", start, start, line
    for chunk in text.chunks(min(size, CHUNK_BYTES)):
        data, skip = rest + chunk[skip:], max(0, skip - len(chunk))
        end = records_end(data, separator)
        if not end and len(data) > LONGEST_RECORD:
            raise DataError(f"A quote opens at {text.place(next_line)} and never closes.")
        rest, stop = data[end:], stop + end
        next_line += int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == NEWLINE))
        if not text.in_place:
            pieces.append(data[:end])
        if stop - start >= size:
            if ready:
                yield ready
            ready = Block(start, stop, line, None if text.in_place else b"".join(pieces), first=not ready)
            start, line, pieces = stop, next_line, []
    last = ready or Block(start, stop, line, None, first=True)
    held = None if text.in_place else b"".join([last.held or b"", *pieces, rest])
    yield replace(last, stop=stop + len(rest), held=held, last=True)


def paired_quotes(data: bytes, separator: str) -> NDArray[np.intp] | None:
    """Where the quotes are, or None if some stand inside a cell, as in 5" or after a space."""
    if QUOTE not in data:
        return np.empty(0, np.intp)
    padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(padded == QUOTE)
    edge = np.zeros(256, bool)
    edge[[ord(separator), NEWLINE, RETURN, QUOTE]] = True
    return (
        quotes - 1 if edge[padded[quotes[::2] - 1]].all() and edge[padded[quotes[1::2] + 1]].all() else None
    )


def records_end(data: bytes, separator: str) -> int:
    """The end of the last whole record: the last newline that is outside quotes."""
    quotes = paired_quotes(data, separator)
    if quotes is None:
        mark = r" \t" if separator == " " else re.escape(separator)
        cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{mark}\n]*+'
        whole = re.match(rf"(?:{cell}(?:[{mark}]{cell})*+\n)*+".encode(), data)
        return whole.end() if whole else 0
    end = data.rfind(b"\n")
    while (before := int(np.searchsorted(quotes, end))) % 2:
        end = data.rfind(b"\n", 0, int(quotes[before - 1]))
    return end + 1


def records(content: str, separator: str, line: int, text: Text) -> Iterator[Record]:
    """Each record with its first line. This is the slow reader, which accepts any spacing and quoting."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    lines: Iterator[str] = io.StringIO(content, newline=None)
    if separator == " ":
        lines = (each.replace("\t", " ").strip() + "\n" for each in lines)
    # The extra line is a record of its own, unless an open quote swallows it.
    reader = csv.reader(chain(lines, [END]), delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if cells == [END]:
                return
            if cells and cells[-1].endswith(END):
                raise DataError(f"A quote opens at {text.place(line + done)} and never closes.")
            yield Record(line + done, line + reader.line_num, cells)
            done = reader.line_num
    except csv.Error as error:
        raise DataError(f"Cannot read {text.place(line + done)}: {error}. Is a quote left open?") from error


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))
