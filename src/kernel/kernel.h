// What the bindings ask of each build of the kernel. Strides count doubles, not bytes.
#pragma once
#include <cstddef>
#include <cstdint>

using Index = std::ptrdiff_t;

// A matrix of hi + lo. A null lo is zero, and a stride of 0 repeats a row or a column.
template <class T>
struct Strided {
    T* hi;
    T* lo;
    Index row_stride, column_stride;
};
using Input = Strided<const double>;
using Output = Strided<double>;

// Columns need not share an array, so a table is read where it lies.
struct Column {
    const double* hi;
    const double* lo;
    Index stride;
};
struct Table {
    const Column* columns;
    Index rows, width;
};

// Compressed sparse rows, each with its columns in ascending order. Null values are all 1.
struct Sparse {
    const std::int64_t* starts;
    const std::int32_t* indices;
    const double* hi;
    const double* lo;
    Index width;
};

// Row i is row codes[i] of a Sparse, whose `count` rows are of one length. Its entry k is multiplied by row
// i of the column sources[k] - 1 of `numbers`, unless that source is 0.
struct Cells {
    Index count;
    const std::int32_t *codes, *sources;
    Table numbers;
};

// Of the entries stored in a sparse column, or all 0 if it has none. The sum and the squares are weighted.
struct ColumnSummary {
    double count, sum, squares, least, greatest;
};

// Which of `count` parts of a job this is. They may run at the same time.
struct Share {
    Index index, count;
};

// Z'WZ for Z = ([first `leading` dense columns, sparse columns, other dense columns] - shift) * scale.
// If gram.lo is null the sums are rounded: in float64, with the shift given and no scaling.
struct Accumulation {
    Table dense;
    Sparse sparse;
    Cells cells;  // with a count of 0, `sparse` has every row. Any other needs exact sums and no scaling.
    Index leading;
    const double* weights;  // null is all 1
    const double* scale;    // powers of two
    double* shift;          // out; column 0 and the sparse columns are never shifted
    Output gram;            // out, zeroed: the first `gram_rows` rows, with a column stride of 1
    Index gram_rows;
    Output squares;  // out: the whole diagonal
    double* extent;  // out: the least of each dense column, the greatest, and if rounded the most w z z
    Share share;
};

// out = (table - shift) @ matrix for the rows [first, last), in float64 alone unless `exact`.
struct Product {
    Table table;
    Index first, last;
    const double* shift;  // null is 0
    Input matrix;
    Index outputs;
    bool exact;
    Output out;           // row stride 1; a null lo is not wanted
    const double* units;  // null, or for `multiply_bounded` a positive size for each column
    bool adding = false;  // to what `out` holds
};

// Limits for the last `width` columns of a product's table, which are checked while they are at hand.
struct Ranges {
    Index width;
    const double *low, *high;
    bool* left;                 // set for each column that leaves its range
    Index outside, not_finite;  // counts of rows
};

// [G | I], on its way to [R | inverse of R']. An aliased row ends as [0 | its null vector].
struct Augmented {
    Output work;  // column stride 1; both halves are padded to a multiple of kPadding
    Index identity_at;
};
struct Elimination : Augmented {
    Index first, last;         // the rows to finish, already reduced by those before
    const double* data_error;  // what rounding of the data, and of the sums, can move each column by
    const double* sum_error;
    const bool* keep;   // columns known not to be aliased
    double* tolerance;  // out: how far from the earlier columns each must be to be kept
};
constexpr Index kPadding = 64;

// For residuals r = observed - (design - shift) @ coef.
struct Gradient {
    Table design, observed;
    const double* shift;
    const double* weights;  // null is all 1
    Input coef;
    Output cross;     // out: (design - shift)' W r
    Output squares;   // out: the sum of w r r for each output
    Output weighted;  // out: W r
};

// Minimises b'Gb / 2 - cross'b + sum of costs |b|, within bounds, for each row of `cross` and `costs`.
enum class Outcome : std::int8_t { unresolved, solved, unbounded };
struct Minimisation {
    Output gram;  // only read; column stride 1. With a null lo, all the arithmetic is float64.
    Index width, problems;
    Input cross, costs;
    const double *output_norms, *lower, *upper;
    double sum_error;  // of an entry of G, relative to the norms of its two columns
    Index most_rounds;
    bool path;     // each problem starts from the last one's answer
    Output root;   // in and out: the factor, as UpdatedRoot keeps it
    Index* order;  // in and out: the columns in the factor, then -1
    Output coef;  // in: where to start; out. It and the next two are contiguous, with a row for each problem.
    double *error, *variance;  // out, zeroed; a null error skips both
    Outcome* outcomes;         // out, zeroed
};

