"""The compiled kernel; src/kernel/kernel.h says what each call does."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.int32]
Starts: TypeAlias = NDArray[np.int64]
Blocks: TypeAlias = list[tuple[Floats, Floats | None]]
SparseArrays: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int32], Floats | None, Floats | None, int]

PADDING: int

def variants() -> list[str]: ...
def use(name: str, /) -> None: ...
def accumulate(
    blocks: Blocks,
    rows: int,
    leading: int,
    weights: Floats | None,
    scale: Floats,
    shift: Floats,
    gram: Floats,
    squares: Floats,
    extent: Floats,
    sparse: SparseArrays | None,
    cells: tuple[NDArray[np.int32], NDArray[np.int32], Blocks] | None,
    share: tuple[int, int],
) -> None: ...
def reduce(work: Floats, identity_at: int, first: int, last: int, share: tuple[int, int], /) -> None: ...
def eliminate(
    work: Floats,
    identity_at: int,
    first: int,
    last: int,
    data_error: Floats,
    sum_error: Floats,
    keep: NDArray[np.bool_],
    tolerance: Floats,
    /,
) -> None: ...
def gradient(
    blocks: Blocks,
    shift: Floats,
    weights: Floats | None,
    hi: Floats,
    lo: Floats | None,
    cross: Floats,
    squares: Floats,
    weighted: Floats,
) -> None: ...
def multiply(
    blocks: Blocks,
    shift: Floats | None,
    hi: Floats,
    lo: Floats | None,
    exact: bool,
    transposed: Floats,
    share: tuple[int, int],
    extent: Floats | None = None,
    left: NDArray[np.bool_] | None = None,
    units: Floats | None = None,
) -> tuple[int, int]: ...
def elementwise(
    operation: int, a_hi: Floats, a_lo: Floats | None, b_hi: Floats, b_lo: Floats | None, out: Floats
) -> None: ...
def minimise(
    gram_hi: Floats,
    gram_lo: Floats | None,
    cross_hi: Floats,
    cross_lo: Floats | None,
    costs_hi: Floats,
    costs_lo: Floats | None,
    output_norms: Floats,
    bounds: Floats,
    sum_error: float,
    most_rounds: int,
    path: bool,
    root: Floats,
    order: NDArray[np.intp],
    coef: Floats,
    error: Floats | None,
    variance: Floats,
    outcomes: NDArray[np.int8],
) -> None: ...
def sweep(
    starts: NDArray[np.int64],
    indices: NDArray[np.int32] | None,
    values: Floats,
    order: NDArray[np.intp],
    overlaps: Floats,
    squares: Floats,
    cross: Floats,
    ridges: Floats,
    costs: Floats,
    bounds: Floats,
    coef: Floats,
    fitted: Floats,
) -> float: ...
def summarise(matrix: Floats, weights: Floats, running: Floats, /) -> None: ...
def add_by_code(blocks: Blocks, codes: NDArray[np.int32], factors: Floats | None, sums: Floats) -> None: ...
def subtract_effects(
    blocks: Blocks,
    effects: list[tuple[Codes, Floats, Floats | None, Floats | None, Floats | None]],
    out: Floats,
    /,
) -> None: ...
def reduce_levels(
    starts: Starts,
    first: int,
    last: int,
    unknowns: Codes,
    values: Floats | None,
    weights: Floats | None,
    slopes: Floats | None,
    inverse: Floats,
    vector: Floats,
    sums: Floats | None,
    own: Floats | None,
    product: Floats | None,
) -> None: ...
def group_by_code(codes: Codes, levels: int, /) -> tuple[Starts, NDArray[np.intp]]: ...
def mark_singletons(
    codes: list[Codes], levels: list[int], copies: Floats | None, alone: NDArray[np.bool_]
) -> None: ...
def label_components(first: Codes, second: Codes, first_labels: Codes, second_labels: Codes, /) -> int: ...
def eliminate_levels(
    starts: Starts, unknowns: Codes, column: int, weights: Floats | None, vertices: int, most: int
) -> tuple[NDArray[np.uint64], Floats]: ...

class Laplacian:
    def __init__(self, keys: NDArray[np.uint64], weights: Floats, vertices: int, /) -> None: ...
    def solve(self, values: Floats, steps: int) -> None: ...

class Numbering:
    words: int
    def __init__(self, words: int, /) -> None: ...
    def __len__(self) -> int: ...
    def keys(self) -> bytes: ...
    def add(self, words: NDArray[np.uint64], codes: Codes, /) -> None: ...
    def find(self, words: NDArray[np.uint64], codes: Codes, /) -> None: ...

def sort_by_code(codes: NDArray[np.int32], bounds: NDArray[np.intp], order: NDArray[np.intp], /) -> None: ...
def range_by_code(blocks: Blocks, codes: NDArray[np.int32], ends: Floats, /) -> None: ...
def sum_groups(stack: object, groups: object, records: Floats, /) -> None: ...
def add_records(stack: object, more: Floats, places: NDArray[np.intp], records: Floats, /) -> None: ...
def solve_records(
    stack: object, records: Floats, places: NDArray[np.intp], wanted: object, targets: object
) -> None: ...
def solve_windows(stack: object, windows: object, wanted: object, targets: object) -> None: ...
def sparse_multiply(
    arrays: SparseArrays,
    hi: Floats,
    lo: Floats | None,
    total_hi: Floats,
    total_lo: Floats | None,
    transposed: bool,
) -> None: ...
def sparse_summary(arrays: SparseArrays, weights: Floats | None, running: Floats) -> None: ...
def sparse_quadratic(arrays: SparseArrays, form: Floats, out: Floats, /) -> None: ...
def sparse_normal(
    arrays: SparseArrays, weights: Floats, vector: Floats, fitted: Floats, total: Floats, scratch: Floats
) -> None: ...
