"""Saving and opening models. Each old format version has a frozen migration to the next."""

import os

from lsqkit.model import Model
from lsqkit.storage import document, version2


def save(model: Model, path: str | os.PathLike[str]) -> None:
    document.write(version2.content_of(model), path)
