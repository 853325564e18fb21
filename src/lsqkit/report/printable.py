"""Text, made safe and fit to show."""

import re
import unicodedata

IN_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the terminal."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text
    )


def plain(text: str) -> str:
    """For a reader who will not type the names, and so needs no backticks around them."""
    return printable(re.sub("`([^`]+)`", r"\1", text))


def without_advice(note: str) -> str:
    """A note without the sentences and clauses that say which option to pass."""
    # Options are told by their form, as in se=. A clause of advice follows a semicolon.
    sentences = re.split(r"(?<=\.) (?=[A-Z])", note)
    facts = (
        re.split(r"; (?=[^;]*\b[a-z_]+=)", sentence)[0].removesuffix(".") + "." for sentence in sentences
    )
    return " ".join(
        fact for fact in facts if not re.match(r"(If|Pass|Consider|Give|Use|Try|Fit)\b.*\b[a-z_]+=", fact)
    )
