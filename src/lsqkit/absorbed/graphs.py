"""Solvers for a graph's Laplacian, which hold one vertex of each component at 0."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.absorbed.search import Map
from lsqkit.numerics.extended import Floats

_MOST_STEPS = 12
# A band may have this many entries for each edge and vertex. With fewer cells, importing SciPy costs more.
_WIDEST_BAND, _CELLS_FOR_A_BAND = 8, 1_000_000


def graph_solver(edges: NDArray[np.uint64], weights: Floats, vertices: int, cells: int) -> Map:
    """An edge's ends are the halves of its number. A solve costs at most about one pass over the cells."""
    if cells >= _CELLS_FOR_A_BAND and (exact := _banded(edges, weights, vertices)):
        return exact
    graph = _kernel.Laplacian(edges, weights, vertices)
    steps = int(np.clip(cells // (3 * (len(edges) + vertices)), 1, _MOST_STEPS))

    def solve(right: Floats) -> Floats:
        values = right.copy()
        graph.solve(values, steps)
        return values

    return solve


def _banded(edges: NDArray[np.uint64], weights: Floats, vertices: int) -> Map | None:
    """A long, thin graph is the slowest to iterate on, but in the right order its matrix is a narrow band."""
    from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded
    from scipy.sparse import csgraph, csr_array

    first, second = (edges >> 32).astype(np.int32), edges.astype(np.int32)
    graph = csr_array((weights, (first, second)), (vertices, vertices))
    graph += graph.T
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    places = np.argsort(order)
    apart = np.abs(places[first] - places[second])
    if apart.max(initial=0) * vertices > _WIDEST_BAND * (len(edges) + vertices):
        return None

    band = np.zeros((apart.max(initial=0) + 1, vertices), order="F")
    band[0, places] = graph.sum(axis=1)
    band[apart, np.minimum(places[first], places[second])] = -weights
    held = np.unique(csgraph.connected_components(graph)[1], return_index=True)[1]
    band[0, places[held]] = 1e30 * weights.max(initial=1.0)
    # Very uneven weights can cancel a pivot, which the approximate factor never does.
    with suppress(LinAlgError):
        root = cholesky_banded(band, lower=True)
        return lambda right: cho_solve_banded((root, True), right[order], check_finite=False)[places]
    return None
