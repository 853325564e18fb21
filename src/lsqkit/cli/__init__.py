"""The `lsqkit` command."""

import os
import signal
import sys
import warnings

from lsqkit.cli.messages import complain
from lsqkit.errors import LsqkitError


def main() -> None:
    from lsqkit.cli.commands import app

    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Unwinding on a request to stop removes temporary files, as it does for Ctrl-C.
    for request in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(request) == signal.SIG_DFL:
            signal.signal(request, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = lambda message, *_, **__: complain("Warning", message)
    try:
        try:
            app(prog_name="lsqkit")
        finally:
            sys.stdout.flush()
    except LsqkitError as error:
        complain("Error", error)
        sys.exit(2)
    except MemoryError:
        complain("Error", "There is not enough memory for this model.")
        sys.exit(1)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            complain("Error", error.strerror or error)
        # Python would try once more to write what is left, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
