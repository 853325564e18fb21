// Products with compressed sparse rows. Their cost follows the non-zeros.
#pragma once
#include "multiply.h"

namespace {

constexpr Index kCachedColumns = 1 << 16, kAhead = 96, kStreamedAhead = 256;

INLINE Scalar entry(const Sparse& sparse, Index k) {
    return {sparse.hi ? sparse.hi[k] : 1, sparse.lo ? sparse.lo[k] : 0};
}

// With many columns, each entry would wait on the memory. Those before this one fetch a later one's column.
INLINE Index fetching_end(const Sparse& sparse, Index rows) {
    return sparse.width > kCachedColumns ? sparse.starts[rows] - kAhead : 0;
}

// Among scattered reads, the processor falls behind even on the entries themselves. Fetch a later row's.
INLINE void prefetch_entries(const Sparse& sparse, Index row, Index rows) {
    const Index k = sparse.starts[row] + kStreamedAhead;
    if (k + 16 >= sparse.starts[rows]) return;
    prefetch_near(sparse.indices + k), prefetch_near(sparse.indices + k + 16);
    if (const double* hi = sparse.hi)
        prefetch_near(hi + k), prefetch_near(hi + k + 8), prefetch_near(hi + k + 16);
}

template <class T>
INLINE void prefetch_row(const Strided<T>& matrix, Index row) {
    prefetch_near(matrix.hi + row * matrix.row_stride);
    if (matrix.lo) prefetch_near(matrix.lo + row * matrix.row_stride);
}

void sparse_multiply(const Sparse& sparse, Index rows, Input matrix, Index outputs, Output total) {
    const Index fetching = fetching_end(sparse, rows);
    for (Index row = 0; row < rows; ++row)
        for (Index j = 0, end = sparse.starts[row + 1]; j < outputs; ++j) {
            prefetch_entries(sparse, row, rows);
            Scalar sum = get(total, row, j);
            for (Index k = sparse.starts[row]; k < end; sum = normalised(sum))
                for (Index stop = least(end, k + kLooseTerms); k < stop; ++k) {
                    if (k < fetching) prefetch_row(matrix, sparse.indices[k + kAhead]);
                    sum = loose_sum(sum, loose_product(entry(sparse, k), get(matrix, sparse.indices[k], j)));
                }
            set(total, row, j, sum);
        }
}

void sparse_transposed(const Sparse& sparse, Index rows, Input matrix, Index outputs, Output total) {
    const Index fetching = fetching_end(sparse, rows);
    for (Index row = 0; row < rows; ++row)
        for (Index j = 0; j < outputs; ++j) {
            prefetch_entries(sparse, row, rows);
            const Scalar factor = get(matrix, row, j);
            for (Index k = sparse.starts[row]; k < sparse.starts[row + 1]; ++k) {
                if (k < fetching) prefetch_row(total, sparse.indices[k + kAhead]);
                const Scalar term = loose_product(entry(sparse, k), factor);
                set(total, sparse.indices[k], j,
                    normalised(loose_sum(get(total, sparse.indices[k], j), term)));
            }
        }
}

void sparse_summary(const Sparse& sparse, Index rows, const double* weights, ColumnSummary* columns) {
    const Index fetching = fetching_end(sparse, rows);
    for (Index row = 0; row < rows; ++row) {
        prefetch_entries(sparse, row, rows);
        const double weight = weights ? weights[row] : 1;
        for (Index k = sparse.starts[row], end = sparse.starts[row + 1]; k < end; ++k) {
            if (k < fetching) {
                const ColumnSummary& later = columns[sparse.indices[k + kAhead]];
                prefetch_near(&later.count), prefetch_near(&later.greatest);
            }
            const double value = sparse.hi ? sparse.hi[k] : 1;
            ColumnSummary& column = columns[sparse.indices[k]];
            column = {column.count + 1, column.sum + weight * value, column.squares + weight * value * value,
                      value < column.least ? value : column.least,
                      value > column.greatest ? value : column.greatest};
        }
    }
}

// Each row is used twice while it is in the cache.
template <class Values>
INLINE void add_normal_product(const Sparse& sparse, Index rows, const double* weights, const double* vector,
                               double* fitted, double* total, Values value) {
    const std::int32_t* column = sparse.indices;
    const Index fetching = fetching_end(sparse, rows);
    for (Index row = 0; row < rows; ++row) {
        prefetch_entries(sparse, row, rows);
        const Index first = sparse.starts[row], end = sparse.starts[row + 1];
        double even = fitted[row], odd = 0;
        Index k = first;
        for (; k + 1 < end; k += 2) {
            even += value(k) * vector[column[k]];
            odd += value(k + 1) * vector[column[k + 1]];
        }
        if (k < end) even += value(k) * vector[column[k]];
        const double weighted = fitted[row] = (even + odd) * (weights ? weights[row] : 1);
        for (k = first; k < end && end <= fetching; ++k) {
            prefetch_near(vector + column[k + kAhead]), prefetch_near(total + column[k + kAhead]);
            total[column[k]] += value(k) * weighted;
        }
        for (; k < end; ++k) total[column[k]] += value(k) * weighted;
    }
}

void sparse_normal(const Sparse& sparse, Index rows, const double* weights, const double* vector,
                   double* fitted, double* total) {
    if (const double* values = sparse.hi)
        add_normal_product(sparse, rows, weights, vector, fitted, total, [=](Index k) { return values[k]; });
    else
        add_normal_product(sparse, rows, weights, vector, fitted, total, [](Index) { return 1.0; });
}

const SparseKernel sparse_kernel = {sparse_multiply, sparse_transposed, sparse_summary, sparse_normal};

}  // namespace
