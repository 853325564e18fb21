"""What the commands do for many fits at once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lsqkit
from lsqkit.cli import output
from lsqkit.cli.messages import as_flags, complain
from lsqkit.data import write_table
from lsqkit.data.paths import check_not_input
from lsqkit.errors import OptionError


def fit(
    formula: str,
    files: Sequence[str],
    by: Sequence[str],
    options: Mapping[str, Any],
    *,
    out: Path | None,
    save: Path | None,
    as_json: bool,
) -> None:
    if out and as_json:
        raise OptionError("Give -o or --json, not both.")
    if out and save and out.expanduser().resolve() == save.expanduser().resolve():
        raise OptionError("--save and -o name the same file.")
    if save:
        check_not_input(save, files)
    destination = output.destination(out, files)
    fits = lsqkit.fit_by(formula, files, by, **options)
    if save:
        fits.save(save)
    if out:
        write_table([fits.coefficients()], destination)
        for note in fits.notes:
            complain("Note", note)
    elif as_json:
        notes = list(map(as_flags, fits.notes))
        output.print_json(
            {"coefficients": fits.coefficients(), "statistics": fits.statistics(), "notes": notes}
        )
    else:
        print(fits.summary(output.width()))
