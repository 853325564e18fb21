// The cross products Z'WZ, each within about 4e-29 |a| |b| of its exact value.
#pragma once
#include "block.h"

namespace {

struct Tile {
    double hi[kLanes][kLanes], lo[kLanes][kLanes];
};

// Adds a'b to a tile. The norms bound each sum, and so give the offset that it starts from.
template <Index Height, bool LowA, bool LowB>
void add_products(Panel a, Panel b, const double* norm_a, Vector norm_b, Index rows, Tile& total) {
    Pair<Vector> sums[Height];
    UNROLL for (Index i = 0; i < Height; ++i) sums[i] = {splat(4 * norm_a[i]) * norm_b, splat(0)};
    for (Index at = 0; at < rows * kLanes;) {
        for (Index end = at + kStripRows * kLanes; at < end; at += kLanes) {
            const Pair<Vector> y{load(b.hi + at), load(b.lo + at)};
            UNROLL for (Index i = 0; i < Height; ++i)
                add_bounded<LowA, LowB>(sums[i], {splat(a.hi[at + i]), splat(a.lo[at + i])}, y);
        }
        // Keeping the low part small keeps its own rounding small when values repeat.
        UNROLL for (Index i = 0; i < Height; ++i) {
            const Vector t = sums[i].hi + sums[i].lo;
            sums[i] = {t, sums[i].lo + (sums[i].hi - t)};
        }
    }
    UNROLL for (Index i = 0; i < Height; ++i)
        add_to(total.hi[i], total.lo[i], {sums[i].hi - splat(4 * norm_a[i]) * norm_b, sums[i].lo});
}

template <Index Height>
void add_tile(const Block& block, Index i, Index j, Tile& total) {
    const Panel a = block.plain[i], b = block.weighted[j];
    auto add = a.has_low
                   ? (b.has_low ? add_products<Height, true, true> : add_products<Height, true, false>)
                   : (b.has_low ? add_products<Height, false, true> : add_products<Height, false, false>);
    add(a, b, block.norm + i * kLanes, load(block.norm + j * kLanes), block.rows, total);
}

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

// Adds one row's products that involve a sparse column. The cost follows its non-zeros.
void add_sparse_row(const Accumulation& job, const Block& block, Index row, Index at, double* hi,
                    double* lo) {
    const Sparse& sparse = job.sparse;
    auto value = [&](Index k) {
        const double scale = job.scale[job.leading + sparse.indices[k]];
        return Scalar{sparse.hi ? sparse.hi[k] * scale : scale, sparse.lo ? sparse.lo[k] * scale : 0};
    };
    for (Index k = sparse.starts[row]; k < sparse.starts[row + 1]; ++k) {
        const Index column = sparse.indices[k];
        const Scalar a = job.weights ? value(k) * Scalar{job.weights[row], 0} : value(k);
        for (Index p = 0; p < block.panels; ++p) {
            const Panel& z = block.plain[p];
            const Index to = (column * block.panels + p) * kLanes;
            add_to(hi + to, lo + to,
                   loose_product<Vector>({splat(a.hi), splat(a.lo)},
                                         {load(z.hi + at), z.has_low ? load(z.lo + at) : splat(0)}));
        }
        for (Index other = k; other < sparse.starts[row + 1]; ++other) {
            const Index i = job.leading + least(column, sparse.indices[other]);
            const Index j = 2 * job.leading + column + sparse.indices[other] - i;
            set(job.gram, i, j, normalised(loose_sum(get(job.gram, i, j), loose_product(a, value(other)))));
        }
    }
}

void accumulate(const Accumulation& job) {
    const Table& dense = job.dense;
    const Index sparse_width = job.sparse.width;
    const bool leads = job.share.index == 0;  // and so does all but the other shares' tiles
    auto position = [&](Index column) { return column < job.leading ? column : column + sparse_width; };

    Block block(dense, job.weights);
    for (Index j = 0; j < block.panels * kLanes; ++j)
        block.scale[j] = j < dense.width ? job.scale[position(j)] : 1;
    for (Index j = 1; j < dense.width && dense.rows; ++j)
        block.shift[j] = choose_shift(dense.columns[j], dense.rows);

    // The lower triangle, but only the diagonal tile where the gram's rows end.
    const Index wanted = pieces(job.gram_rows - sparse_width, kLanes);
    auto each_tile = [&](auto visit) {
        for (Index i = job.share.index, tile = 0; i < block.panels; i += job.share.count) {
            for (Index j = 0; j < least(i, wanted); ++j) visit(i, j, tile++);
            visit(i, i, tile++);
        }
    };
    Index tile_count = 0;
    each_tile([&](Index, Index, Index) { ++tile_count; });
    Buffer<Tile> tiles(tile_count);
    Buffer<double> mixed_hi(sparse_width * block.panels * kLanes),
        mixed_lo(sparse_width * block.panels * kLanes);

    for (Index start = 0; start < dense.rows; start += kBlockRows) {
        const Index count = least(kBlockRows, dense.rows - start);
        block.fill(start, count);
        each_tile([&](Index i, Index j, Index tile) {
            (2 * block.lanes(i) > kLanes ? add_tile<kLanes> : add_tile<kLanes / 2>)(block, i, j, tiles[tile]);
        });
        for (Index r = 0; r < count && sparse_width && leads; ++r)
            add_sparse_row(job, block, start + r, r * kLanes, mixed_hi, mixed_lo);
    }

    for (Index j = 0; j < dense.width && leads; ++j) {
        job.shift[position(j)] = block.shift[j];
        job.extent[j] = block.lowest[j];
        job.extent[dense.width + j] = block.highest[j];
    }
    auto write = [&](Index i, Index j, Scalar value) {
        if (i < job.gram_rows) set(job.gram, i, j, value);
        if (j < job.gram_rows) set(job.gram, j, i, value);
        if (i == j) set(job.squares, i, 0, value);
    };
    each_tile([&](Index i, Index j, Index tile) {
        for (Index a = 0; a < block.lanes(i); ++a)
            for (Index b = 0; b < (i == j ? a + 1 : kLanes); ++b)
                write(position(i * kLanes + a), position(j * kLanes + b),
                      {tiles[tile].hi[a][b], tiles[tile].lo[a][b]});
    });
    for (Index k = 0; k < sparse_width && leads; ++k) {
        const Index i = job.leading + k, at = k * block.panels * kLanes;
        for (Index j = 0; j < dense.width; ++j) write(i, position(j), {mixed_hi[at + j], mixed_lo[at + j]});
        for (Index j = i; j < job.leading + sparse_width; ++j) {
            const Scalar value = get(job.gram, i, j);
            if (value.hi != 0) write(i, j, value);
        }
    }
}

}  // namespace
