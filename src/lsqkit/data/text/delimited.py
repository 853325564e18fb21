"""A delimited text file, cut into blocks of whole records that any worker can read."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from gzip import GzipFile
from itertools import islice, pairwise
from typing import IO

import polars as pl

from lsqkit.data.paths import File
from lsqkit.data.text.records import Layout, Record, split_records
from lsqkit.data.text.regular import records_end, regular_columns
from lsqkit.errors import DataError

BLOCK_BYTES = 12 << 20
# A newline with no quote this near is taken to end a record. If it does not, its block fails to parse.
QUOTE_REACH = 1 << 16
# A record longer than this is taken to be a quote that never closes.
LONGEST_RECORD = 64 << 20
# Footnotes and totals are looked for in this much of the end of a file.
TAIL_BYTES = 1 << 14
SAMPLE_LINES = 500
SAMPLE_BYTES = 1 << 20


@contextmanager
def _decoding(file: File, raw: IO[bytes] | GzipFile, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Text in which every line ends with a newline, however the file ends them."""
    try:
        with file.reading(), io.TextIOWrapper(raw, encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise _not_text(file, encoding) from error


def _not_text(file: File, encoding: str) -> DataError:
    line = 1
    with suppress(UnicodeError), file.reading(), io.TextIOWrapper(file.open(), encoding, "replace") as stream:
        while re.fullmatch("[^\0\ufffd]+", stream.readline(LONGEST_RECORD)):
            line += 1
    advice = "Name its encoding with encoding=, such as 'cp1252' or 'utf-16'."
    if not re.search(r"(?i)\.(csv|tsv|txt)(\.gz)?$", file.path.name):
        advice = (
            "It may be a binary file of a format that lsqkit does not read: save it as CSV or "
            "Parquet. If it is text, pass encoding=."
        )
    return DataError(f"Cannot read line {line} of {file.title}: it is not {encoding} text. {advice}")


@dataclass(frozen=True)
class TextBlock:
    """Bytes `start` to `stop` of a file, or `data` if they are held. Its lines count on from `line`."""

    file: File
    layout: Layout
    first: bool
    last: bool
    start: int = 0
    stop: int = 0
    line: int = 1
    data: bytes = b""

    @property
    def title(self) -> str:
        return self.file.title

    def place(self, line: int) -> str:
        # The lines before a range of bytes are counted only when a message needs them.
        with self.file.reading(), self.file.open() as stream:
            for at in range(0, self.start, BLOCK_BYTES):
                line += stream.read(min(BLOCK_BYTES, self.start - at)).count(b"\n")
        return f"line {line} of {self.file.title}"

    def load(self, marks_quoted_na: bool = False) -> "TextBlock":
        data = self.data
        if self.stop:
            with self.file.reading(), self.file.open() as stream:
                stream.seek(self.start)
                data = stream.read(self.stop - self.start)
        if data and not data.endswith(b"\n"):
            data += b"\n"
        if marks_quoted_na:
            # Parsing drops the quotes. A space, trimmed later, keeps the text "NA" apart from R's missing NA.
            data = re.sub(rb'"NA"(?<!""NA")(?!")', b'"NA "', data)
        return replace(self, data=data)

    def records(self, tail: bool = False) -> Iterator[Record]:
        separator, start = self.layout.separator, 0
        if tail:
            unpadded = len(self.data.rstrip(b' \t\r\n"' + separator.encode()))
            start = records_end(self.data[: max(unpadded - TAIL_BYTES, 0)], separator)
        with _decoding(self.file, io.BytesIO(self.data[start:]), "UTF-8") as stream:
            content = stream.read()
        return split_records(content, separator, self.line + self.data.count(b"\n", 0, start), self.place)

    def before(self, line: int) -> "TextBlock":
        return replace(self, data=b"".join(self.data.splitlines(keepends=True)[: line - self.line]))

    def may_mention(self, words: Iterable[str], everywhere: bool) -> bool:
        lowered = self.data[: None if everywhere else 1 << 20].lower()
        return any(word.encode() in lowered for word in words)

    def quick_columns(self, floats: Mapping[int, bool]) -> dict[int, pl.Series] | None:
        return regular_columns(self.data, self.layout, floats)


class TextFile:
    """`lines` are the first of the file: fewer if they are long, and more if they are comments."""

    def __init__(self, file: File, encoding: str | None, skip: int) -> None:
        self.file, self.title = file, file.title
        self._encoding = encoding or "UTF-8"
        self.lines: list[str] = []
        size, rows = 0, -skip
        with _decoding(file, file.open(), self._encoding) as stream:
            while size < LONGEST_RECORD and rows < (5 if size > SAMPLE_BYTES else SAMPLE_LINES):
                line = stream.readline(LONGEST_RECORD)
                if not line:
                    break
                if "\0" in line:
                    raise _not_text(file, self._encoding)
                self.lines.append(line)
                size += len(line)
                rows += not line.startswith("#")
            self._newline = stream.newlines

    def place(self, line: int) -> str:
        return f"line {line} of {self.file.title}"

    def blocks(self, layout: Layout, line: int) -> tuple[Callable[[], Iterable[TextBlock]], int | None]:
        """What gives the blocks from `line` on, and about how many they are."""
        # Narrow files have more rows per byte, and very wide ones pay for each column in each block.
        size = BLOCK_BYTES * min(layout.width, 8) // 8 * (1 + layout.width // 4000)
        as_stored = not self.file.zipped and codecs.lookup(self._encoding).name == "utf-8"
        if not as_stored or self._newline not in ("\n", "\r\n"):
            count = max(1, self.file.status.st_size // size) if not self.file.zipped else None
            return lambda: self._held_blocks(layout, line, size), count
        start = len("".join(self.lines[: line - 1]).replace("\n", str(self._newline)).encode())
        blocks = [
            TextBlock(
                self.file,
                layout,
                first=at == start,
                last=stop == self.file.status.st_size,
                start=at,
                stop=stop,
            )
            for at, stop in pairwise([start, *self._cuts(layout, start, size), self.file.status.st_size])
        ]
        return lambda: blocks, len(blocks)

    def _cuts(self, layout: Layout, start: int, size: int) -> Iterator[int]:
        """Where blocks of equal size meet. Only a quote near a cut makes this read the block before it."""
        count = max((self.file.status.st_size - start) // size, 1)
        step = (self.file.status.st_size - start) // count
        with self.file.reading(), self.file.open() as stream:
            for goal in range(start + step, start + count * step, step or 1):
                origin = stream.seek(max(start, goal - QUOTE_REACH))
                near = stream.read(2 * QUOTE_REACH)
                if b'"' in near:
                    origin = stream.seek(start)
                    near = stream.read(goal - start)
                if end := records_end(near[: goal - origin], layout.separator):
                    start = origin + end
                    yield start
                elif goal - start > LONGEST_RECORD:
                    place = TextBlock(self.file, layout, first=False, last=False, start=start).place(1)
                    raise DataError(f"A quote opens at {place} and never closes.")

    def _held_blocks(self, layout: Layout, line: int, size: int) -> Iterator[TextBlock]:
        """Blocks of a file that only reading from its start can turn into UTF-8."""
        with _decoding(self.file, self.file.open(), self._encoding) as stream:
            list(islice(stream, line - 1))
            block = TextBlock(self.file, layout, first=True, last=False, line=line)
            rest = b""
            for chunk in iter(lambda: stream.read(size).encode(), b""):
                # A short chunk is the last. It joins the block before, which then has all of any footer.
                end = records_end(rest, layout.separator) if len(chunk) >= size else 0
                if end:
                    yield replace(block, data=rest[:end])
                    block = replace(block, first=False, line=block.line + rest.count(b"\n", 0, end))
                elif len(rest) > LONGEST_RECORD + size:
                    break  # Reading this block reports its open quote.
                rest = rest[end:] + chunk
            yield replace(block, last=True, data=rest)
