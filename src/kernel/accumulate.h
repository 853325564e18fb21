// The cross products Z'WZ, each within about 4e-29 |a| |b| of its exact value, or else rounded.
#pragma once
#include "sparse_gram.h"
#include "tiles.h"

namespace {

// The middle of a sample of the column if its offset dwarfs its spread, else 0.
double choose_shift(const Column& column, Index rows) {
    double low = column.hi[(rows - 1) * column.stride], high = low;
    for (Index row = 0; row < rows; row += rows / 32 + 1) {
        const double value = column.hi[row * column.stride];
        low = value < low ? value : low;
        high = value > high ? value : high;
        if (!(high - low <= ::fabs(low) / 4)) return 0;
    }
    return low + (high - low) / 2;
}

// Adds one row's products of a sparse column with a dense one. The cost follows its non-zeros.
void add_sparse_row(const Accumulation& job, const Block& block, Index row, Index at, double* hi,
                    double* lo) {
    const Sparse& sparse = job.sparse;
    // Rounded rows hold the root of their weight already.
    const Scalar weight{!job.weights ? 1 : job.gram.lo ? job.weights[row] : ::sqrt(job.weights[row]), 0};
    for (Index k = sparse.starts[row]; k < sparse.starts[row + 1]; ++k) {
        const Index column = sparse.indices[k];
        const Scalar mixed = job.weights ? scaled_entry(job, k) * weight : scaled_entry(job, k);
        for (Index p = 0; p < block.panels; ++p) {
            const Panel& z = block.plain[p];
            const Index to = (column * block.panels + p) * kLanes;
            add_to(hi + to, lo + to,
                   loose_product<Vector>({splat(mixed.hi), splat(mixed.lo)},
                                         {load(z.hi + at), z.has_low ? load(z.lo + at) : splat(0)}));
        }
    }
}

void accumulate(const Accumulation& job) {
    const Table& dense = job.dense;
    const Index sparse_width = job.sparse.width;
    const bool leads = job.share.index == 0;  // and so does all but the other shares' tiles
    auto position = [&](Index column) { return column < job.leading ? column : column + sparse_width; };

    const bool rounded = !job.gram.lo;
    Block block(dense, job.weights, rounded);
    for (Index j = 0; j < block.panels * kLanes; ++j)
        block.scale[j] = j < dense.width ? job.scale[position(j)] : 1;
    for (Index j = 1; j < dense.width && dense.rows; ++j)
        block.shift[j] = rounded ? job.shift[position(j)] : choose_shift(dense.columns[j], dense.rows);

    Tiles tiles(block, pieces(job.gram_rows - sparse_width, kLanes), job.share, rounded);
    Buffer<double> mixed_hi(sparse_width * block.panels * kLanes),
        mixed_lo(sparse_width * block.panels * kLanes);

    for (Index start = 0; start < dense.rows; start += kBlockRows) {
        const Index count = least(kBlockRows, dense.rows - start);
        block.fill(start, count);
        tiles.add_block();
        for (Index r = 0; r < count && sparse_width && leads; ++r)
            add_sparse_row(job, block, start + r, r * kLanes, mixed_hi, mixed_lo);
    }

    for (Index j = 0; j < dense.width && leads; ++j) {
        if (!rounded) job.shift[position(j)] = block.shift[j];
        job.extent[j] = block.lowest[j];
        job.extent[dense.width + j] = block.highest[j];
        if (rounded) job.extent[2 * dense.width + j] = block.peak[j];
    }
    auto write = [&](Index i, Index j, Scalar value) {
        if (i < job.gram_rows) set(job.gram, i, j, value);
        if (j < job.gram_rows) set(job.gram, j, i, value);
        if (i == j) set(job.squares, i, 0, value);
    };
    tiles.each_sum([&](Index i, Index j, Scalar sum) { write(position(i), position(j), sum); });
    for (Index k = 0; k < sparse_width && leads; ++k) {
        const Index i = job.leading + k, at = k * block.panels * kLanes;
        for (Index j = 0; j < dense.width; ++j) write(i, position(j), {mixed_hi[at + j], mixed_lo[at + j]});
    }
    if (sparse_width) add_sparse_gram(job);
}

}  // namespace
