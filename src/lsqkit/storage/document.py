"""A saved file: versioned JSON with a checksum. docs/saved-models.md describes it."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lsqkit.atomic import replacing
from lsqkit.errors import ModelFileError
from lsqkit.model.saved import packed
from lsqkit.numerics.extended import Extended
from lsqkit.options.values import Auto
from lsqkit.storage import version1, version2

T = TypeVar("T")
FORMAT = "lsqkit model"
VERSION = 3
# Each turns the content of one version into that of the next.
_MIGRATIONS = {1: version1.migrated, 2: version2.migrated}


def write(content: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    plain = _plain(content)
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _checksum(plain), "model": plain})
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="ascii")


def read(path: str | os.PathLike[str], build: Callable[[dict[str, Any]], T]) -> T:
    """`build` is given the content as the current version has it."""
    name = os.fspath(path)
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {name}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise ModelFileError(f"{name} is not valid JSON: it is truncated, or is not a saved model.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelFileError(f"{name} is not a model saved by lsqkit.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, newer than this lsqkit's {VERSION}. Upgrade lsqkit."
        )
    intact = len(document) == 4 and document.get("sha256") == _checksum(document.get("model"))
    if not intact or version not in range(1, VERSION + 1):
        raise ModelFileError(
            f"{name} was edited or damaged after it was saved: it does not match its checksum."
        )
    try:
        content = document["model"]
        for old in range(int(document["version"]), VERSION):
            content = _MIGRATIONS[old](content)
        return build(content)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, zlib.error) as error:
        raise ModelFileError(f"{name} does not hold a valid model: {error}") from None


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, Extended):
        return {"hi": packed(value.hi), "lo": None if value.lo is None else packed(value.lo)}
    if isinstance(value, np.ndarray):
        finite = np.isfinite(value)
        return (value if finite.all() else np.where(finite, value, np.array(None))).tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Auto):
        return "1se" if value.one_se else "auto"
    return value
