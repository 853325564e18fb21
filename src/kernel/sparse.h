// Products with compressed sparse rows. Their cost follows the non-zeros.
#pragma once
#include "multiply.h"
#include "scattered.h"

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
    prefetch_near(sparse.indices + k);
    if (!sparse.hi) return;
    prefetch_near(sparse.hi + k);
    if (sparse.starts[row + 1] - sparse.starts[row] > 8)
        prefetch_near(sparse.hi + k + 8), prefetch_near(sparse.hi + k + 16);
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
            const double low = column.count ? column.least : value,
                         high = column.count ? column.greatest : value;
            column = {column.count + 1, column.sum + weight * value, column.squares + weight * value * value,
                      value < low ? value : low, value > high ? value : high};
        }
    }
}

// Each row is used twice while it is in the cache, and a column's value and total share a line of it.
template <bool Values, Index Ahead>
void add_normal_rows(const Sparse sparse, Index first, Index last, const NormalProduct job) {
    double *const vector = job.scratch, *const total = vector + 1;
    for (Index row = first; row < last; ++row) {
        const Entries<Values> entries{sparse.indices, sparse.hi, sparse.starts[row], sparse.starts[row + 1]};
        const Index later = entries.first + kStreamedAhead;
        prefetch_near(sparse.indices + later);
        if (Values) prefetch_near(sparse.hi + later);
        if (Values && !Ahead) prefetch_near(sparse.hi + later + 8), prefetch_near(sparse.hi + later + 16);
        job.fitted[row] = job.weights[row] * entries.template dot<Ahead>(vector, job.fitted[row]);
        entries.add_to(total, job.fitted[row]);
    }
}

void sparse_normal(const Sparse& sparse, Index rows, const NormalProduct& job) {
    double* both = job.scratch;
    for (Index j = 0; j < sparse.width; ++j) both[2 * j] = job.vector[j], both[2 * j + 1] = 0;
    // The processor overlaps the reads of a long row by itself, while they come from the last cache.
    const bool long_rows = sparse.starts[rows] - sparse.starts[0] > 10 * rows;
    Index fetching = sparse.width > kCachedColumns * (long_rows ? 4 : 1) ? rows : 0;
    while (fetching && sparse.starts[fetching] >= fetching_end(sparse, rows)) --fetching;
    const auto early = sparse.hi ? add_normal_rows<true, kAhead> : add_normal_rows<false, kAhead>;
    const auto late = sparse.hi ? add_normal_rows<true, 0> : add_normal_rows<false, 0>;
    early(sparse, 0, fetching, job);
    late(sparse, fetching, rows, job);
    for (Index j = 0; j < sparse.width; ++j) job.total[j] += both[2 * j + 1];
}

void sparse_quadratic(const Sparse& sparse, Index rows, Input form, double* out) {
    for (Index row = 0; row < rows; ++row) {
        double total = 0;
        for (Index k = sparse.starts[row], end = sparse.starts[row + 1]; k < end; ++k) {
            const double* with = form.hi + sparse.indices[k] * form.row_stride;
            double sum = entry(sparse, k).hi * with[sparse.indices[k] * form.column_stride] / 2;
            for (Index l = k + 1; l < end; ++l)
                sum = fused_add(entry(sparse, l).hi, with[sparse.indices[l] * form.column_stride], sum);
            total = fused_add(entry(sparse, k).hi, sum, total);
        }
        out[row] = 2 * total;
    }
}

const SparseKernel sparse_kernel = {sparse_multiply, sparse_transposed, sparse_summary, sparse_normal,
                                    sparse_quadratic};

}  // namespace
