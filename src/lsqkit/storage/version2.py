"""Format version 2, as plain JSON turned into version 3."""

from typing import Any


def migrated(old: dict[str, Any]) -> dict[str, Any]:
    return old
