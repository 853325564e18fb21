"""Errors, warnings and notes on standard error, in the command's own terms."""

import re
import sys

from lsqkit.options import OPTIONS, Reporting, declared
from lsqkit.report.printable import printable

_NAMES = (
    *OPTIONS,
    *declared(Reporting),
    "truth",
    "at",
    "replicates",
    "by",
    "window",
    "min_rows",
    "half_life",
)
_OPTION = re.compile(rf"""\b({"|".join(_NAMES)})=(True\b)?""")


def as_flags(message: str) -> str:
    """The library names an option `skip_rows=2`, and the command `--skip-rows 2`."""

    def flag(match: re.Match[str]) -> str:
        has_value = not match[2] and re.match(r"""[\w"']""", match.string[match.end() :])
        return f"--{match[1].replace('_', '-')}{' ' if has_value else ''}"

    first, *pointer = message.split("\n")
    return "\n".join([_OPTION.sub(flag, first), *pointer])


def complain(kind: str, message: object) -> None:
    print(f"{kind}:", "\n".join(map(printable, as_flags(str(message)).split("\n"))), file=sys.stderr)
