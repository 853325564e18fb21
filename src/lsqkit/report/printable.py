"""Users' text, made safe to show."""

import unicodedata


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or recolour the terminal."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c for c in text
    )
