"""A delimited text file, cut into blocks."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise

from lsqkit.data.paths import File
from lsqkit.data.source import ReadOptions
from lsqkit.data.text.blocks import Block, Layout, count_lines, records_end
from lsqkit.data.text.header import SAMPLE_LINES, splittings
from lsqkit.errors import DataError

BLOCK_BYTES = 8 << 20
# A newline with no quote within this many bytes is taken to end a record. If not, its block is refused.
QUOTE_REACH = 1 << 16
# A record longer than this is taken to be a quote that never closes.
LONGEST_RECORD = 64 << 20
SAMPLE_BYTES = 1 << 20


class TextFile:
    """`splits` has its first records, under each separator that it may have."""

    unit = "line"
    notes = ()

    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file = file
        self.title = file.title
        self._encoding = options.encoding or "utf-8"
        self._lines: list[str] = []
        size = 0
        rows = -(options.skip_rows or 0)
        with file.reading(), io.TextIOWrapper(file.open(), self._encoding) as stream:
            # The sample has fewer lines if they are long. Comments do not count.
            while line := stream.readline(LONGEST_RECORD):
                if "\0" in line:
                    place = f"line {len(self._lines) + 1}"
                    raise UnicodeError(f"it is not {self._encoding.upper()}, as {place} holds a zero byte")
                self._lines.append(line)
                size += len(line)
                rows += not line.startswith("#")
                if size >= LONGEST_RECORD or rows >= (5 if size > SAMPLE_BYTES else SAMPLE_LINES):
                    break
            self._newline = stream.newlines
        self.splits = splittings(self._lines, options)

    def blocks(self, layout: Layout, line: int) -> tuple[Callable[[], Iterable[Block]], int | None]:
        """What gives the blocks from `line` on, and about how many they are."""
        # Narrow files have more rows per byte, and very wide ones pay for each column in each block.
        size = BLOCK_BYTES * min(layout.width, 8) // 8 * (1 + layout.width // 4000)
        file = self._file
        end = self._file.status.st_size
        is_utf8 = codecs.lookup(self._encoding).name == "utf-8"
        if file.zipped or not is_utf8 or self._newline not in ("\n", "\r\n"):
            return lambda: self._held_blocks(layout, line, size), None if file.zipped else max(1, end // size)
        start = len("".join(self._lines[: line - 1]).replace("\n", str(self._newline)).encode())
        blocks = [
            Block(file, layout, first=at == start, last=stop == end, start=at, stop=stop)
            for at, stop in pairwise([start, *self._cuts(layout, start, end, size), end])
        ]
        return lambda: blocks, len(blocks)

    def _cuts(self, layout: Layout, start: int, end: int, size: int) -> Iterator[int]:
        """Where blocks of equal size meet. Only a quote near a cut makes this read the block before it."""
        count = max((end - start) // size, 1)
        with self._file.reading(), self._file.open() as stream:
            for goal in [start + (end - start) * k // count for k in range(1, count)]:
                origin = stream.seek(max(start, goal - QUOTE_REACH))
                near = stream.read(2 * QUOTE_REACH)
                if b'"' in near:
                    origin = stream.seek(start)
                    near = stream.read(goal - start)
                if length := records_end(near, layout.separator, goal - origin):
                    start = origin + length
                    yield start
                elif goal - start > LONGEST_RECORD:
                    place = Block(self._file, layout, start=start).place(1)
                    raise DataError(f"A quote opens at {place} and never closes.")

    def _held_blocks(self, layout: Layout, line: int, size: int) -> Iterator[Block]:
        """Blocks of a file that only reading from its start can turn into UTF-8."""
        with self._file.reading(), io.TextIOWrapper(self._file.open(), self._encoding) as stream:
            list(islice(stream, line - 1))
            block = Block(self._file, layout, last=False, line=line)
            rest = b""
            while chunk := stream.read(size).encode():
                # A short chunk is the last. It joins the block before, which then has all of any footer.
                end = records_end(rest, layout.separator, len(rest)) if len(chunk) >= size else 0
                if end:
                    yield replace(block, data=rest[:end])
                    block = replace(block, first=False, line=block.line + count_lines(rest, end))
                elif len(rest) > LONGEST_RECORD + size:
                    break  # Reading this block reports its open quote.
                rest = rest[end:] + chunk
            yield replace(block, last=True, data=rest)
