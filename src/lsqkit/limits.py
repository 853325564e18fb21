"""The stated limits. Input past one is refused before anything of that size is allocated."""

FORMULA_LENGTH = 1_000_000
NESTING = 50
TERMS = 100_000
DEGREE = 100
BASIS_COLUMNS = 1_000
# The moments take 16 bytes for each pair of columns, and the dual 8 for each pair of rows.
COLUMNS = 10_000
WIDE_ROWS = 10_000
WIDE_COLUMNS = 5_000_000
# Of one group's or one window's design.
STACKED_COLUMNS = 300
# The combinations of levels behind adjusted means, and the comparisons between them.
GRID_ROWS = 5_000_000
DUNNETT_LEVELS = 500
# Of the absorbed factors beside the largest, where leverages are needed.
LEVERAGE_LEVELS = 2_000
# Of the same factors, where their rank needs a dense matrix. Past this it is a bound, with a note.
RANK_LEVELS = 2_000
# The numbers held for all clusters by CR2, CR3 and the bootstrap, and in each stack behind CR2's df.
CLUSTER_CELLS = 1 << 28
CR2_CELLS = 1 << 24
DRAWS = 1_000_000
# Of the Breusch-Godfrey test.
TESTED_LAGS = 100
# The steps of time that errors over time may reach.
LAGS = 10**9
# Of cluster= and of unit=.
KEY_COLUMNS = 8
# From this many outputs on, their covariance is kept only on request.
COVARIED_OUTPUTS = 200
# What a fit holds of each row stays in memory up to this size. Past it, it is read again or kept on disk.
HELD_BYTES = 1 << 29
