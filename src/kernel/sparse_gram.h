// The products of the sparse columns with each other. The shares take turns at bands of the gram's rows.
#pragma once
#include "arithmetic.h"

namespace {

constexpr Index kBandRows = 64;
// A wider gram leaves the cache. It is summed column by column if the rows are long enough to repay a sort.
constexpr Index kCachedWidth = 1000, kLongRow = 6;
constexpr Index kSortedAtOnce = 1 << 20, kVisitsAhead = 24;

INLINE Scalar scaled_entry(const Accumulation& job, Index k) {
    const double scale = job.scale[job.leading + job.sparse.indices[k]];
    return {job.sparse.hi ? job.sparse.hi[k] * scale : scale, job.sparse.lo ? job.sparse.lo[k] * scale : 0};
}

// Adds the products of entry k with itself and the rest of its row. Rounded sums are never scaled.
INLINE void add_later_products(const Accumulation& job, Index row, Index k, Index end) {
    const Sparse& sparse = job.sparse;
    const Index i = job.leading + sparse.indices[k];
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
        for (const double a = values[k] * weight; k < end; ++k)
            sums[sparse.indices[k]] = fused_add(a, values[k], sums[sparse.indices[k]]);
    else
        for (; k < end; ++k) sums[sparse.indices[k]] += weight;
}

// Copies the rows [first, last) of the upper triangle to the lower one. Untouched pages stay so.
void mirror(const Accumulation& job, Index first, Index last) {
    for (Index j = first; j < job.leading + job.sparse.width; ++j)
        for (Index i = first, end = least(last, j); i < end; ++i)
            if (const Scalar sum = get(job.gram, i, j); sum.hi != 0) set(job.gram, j, i, sum);
    for (Index i = first; i < last; ++i) set(job.squares, i, 0, get(job.gram, i, i));
}

// An entry, and the end of its row, from the first entry of the rows being sorted.
struct Visit {
    std::int32_t row, entry, end;
};

// Lists the entries of the rows [top, bottom) in this share's `own` columns, by column. It gives their count.
Index sort_visits(const Sparse& sparse, Index top, Index bottom, const bool* own, Visit* visits) {
    const Index base = sparse.starts[top], spare = sparse.starts[bottom] - base;
    Buffer<Index> next(sparse.width);
    for (Index k = base; k < base + spare; ++k) ++next[sparse.indices[k]];
    // The other columns' entries all go to one spare place, which saves a branch.
    Index count = 0;
    for (Index column = 0; column < sparse.width; ++column) {
        const Index length = next[column];
        next[column] = own[column] ? count : spare;
        if (own[column]) count += length;
    }
    for (Index row = top; row < bottom; ++row)
        for (Index k = sparse.starts[row], end = sparse.starts[row + 1]; k < end; ++k) {
            const Index column = sparse.indices[k], place = next[column];
            next[column] = place + own[column];
            visits[place] = {std::int32_t(row - top), std::int32_t(k - base), std::int32_t(end - base)};
        }
    return count;
}

// A row of the gram stays in the cache for all the entries of its column.
void add_by_column(const Accumulation& job, const bool* own) {
    const Sparse& sparse = job.sparse;
    const Index rows = job.dense.rows;
    Buffer<Visit> visits(least(sparse.starts[rows], kSortedAtOnce + sparse.width) + 1);
    for (Index top = 0, bottom = 0; top < rows; top = bottom) {
        const Index base = sparse.starts[top];
        while (bottom < least(rows, top + kSortedAtOnce) && sparse.starts[bottom] - base < kSortedAtOnce)
            ++bottom;
        const Index count = sort_visits(sparse, top, bottom, own, visits);
        for (Index at = 0, fetched = 0; at < count; ++at) {
            const Visit now = visits[at], later = visits[least(at + kVisitsAhead, count - 1)];
            const Index first = base + later.entry, last = base + later.end - 1;
            prefetch_near(sparse.indices + first), prefetch_near(sparse.indices + last);
            if (const double* values = sparse.hi)
                prefetch_near(values + first), prefetch_near(values + (first + last) / 2),
                    prefetch_near(values + last);
            // Likewise the next row of the gram, a line at each visit.
            const Index next = job.leading + least(sparse.indices[base + now.entry] + 1, sparse.width - 1);
            fetched = next + fetched + 8 < job.leading + sparse.width ? fetched + 8 : 0;
            prefetch(job.gram.hi + next * job.gram.row_stride + next + fetched);
            add_later_products(job, top + now.row, base + now.entry, base + now.end);
        }
    }
}

void add_sparse_gram(const Accumulation& job) {
    const Sparse& sparse = job.sparse;
    const Index rows = job.dense.rows, width = sparse.width;
    Buffer<bool> own(width);
    for (Index column = 0; column < width; ++column)
        own[column] = column / kBandRows % job.share.count == job.share.index;

    if (width > kCachedWidth && sparse.starts[rows] > kLongRow * rows) {
        add_by_column(job, own);
    } else {
        for (Index row = 0; row < rows; ++row)
            for (Index k = sparse.starts[row], end = sparse.starts[row + 1]; k < end; ++k)
                if (own[sparse.indices[k]]) add_later_products(job, row, k, end);
    }
    for (Index first = 0; first < width; first += kBandRows)
        if (own[first]) mirror(job, job.leading + first, job.leading + least(width, first + kBandRows));
}

}  // namespace
