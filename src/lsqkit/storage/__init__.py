"""Saving and opening models. Each old format version has a frozen migration to the next."""

import os

from lsqkit.model import Model
from lsqkit.storage import document, fields


def save(model: Model, path: str | os.PathLike[str]) -> None:
    document.write(fields.content_of(model), path)
