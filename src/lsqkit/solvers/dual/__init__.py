"""Ridge with fewer rows than columns, through K = BB'. Time and memory follow the rows."""

from lsqkit.numerics.extended import Floats
from lsqkit.solvers.dual.base import Dual
from lsqkit.solvers.dual.columns import Wide
from lsqkit.solvers.dual.decomposed import Decomposed, carefully_decomposed, decompose
from lsqkit.solvers.dual.factored import Factored, factored
from lsqkit.solvers.dual.refinement import refined, sound_errors

__all__ = ["Decomposed", "Dual", "Factored", "Wide", "decompose", "dual_at", "refined", "sound_errors"]


def dual_at(wide: Wide, ridges: Floats, with_errors: bool = False) -> Dual:
    """The quickest that serves these penalties."""
    ridge, (n, free) = float(ridges.min()), wide.basis.shape
    if ridge < ridges.max() or n == free:
        return decompose(wide, ridge)
    return factored(wide, ridge, with_errors) or carefully_decomposed(wide)
