// The products of the sparse columns with each other, a band of the gram at a time.
#pragma once
#include "arithmetic.h"

namespace {

constexpr Index kBandBytes = 4 << 20;  // a band stays in the last cache while the rows pass by
constexpr Index kProductsPerVisit = 12;  // of a row, or else fewer passes over the rows are quicker
constexpr Index kMirroredAtOnce = 32, kRowsAhead = 12;

INLINE Scalar scaled_entry(const Accumulation& job, Index k) {
    const double scale = job.scale[job.leading + job.sparse.indices[k]];
    return {job.sparse.hi ? job.sparse.hi[k] * scale : scale, job.sparse.lo ? job.sparse.lo[k] * scale : 0};
}

// Adds the products of entry k with itself and the rest of its row. Rounded sums are never scaled.
INLINE void add_later_products(const Accumulation& job, Index row, Index k) {
    const Sparse& sparse = job.sparse;
    const Index end = sparse.starts[row + 1], i = job.leading + sparse.indices[k];
    const double weight = job.weights ? job.weights[row] : 1;
    if (job.gram.lo) {
        const Scalar a = job.weights ? scaled_entry(job, k) * Scalar{weight, 0} : scaled_entry(job, k);
        for (; k < end; ++k) {
            const Index j = job.leading + sparse.indices[k];
            set(job.gram, i, j,
                normalised(loose_sum(get(job.gram, i, j), loose_product(a, scaled_entry(job, k)))));
        }
        return;
    }
    double* sums = job.gram.hi + i * job.gram.row_stride + job.leading;
    if (const double* values = sparse.hi)
        for (const double a = values[k] * weight; k < end; ++k) sums[sparse.indices[k]] += a * values[k];
    else
        for (; k < end; ++k) sums[sparse.indices[k]] += weight;
}

// Copies the rows [first, last) of the upper triangle to the lower one. Untouched pages stay so.
void mirror(const Accumulation& job, Index first, Index last) {
    for (Index top = first; top < last; top += kMirroredAtOnce)
        for (Index j = top; j < job.leading + job.sparse.width; ++j)
            for (Index i = top, end = least(least(last, top + kMirroredAtOnce), j); i < end; ++i)
                if (const Scalar sum = get(job.gram, i, j); sum.hi != 0) set(job.gram, j, i, sum);
    for (Index i = first; i < last; ++i) set(job.squares, i, 0, get(job.gram, i, i));
}

void add_sparse_gram(const Accumulation& job) {
    const Sparse& sparse = job.sparse;
    const Index rows = job.dense.rows, per_row = sparse.starts[rows] / (rows + 1) + 1;
    const Index bytes = sparse.width * sparse.width * (job.gram.lo ? 8 : 4);
    const Index wanted = least(bytes / kBandBytes, per_row * per_row / (2 * kProductsPerVisit)) + 1;
    const Index bands = pieces(wanted, job.share.count) * job.share.count;
    // Each band holds an equal part of the triangle.
    auto top = [&](Index band) { return sparse.width - Index(sparse.width * ::sqrt(1 - 1.0 * band / bands)); };

    Buffer<Index> next(rows);
    memcpy(next, sparse.starts, rows * sizeof(Index));
    for (Index band = job.share.index; band < bands; band += job.share.count) {
        const Index first = top(band), last = top(band + 1);
        for (Index row = 0; row < rows; ++row) {
            const Index later = least(row + kRowsAhead, rows - 1);
            for (Index k = next[later]; k < sparse.starts[later + 1]; k += 8) {
                prefetch_near(sparse.indices + k);
                if (sparse.hi) prefetch_near(sparse.hi + k);
            }
            Index k = next[row];
            for (; k < sparse.starts[row + 1] && sparse.indices[k] < last; ++k)
                if (sparse.indices[k] >= first) add_later_products(job, row, k);
            next[row] = k;
        }
        mirror(job, job.leading + first, job.leading + last);
    }
}

}  // namespace
