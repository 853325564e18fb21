"""Read linear hypotheses such as "a = b" or "2*x + species[Gentoo] = 1"."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lsqkit.errors import FormulaError, pointing, suggestion
from lsqkit.linalg.extended import Floats

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def read_hypotheses(texts: Sequence[Any], names: Sequence[str]) -> tuple[Floats, Floats]:
    """L and c of L β = c. "a = b = 0" is two equations, and one without = is set to 0."""
    texts = [text for item in texts for text in (item if isinstance(item, list | tuple) else [item])]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError('test() takes one or more hypotheses as text, such as "a = b".')
    # Term names hold spaces and signs of their own, so they are matched whole, the longest first.
    spelt = (
        r"\s*".join(map(re.escape, "".join(name.split()))) for name in sorted(names, key=len, reverse=True)
    )
    factor = re.compile(rf"\s*(?:`?(?P<name>{'|'.join(spelt)})`?(?![\w.\[:])|(?P<number>{_NUMBER}))\s*")
    rows = []
    for text in texts:
        sides = _sides(text.replace("(Intercept)", "Intercept"), factor, names)
        rows += [side - sides[-1] for side in sides[:-1]] or sides
    equations = np.array(rows)
    if not np.isfinite(equations).all():
        raise FormulaError("A number in the hypotheses is infinite.")
    return equations[:, :-1], -equations[:, -1]


def _sides(text: str, factor: re.Pattern[str], names: Sequence[str]) -> list[Floats]:
    """Each side's weight on every term, then its constant."""
    places = {"".join(name.split()): k for k, name in enumerate(names)} | {
        name: k for k, name in enumerate(names)
    }
    sides, at = [np.zeros(len(names) + 1)], 0
    weight, place, dividing = 1.0, -1, False
    while True:
        signs = re.compile(r"[-+\s]*").match(text, at)
        assert signs is not None
        match = factor.match(text, signs.end())
        if match is None:
            word = re.split(r"[-+*/=]", text[signs.end() :])[0].strip()
            problem = (
                f"There is no term {word!r}. {suggestion(word, names)}"
                if word
                else "Expected a term or a number"
            )
            if word.startswith("("):
                problem = "Multiply the brackets out"
            raise FormulaError(pointing(problem, text, signs.end()))
        weight *= (-1) ** signs[0].count("-")
        if match["name"] and (place >= 0 or dividing):
            raise FormulaError(pointing("A hypothesis must be linear in the terms", text, signs.end()))
        if match["name"]:
            place = places.get(match["name"], places["".join(match["name"].split())])
        else:
            number = float(match["number"])
            weight *= (1 / number if number else np.inf) if dividing else number

        symbol, at = text[match.end() : match.end() + 1], match.end()
        dividing = symbol == "/"
        if symbol not in ("+", "-", "=", ""):
            implied = match["number"] and (after := factor.match(text, at)) and after["name"]
            if symbol not in "*/" and not implied:
                raise FormulaError(pointing("Expected one of + - * / =", text, at))
            at += symbol in "*/"
            continue
        sides[-1][place] += weight
        weight, place = 1.0, -1
        if not symbol:
            return sides
        if symbol == "=":
            sides.append(np.zeros(len(names) + 1))
            at += 1 + text.startswith("==", at)
