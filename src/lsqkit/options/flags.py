"""Read an option's value from the text of its flag. A `ValueError` says that the text will not do."""

from typing import Any

import numpy as np


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def numbers_or_auto(text: str) -> list[float] | str:
    return text if text in ("auto", "1se") else numbers(text)


def matrix(text: str) -> list[list[float]]:
    """From 4,1;1,2 or [[4, 1], [1, 2]]."""
    return [numbers(row) for row in text.replace(" ", "").replace("],[", ";").strip("[]").split(";")]


def _by_term(texts: list[str]) -> dict[str, str]:
    """From flags such as x=0. A term's name may hold = itself."""
    found = {term: value for term, _, value in (text.rpartition("=") for text in texts)}
    if len(found) < len(texts) or "" in found:
        raise ValueError
    return found


def numbers_by_term(texts: list[str]) -> dict[str, float]:
    return {term: float(value) for term, value in _by_term(texts).items()}


def pairs_by_term(texts: list[str]) -> dict[str, list[float | None]] | list[float | None]:
    """From 0,1 for every term, or x=0,1 for each that is named. An end may be left empty."""

    def pair(text: str) -> list[float | None]:
        return [None if end.strip().lower() in ("", "none") else float(end) for end in text.split(",")]

    if len(texts) == 1 and "=" not in texts[0]:
        return pair(texts[0])
    return {term: pair(value) for term, value in _by_term(texts).items()}


def matrix_file(path: str) -> Any:
    """A .npy file, or rows of numbers between commas."""
    return np.load(path) if path.endswith(".npy") else np.loadtxt(path, delimiter=",", encoding="utf-8-sig")


def number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
