// The cross products Z'WZ, each within about 4e-29 |a| |b| of its exact value, or else rounded.
#pragma once
#include "cells.h"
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
    const Scalar weight{job.weights ? job.weights[row] : 1, 0};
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

// The same in float64, where the block's rows hold the root of their weight already.
void add_rounded_sparse_row(const Accumulation& job, const Block& block, Index row, Index at, double* sums,
                            double*) {
    const Sparse& sparse = job.sparse;
    const Vector root = splat(job.weights ? ::sqrt(job.weights[row]) : 1);
    for (Index p = 0; p < block.panels; ++p) {
        const Vector z = load(block.plain[p].hi + at) * root;
        for (Index k = sparse.starts[row], end = sparse.starts[row + 1]; k < end; ++k) {
            double* to = sums + (sparse.indices[k] * block.panels + p) * kLanes;
            store(to, fused_add(splat(sparse.hi ? sparse.hi[k] : 1), z, load(to)));
        }
    }
}

// Writes a whole tile above the gram's diagonal, and below it if the gram has those rows.
void write_tile(const Accumulation& job, Index top, Index left, Tile sums) {
    const Index stride = job.gram.row_stride;
    auto write = [&](const double* from, double* gram) {
        transpose([&](Index a) { return from + a * kLanes; }, gram + left * stride + top, stride);
        for (Index a = 0; a < kLanes && top < job.gram_rows; ++a)
            store(gram + (top + a) * stride + left, load(from + a * kLanes));
    };
    write(sums.hi, job.gram.hi);
    if (job.gram.lo) write(sums.lo, job.gram.lo);
}

void accumulate(const Accumulation& job) {
    const Index sparse_width = job.sparse.width, rows = job.dense.rows;
    const bool leads = job.share.index == 0, rounded = !job.gram.lo;

    // Every share needs the columns that have rows in the gram. Of the later ones it reads only its own.
    const Index wanted = pieces(job.gram_rows - sparse_width, kLanes);
    const Index shared = least(wanted * kLanes, job.dense.width), later = job.dense.width - shared;
    auto boundary = [&](Index k) {
        return least(pieces(later, kLanes) * k / job.share.count * kLanes, later);
    };
    const Index skipped = boundary(job.share.index), width = shared + boundary(job.share.index + 1) - skipped;
    auto source = [&](Index j) { return j < shared ? j : j + skipped; };
    auto position = [&](Index j) { return j < job.leading ? j : source(j) + sparse_width; };
    Buffer<Column> columns(width);
    for (Index j = 0; j < width; ++j) columns[j] = job.dense.columns[source(j)];
    const Index first_reported = leads ? 0 : shared;

    Block block({columns, rows, width}, job.weights, rounded);
    for (Index j = 0; j < block.panels * kLanes; ++j) block.scale[j] = j < width ? job.scale[position(j)] : 1;
    for (Index j = 1; j < width && rows; ++j)
        block.shift[j] = rounded ? job.shift[position(j)] : choose_shift(columns[j], rows);

    Tiles tiles(block, wanted, job.share, rounded);
    const Index mixed_rows = first_reported < width ? sparse_width : 0;
    Buffer<double> mixed_hi(mixed_rows * block.panels * kLanes), mixed_lo(mixed_rows * block.panels * kLanes);
    CellSums cells(job, block);

    for (Index start = 0; start < rows; start += kBlockRows) {
        const Index count = least(kBlockRows, rows - start);
        block.fill(start, count);
        tiles.add_block();
        if (job.cells.count && mixed_rows) cells.add(start, count);
        for (Index r = 0; r < count && mixed_rows && !job.cells.count; ++r)
            (rounded ? add_rounded_sparse_row : add_sparse_row)(job, block, start + r, r * kLanes, mixed_hi,
                                                                mixed_lo);
    }
    if (job.cells.count && mixed_rows) cells.spread(mixed_hi, mixed_lo, leads);

    for (Index j = first_reported; j < width; ++j) {
        if (!rounded) job.shift[position(j)] = block.shift[j];
        job.extent[source(j)] = block.lowest[j];
        job.extent[job.dense.width + source(j)] = block.highest[j];
        if (rounded) job.extent[2 * job.dense.width + source(j)] = block.peak[j];
    }
    auto write = [&](Index i, Index j, Scalar value) {
        if (i < job.gram_rows) set(job.gram, i, j, value);
        if (j < job.gram_rows) set(job.gram, j, i, value);
        if (i == j) set(job.squares, i, 0, value);
    };
    auto is_run = [&](Index j) {
        return j + kLanes <= width && position(j + kLanes - 1) - position(j) == kLanes - 1;
    };
    tiles.each_tile([&](Index i, Index j, Tile sums) {
        const Index top = i * kLanes, left = j * kLanes;
        const bool straddles = position(top) < job.gram_rows && position(top) + kLanes > job.gram_rows;
        if (i != j && is_run(top) && is_run(left) && !straddles && position(left) + kLanes <= job.gram_rows)
            return write_tile(job, position(top), position(left), sums);
        for (Index a = 0; a < block.lanes(i); ++a)
            for (Index b = 0, at = a * kLanes; b < (i == j ? a + 1 : kLanes); ++b, ++at)
                write(position(top + a), position(left + b), {sums.hi[at], rounded ? 0 : sums.lo[at]});
    });
    for (Index k = 0; k < mixed_rows; ++k) {
        const Index i = job.leading + k, at = k * block.panels * kLanes;
        for (Index j = first_reported; j < width; ++j)
            write(i, position(j), {mixed_hi[at + j], mixed_lo[at + j]});
    }
    if (sparse_width && !job.cells.count) add_sparse_gram(job);
}

}  // namespace
