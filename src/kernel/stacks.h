// What the bindings ask of the kernel for a stack: many small problems of one shape.
#pragma once
#include "kernel.h"

// Z = [1, design, outputs] has `size` columns. Rows of Z'WZ from `full_rows` on keep only their diagonal.
struct StackShape {
    Index size, full_rows;
};

// The problems' rows. A row's weight halves each time that its clock falls 1 / `fading` further behind.
struct StackRows {
    Table table;
    const Index* order;     // the table's row at each place; null is the table's own order
    const double* weights;  // null is all 1
    bool shifted;           // whether an intercept can absorb a shift of the columns
    double fading;
    Input clock;
};

// Problem i has the rows at places [begin[i], end[i]).
struct Bounds {
    const Index *begin, *end;
    Index count;
};

// Stored sums, and for each problem the place of its record, or -1.
struct Records {
    const double* records;
    const Index* places;
};

struct StackModel {
    Index outputs;
    bool intercept;          // whether the column of ones is a term
    const double* rounding;  // the relative error that each term's data may carry
    double resolution;       // the least distance between columns that shows in their products
    const double* ridges;    // one for each output, or null
    bool penalize_intercept, standardize;
};

// Each has a row for each problem. Those with a null `hi` are not wanted, and only three keep low parts.
struct StackFits {
    // For each output, for each term:
    Output coef;     // with low parts; 0 if the term is aliased
    Output spread;   // the standard error over σ; NaN if the term is aliased
    Output effects;  // Q'Wy
    // For each output:
    Output residual, explained, total;  // norms
    Output df;                          // the rank, or the effective degrees of freedom
    Output size;                        // of the terms that cancel in a residual
    Output condition;                   // not finite if the sums left the range of float64
    // For each term:
    Output root, whitener;    // a row of each, with low parts, as `Elimination` leaves them
    Output terms, tolerance;  // what cancels in its distance from earlier terms, and the least to keep it
};

struct Windows {
    StackRows rows;
    StackShape shape;
    Bounds bounds;  // neither bound ever falls, and no window is empty
    Input now;      // the clock at the end of each window
    StackModel model;
    StackFits fits;
};

struct StackKernel {
    void (*sort_by_code)(const std::int32_t* codes, Index rows, Index count, Index* bounds, Index* order);
    void (*sum_groups)(const StackRows&, StackShape, Bounds, double* records);
    void (*merge_groups)(StackShape, Records first, Records second, Index count, double* merged);
    void (*solve_groups)(StackShape, const double* records, Index count, const StackModel&, const StackFits&);
    void (*solve_windows)(const Windows&);
    // Each row times its own matrix. Row `code` of `matrices` is one, output after output.
    void (*multiply_by_code)(const Table&, const std::int32_t* codes, Input matrices, Index outputs, Output);
};
