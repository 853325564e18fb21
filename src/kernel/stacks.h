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
    // Each of these may have a null `hi`. A ridge penalises the user's coefficients, to_user · coef + origin.
    Input to_user;              // an upper triangle
    Input origin;               // terms × outputs: the coefficients whose fit was subtracted from the outputs
    Index copies;               // if the terms are not the user's columns, how much later in Z those are
    Index counter;              // the column of Z whose square, times a row's weight, is the row's count
    const volatile bool* stop;  // another thread sets it to end the work early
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
    bool squared = false;  // whether that decay is squared
};

// What to solve for. Those with a null `hi` are not wanted.
struct StackFits {
    // A row for each problem, with a column for each term of each output:
    Output coef;        // NaN if the term is aliased
    Output unit_error;  // the standard error over σ; NaN also where the sums leave too few of its digits
    Output effects;     // Q'Wy
    // For each output:
    Output residual;   // the norm of the residuals
    Output explained;  // that of the fit, and negative if a penalty leaves the fit worse than the mean
    Output rank;       // the terms that are not aliased, or under a penalty `df`
    Output df;         // what the fit takes from the residuals' degrees of freedom
    Output size;       // of the terms that cancel in a residual
    Output condition;  // not finite if the sums left the range of float64
    Output outsized;   // the greatest size, over `typical`, of a term that varies and yet is aliased
    Output decay;      // for each problem: the rows' total decay, and the total of its square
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
    void (*range_by_code)(const Table&, const std::int32_t* codes, Index count, double* ends);
    void (*sum_groups)(const Stack&, const StackRows&, double* records);
    void (*add_records)(const Stack&, const double* more, const Index* places, Index count, double* records);
    void (*solve_records)(const Stack&, const double* records, const Index* places, Index count,
                          const StackFits&);
    // The windows' ends never fall.
    void (*solve_windows)(const Stack&, const StackRows&, const StackFits&);
};
