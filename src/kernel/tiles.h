// The products of a block's columns with each other, summed a tile at a time.
#pragma once
#include "block.h"

namespace {

constexpr Index kTileSize = kLanes * kLanes;
constexpr Index kCachedPanels = 12;  // they stay in the second cache while the others pass by

// The products of two panels' columns, row after row. Tiles of one panel with the next ones are adjacent.
struct Tile {
    double *hi, *lo;
};

// Keeping the low part of a bounded sum small keeps its own rounding small when values repeat.
INLINE void fold(Pair<Vector>& sum) {
    const Vector t = sum.hi + sum.lo;
    sum = {t, sum.lo + (sum.hi - t)};
}

// Adds a'b to a tile. The norms bound each sum, and so give the offset that it starts from.
template <Index Height, bool LowA, bool LowB>
void add_products(Panel a, Panel b, const double* norm_a, Vector norm_b, Index rows, Tile total) {
    UNROLL for (Index at = 0; at < kTileSize; at += 8) prefetch(total.hi + at), prefetch(total.lo + at);
    Pair<Vector> sums[Height];
    UNROLL for (Index i = 0; i < Height; ++i) sums[i] = {splat(4 * norm_a[i]) * norm_b, splat(0)};
    for (Index at = 0; at < rows * kLanes;) {
        for (Index end = at + kStripRows * kLanes; at < end; at += kLanes) {
            const Pair<Vector> y{load(b.hi + at), load(b.lo + at)};
            UNROLL for (Index i = 0; i < Height; ++i)
                add_bounded<LowA, LowB>(sums[i], {splat(a.hi[at + i]), splat(a.lo[at + i])}, y);
        }
        UNROLL for (Index i = 0; i < Height; ++i) fold(sums[i]);
    }
    UNROLL for (Index i = 0; i < Height; ++i)
        add_to(total.hi + i * kLanes, total.lo + i * kLanes,
               {sums[i].hi - splat(4 * norm_a[i]) * norm_b, sums[i].lo});
}

template <Index Height>
void add_tile(const Block& block, Index i, Index j, Tile total) {
    const Panel a = block.plain[i], b = block.weighted[j];
    auto add = a.has_low
                   ? (b.has_low ? add_products<Height, true, true> : add_products<Height, true, false>)
                   : (b.has_low ? add_products<Height, false, true> : add_products<Height, false, false>);
    add(a, b, block.norm + i * kLanes, load(block.norm + j * kLanes), block.rows, total);
}

// The same in float64, for `Width` panels at once. BLAS would copy the rows again, and is slower.
template <Index Width>
void add_rounded_tiles(const Block& block, Index i, Index j, Tile total) {
    UNROLL for (Index at = 0; at < Width * kTileSize; at += 8) prefetch(total.hi + at);
    Vector sums[Width][kLanes];
    UNROLL for (Index k = 0; k < Width * kLanes; ++k) sums[k / kLanes][k % kLanes] = splat(0);
    const double *a = block.plain[i].hi, *b[Width];
    UNROLL for (Index k = 0; k < Width; ++k) b[k] = block.plain[j + k].hi;
    for (Index at = 0, end = block.rows * kLanes; at < end; at += kLanes) {
        Vector y[Width];
        UNROLL for (Index k = 0; k < Width; ++k) y[k] = load(b[k] + at);
        UNROLL for (Index lane = 0; lane < kLanes; ++lane) {
            const Vector x = splat(a[at + lane]);
            UNROLL for (Index k = 0; k < Width; ++k) sums[k][lane] = fused_add(x, y[k], sums[k][lane]);
        }
    }
    UNROLL for (Index k = 0; k < Width * kLanes; ++k) {
        store(total.hi + k * kLanes, load(total.hi + k * kLanes) + sums[k / kLanes][k % kLanes]);
    }
}

// A share of the rows of the lower triangle of the `wanted` panels, and all the rows of later panels.
// Among those, only the diagonal has a tile.
class Tiles {
   public:
    Tiles(const Block& block, Index wanted, Share share, bool rounded)
        : block_(block),
          wanted_(wanted),
          share_(share),
          rounded_(rounded),
          starts_(block.panels),
          count_(number_tiles()),
          sums_(count_ * kTileSize * (rounded ? 1 : 2)) {}

    void add_block() {
        for (Index first = 0; first < wanted_; first += kCachedPanels)
            for (Index i = first_row(); i < block_.panels; i = next_row(i))
                add(i, first, least(least(first + kCachedPanels, wanted_), i + 1));
        for (Index i = wanted_; i < block_.panels; ++i) add(i, i, i + 1);
    }

    // Calls visit(i, j, tile) for the panels i and j.
    template <class Visit>
    void each_tile(Visit visit) const {
        for (Index i = first_row(); i < block_.panels; i = next_row(i)) {
            for (Index j = 0; j < least(i, wanted_); ++j) visit(i, j, tile(i, j));
            visit(i, i, tile(i, i));
        }
    }

   private:
    Index first_row() const { return least(share_.index, wanted_); }
    Index next_row(Index i) const { return i < wanted_ ? least(i + share_.count, wanted_) : i + 1; }

    Index number_tiles() {
        Index count = 0;
        for (Index i = first_row(); i < block_.panels; i = next_row(i))
            starts_[i] = count, count += least(i, wanted_) + 1;
        return count;
    }

    Tile tile(Index i, Index j) const {
        double* hi = sums_ + (starts_[i] + least(j, wanted_)) * kTileSize;
        return {hi, rounded_ ? nullptr : hi + count_ * kTileSize};
    }

    // Panel i with the panels [j, end).
    void add(Index i, Index j, Index end) {
        if (rounded_) {
            for (; j + 3 <= end; j += 3) add_rounded_tiles<3>(block_, i, j, tile(i, j));
            if (j < end)
                (j + 1 == end ? add_rounded_tiles<1> : add_rounded_tiles<2>)(block_, i, j, tile(i, j));
            return;
        }
        const auto add_exact = 2 * block_.lanes(i) > kLanes ? add_tile<kLanes> : add_tile<kLanes / 2>;
        for (; j < end; ++j) add_exact(block_, i, j, tile(i, j));
    }

    const Block& block_;
    const Index wanted_;
    const Share share_;
    const bool rounded_;
    Buffer<Index> starts_;
    const Index count_;
    Buffer<double> sums_;
};

}  // namespace
