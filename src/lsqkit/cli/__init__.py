"""The `lsqkit` command."""

import re
import signal
import sys
import warnings
from typing import Any

from lsqkit.errors import LsqkitError
from lsqkit.model.options import Fitting

_OPTION = re.compile(rf"""\b({"|".join([*Fitting.__annotations__, "truth", "at", "level"])})=(True\b)?""")


def as_flags(message: str) -> str:
    """The library names an option `skip_rows=2`, and the command `--skip-rows 2`."""

    def flag(match: re.Match[str]) -> str:
        has_value = not match[2] and re.match(r"""[\w"']""", match.string[match.end() :])
        return f"--{match[1].replace('_', '-')}{' ' if has_value else ''}"

    first, *pointer = message.split("\n")
    return "\n".join([_OPTION.sub(flag, first), *pointer])


def _complain(kind: str, message: object, *_: Any) -> None:
    from lsqkit.report.printable import printable

    lines = as_flags(str(message)).split("\n")
    print(f"{kind}:", "\n".join(map(printable, lines)), file=sys.stderr)


def main() -> None:
    from lsqkit.cli.commands import app

    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Unwinding on a request to stop removes temporary files, as it does for Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = lambda message, *_, **__: _complain("Warning", message)
    try:
        app(prog_name="lsqkit")
    except LsqkitError as error:
        _complain("Error", error)
        sys.exit(2)
    except MemoryError:
        _complain("Error", "There is not enough memory for this model.")
        sys.exit(1)