// One step for each coefficient of an elastic net, as if the columns were orthogonal to a unit vector u.
struct Descent {
    const std::int64_t* starts;   // compressed columns
    const std::int32_t* indices;  // null if they are dense
    double* values;               // only read
    Index width;
    const Index* order;                // in which to take them
    const double *overlaps, *squares;  // x'u, and x'x less the square of that
    const double *cross, *ridges, *costs, *lower, *upper;
    double* coef;    // in and out
    double* fitted;  // in: the columns times `coef`, less the part along u; out: with some of that part
};

// Row i has the effect by_level[codes[i]] * slope[0, i]. A null slope is 1. by_level.column_stride is 1.
struct Effect {
    const std::int32_t* codes;
    Input by_level, slope;
};

// With D the dummies of the largest absorbed factor and F those of the others, and for `width` columns:
// own = inverse(D'WD) (sums - D'WF vector), and product += F'W (F vector + D own). Arrays are row-major.
struct Reduction {
    const std::int64_t* starts;  // the cells are sorted by the largest factor, and its level k begins here
    Index first, last;           // the levels to do
    Index others;
    const std::int32_t* unknowns;  // (cells, others): F's non-zero columns
    const double* values;          // (cells, others): its entries there; null is all 1
    const double* weights;         // null is all 1
    Index depth;                   // each level has an intercept and depth - 1 slopes, all orthogonal
    const double* slopes;          // (cells, depth - 1)
    const double* inverse;         // (levels, depth): the diagonal of inverse(D'WD)
    Index width;
    const double* vector;
    const double* sums;  // (levels, depth, width); null is 0
    double* own;         // out, likewise; may be null
    double* product;     // out; may be null
};

enum class Operation { add, subtract, multiply, divide, sqrt };

// In float64, for f = W (fitted + S @ vector): total += S' @ f.
struct NormalProduct {
    const double *weights, *vector;
    double* fitted;  // becomes f
    double* total;
    double* scratch;  // two for each column
};

struct SparseKernel {
    // total += S @ matrix, and total += S' @ matrix, in double-double.
    void (*multiply)(const Sparse&, Index rows, Input matrix, Index outputs, Output total);
    void (*transposed)(const Sparse&, Index rows, Input matrix, Index outputs, Output total);
    void (*summary)(const Sparse&, Index rows, const double* weights, ColumnSummary* running);
    void (*normal)(const Sparse&, Index rows, const NormalProduct&);
    // Each row's s' C s, in float64, for a symmetric C.
    void (*quadratic)(const Sparse&, Index rows, Input form, double* out);
};

struct StackKernel;  // in stacks.h

struct Kernel {
    bool (*rounds_as_written)();
    void (*accumulate)(const Accumulation&);
    // Takes what the finished rows [first, last) explain out of the rows [begin, end).
    void (*reduce)(const Augmented&, Index begin, Index end, Index first, Index last, Share);
    void (*eliminate)(const Elimination&);
    void (*gradient)(const Gradient&);
    void (*multiply)(const Product&, Ranges&);
    void (*elementwise)(Operation, Input a, Input b, Output out, Index rows, Index columns);
    void (*minimise)(const Minimisation&);
    double (*sweep)(const Descent&);  // gives how far the fit moved
    // Takes a matrix into four running rows: its columns' weighted sums and squares, least and greatest.
    void (*summarise)(Input matrix, Index rows, Index width, const double* weights, Output running);
    // sums[codes[i]] += factors[i] * row i, in float64. Null factors are all 1.
    void (*add_by_code)(const Table&, const std::int32_t* codes, const double* factors, double* sums);
    // out = table - the effects. out.column_stride is 1.
    void (*subtract_effects)(const Table&, const Effect* effects, Index count, Output out);
    void (*reduce_levels)(const Reduction&);
    const StackKernel& stacks;
    const SparseKernel& sparse;
};
