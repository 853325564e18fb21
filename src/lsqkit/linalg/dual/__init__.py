"""Ridge with fewer rows than columns, through K = BB'. Time and memory follow the rows."""

from lsqkit.linalg.dual.base import Dual
from lsqkit.linalg.dual.columns import Wide
from lsqkit.linalg.dual.decomposed import Decomposed, carefully_decomposed, decompose
from lsqkit.linalg.dual.factored import Factored, factored
from lsqkit.linalg.dual.refinement import refined, sound_errors
from lsqkit.linalg.extended import Floats

__all__ = ["Decomposed", "Dual", "Factored", "Wide", "decompose", "dual_at", "refined", "sound_errors"]


def dual_at(wide: Wide, ridges: Floats, with_errors: bool = False) -> Dual:
    """The quickest that serves these penalties."""
    ridge, (n, free) = float(ridges.min()), wide.basis.shape
    if ridge < ridges.max() or n == free:
        return decompose(wide, ridge)
    return factored(wide, ridge, with_errors) or carefully_decomposed(wide)
