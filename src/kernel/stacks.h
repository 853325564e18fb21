// What the bindings ask of the kernel for a stack: many small problems of one shape.
#pragma once
#include "kernel.h"

// Z has `size` columns: ones, the other terms, any that are only summed, and the outputs.
// Rows of Z'WZ from `full_rows` on keep only their diagonal.
struct Stack {
    Index size, full_rows, terms, outputs;
    bool intercept;          // whether the column of ones is a term
    bool shifted;            // whether that term can absorb a shift of the columns
    const double* rounding;  // the relative error that each term's data may carry
    const double* typical;   // how far each term's values usually lie from their middle
    double resolution;       // the least distance between columns that shows in their products
    double slack;            // how far a row may miss an aliasing relation, beside the terms in it
    const double* ridges;    // one for each output, or null
    bool penalize_intercept, standardize;
    Input to_user;  // an upper triangle that turns the coefficients into the user's, if its `hi` is not null
};

// Problem i has the rows of Z at places [begin[i], end[i]).
struct StackRows {
    Table table;
    const Index *begin, *end;
    Index problems;
    const Index* order;     // the table's row at each place; null is the table's own order
    const double* weights;  // null is all 1
    // If given, a weight halves for each 1 that its row's `clock` is behind its problem's `now`.
    Column clock, now;
};

// What to solve for. Those with a null `hi` are not wanted.
struct StackFits {
    // A row for each problem, with a column for each term of each output:
    Output coef, spread;  // the latter is the standard error over σ; both are NaN if the term is aliased
    Output effects;       // Q'Wy
    // For each output:
    Output residual,
        explained;     // norms; the latter is negative if a penalty leaves the fit worse than the mean
    Output df;         // the rank, or the effective degrees of freedom
    Output size;       // of the terms that cancel in a residual
    Output condition;  // not finite if the sums left the range of float64
    Output outsized;   // the greatest size, over `typical`, of a term that varies and yet is aliased
    // For each pair of terms, with low parts:
    Output root, sensitivity;  // R, and the matrix that turns effects into the user's coefficients

    // Rows to apply each problem's fit to:
    StackRows targets;
    Output squares;  // for each output, the weighted sum of their squared residuals
    // And for each of them:
    Output fitted;              // NaN where an aliased fit cannot determine it
    Output whitened, leverage;  // q = z R⁻¹, and q'q
};

// A record holds a problem's sums. Problem i has the one at places[i].
struct StackKernel {
    void (*sort_by_code)(const std::int32_t* codes, Index rows, Index count, Index* bounds, Index* order);
    void (*sum_groups)(const Stack&, const StackRows&, double* records);
    void (*add_records)(const Stack&, const double* more, const Index* places, Index count, double* records);
    void (*solve_records)(const Stack&, const double* records, const Index* places, Index count,
                          const StackFits&);
    // The windows' ends never fall.
    void (*solve_windows)(const Stack&, const StackRows&, const StackFits&);
};
