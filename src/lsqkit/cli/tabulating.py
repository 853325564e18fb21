"""What `lsqkit table` does."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lsqkit
from lsqkit.cli import flags, output
from lsqkit.cli.messages import complain
from lsqkit.errors import listing
from lsqkit.inputs.tables import opened
from lsqkit.options import Option
from lsqkit.options.flags import numbers
from lsqkit.report.table_formats import writer_for

# A name may hold = itself, but only inside its brackets.
_NAMED = re.compile(r"((?:\([^)]*\)|\[[^]]*]|[^=(\[])+|[^=]+)=(.*)", re.DOTALL)


def _named(texts: Sequence[str]) -> dict[str, str]:
    matches = list(filter(None, map(_NAMED.fullmatch, texts)))
    if len(matches) < len(texts):
        raise ValueError
    return {match[1].strip(): match[2].strip() for match in matches}


def _cells(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True))


_READERS = {
    "labels": Option("", "NAME=TEXT", _named),
    "stars": Option("", "P,P...|none", lambda text: None if text.lower() == "none" else numbers(text)),
    "statistics": Option("", "NAME,NAME...", _cells),
    "rows": Option("", "HEADING=A,B...", lambda texts: {k: _cells(v) for k, v in _named(texts).items()}),
}


def table(
    file: str,
    formulas: Sequence[str],
    out: Path | None,
    by: Sequence[str] | None,
    looks: Mapping[str, Any],
    options: Mapping[str, Any],
) -> None:
    """`looks` has the text of the flags for `lsqkit.table`, and `options` those of the fits."""
    looks = {
        name: flags.converted(name, text, _READERS[name]) if name in _READERS else text
        for name, text in looks.items()
        if text not in (None, [])
    }
    if out := output.destination(out, [file], is_table=False):
        writer_for(out)
    source = opened(file, options)
    fits: Sequence[lsqkit.Fit | lsqkit.GroupFits] = (
        [lsqkit.fit_by(formula, source, by, **options) for formula in formulas]
        if by
        else lsqkit.fit_each(formulas, source, **options)
    )
    made = lsqkit.table(fits, **looks)
    for note in dict.fromkeys(note for fit in fits for note in fit.notes):
        whose = [formula for formula, fit in zip(formulas, fits, strict=True) if note in fit.notes]
        complain("Note", note if len(whose) == len(fits) else f"In {listing(whose, 2)}: {note}")
    if out:
        made.save(out)
    else:
        print(made)
