"""Files and tables in, batches of NumPy columns out."""

from lsqkit.data.opening import open_source
from lsqkit.data.options import ReadOptions
from lsqkit.data.source import Source
from lsqkit.data.write import write_table

__all__ = ["ReadOptions", "Source", "open_source", "write_table"]
