// A block of rows, copied into panels of kLanes columns and there shifted, scaled and weighted.
#pragma once
#include "transpose.h"

namespace {

constexpr Index kBlockRows = 256;
constexpr Index kStripRows = 16;

// kLanes columns of the block, row after row. `lo` is valid only if `has_low`.
struct Panel {
    double *hi, *lo;
    bool has_low;
};

class Block {
   public:
    const Index panels;
    Index rows = 0;  // padded with zeros to whole strips
    Buffer<Panel> plain, weighted;
    Buffer<double> shift, scale, norm, lowest, highest, peak;

    // A rounded block has no low parts or norms, and its `plain` rows are times the roots of the weights.
    Block(const Table& table, const double* weights, bool rounded)
        : panels(pieces(table.width, kLanes)),
          plain(panels),
          weighted(panels),
          shift(panels * kLanes),
          scale(panels * kLanes),
          norm(panels * kLanes),
          lowest(panels * kLanes),
          highest(panels * kLanes),
          peak(panels * kLanes),
          rounded_(rounded),
          table_(table),
          weights_(weights),
          panel_size_(least(kBlockRows, pieces(table.rows, kStripRows) * kStripRows) * kLanes + kLanes),
          storage_(panels * panel_size_ *
                   (rounded   ? 1
                    : weights ? 4
                              : 2)),
          adjacent_(panels),
          upright_(panels) {
        for (Index p = 0; p < panels; ++p) {
            auto part = [&](Index which) { return storage_ + (which * panels + p) * panel_size_; };
            plain[p] = {part(0), rounded ? nullptr : part(1), false};
            if (weights && !rounded) weighted[p] = {part(2), part(3), true};
            const Column* first = table.columns + p * kLanes;
            adjacent_[p] = lanes(p) == kLanes;
            for (Index i = 1; i < lanes(p); ++i)
                adjacent_[p] &= first[i].hi == first->hi + i && first[i].stride == first->stride;
            upright_[p] = lanes(p) == kLanes;
            for (Index i = 0; i < lanes(p); ++i) upright_[p] &= first[i].stride == 1;
        }
    }

    Index lanes(Index panel) const { return least(kLanes, table_.width - panel * kLanes); }

    void fill(Index start, Index count) {
        rows = pieces(count, kStripRows) * kStripRows;
        // Strip by strip, so that memory is read in order whichever way the input lies.
        for (Index row = 0; row < count; row += kStripRows)
            for (Index p = 0; p < panels; ++p) copy(p, start, row, least(kStripRows, count - row));
        double roots[kBlockRows];
        for (Index r = 0; r < count && rounded_; ++r) roots[r] = weights_ ? ::sqrt(weights_[start + r]) : 1;
        for (Index p = 0; p < panels; ++p) {
            measure(p, start, count);
            if (rounded_) {
                round(p, start, count, roots);
            } else {
                centre(p, start, count);
                weigh(p, start, count);
            }
        }
    }

   private:
    void copy(Index p, Index start, Index row, Index count) {
        const Column* column = table_.columns + p * kLanes;
        double* to = plain[p].hi + row * kLanes;
        if (upright_[p] && count == kStripRows) {
            for (Index r = 0, at = start + row; r < count; r += kLanes, at += kLanes) {
                UNROLL for (Index i = 0; i < kLanes; ++i) prefetch(column[i].hi + at + 4 * kStripRows);
                transpose([&](Index i) { return column[i].hi + at; }, to + r * kLanes, kLanes);
            }
            return;
        }
        for (Index i = 0; i < (adjacent_[p] ? 1 : lanes(p)); ++i) {
            const Index stride = column[i].stride;
            const double* from = column[i].hi + (start + row) * stride;
            if (adjacent_[p]) {
                for (Index r = 0; r < count; ++r) {
                    prefetch(from + (r + 2 * kStripRows) * stride);
                    store(to + r * kLanes, load(from + r * stride));
                }
            } else {
                for (Index r = 0; r < kStripRows && stride == 1; r += 8) prefetch(from + r + 4 * kStripRows);
                UNROLL for (Index r = 0; r < count; ++r) to[r * kLanes + i] = from[r * stride];
            }
        }
    }

    void measure(Index p, Index start, Index count) {
        const double* values = plain[p].hi;
        Vector low = load(start ? lowest + p * kLanes : values),
               high = load(start ? highest + p * kLanes : values);
        for (Index top = 0, bottom = (count - 1) * kLanes; top <= bottom; top += kLanes, bottom -= kLanes) {
            const Vector a = load(values + top), b = load(values + bottom);
            low = lesser(low, lesser(a, b));
            high = greater(high, greater(a, b));
        }
        store(lowest + p * kLanes, low);
        store(highest + p * kLanes, high);
    }

    // Shift and weight in float64, and raise the peaks.
    void round(Index p, Index start, Index count, const double* roots) {
        double* hi = plain[p].hi;
        const Column* column = table_.columns + p * kLanes;
        alignas(64) double origin[kLanes];
        for (Index i = 0; i < kLanes; ++i) {
            origin[i] = shift[p * kLanes + i];
            if (i >= lanes(p) || !column[i].lo) continue;
            // A low part counts only once the shift is gone.
            for (Index r = 0, at = i; r < count; ++r, at += kLanes)
                hi[at] = (hi[at] - origin[i]) + column[i].lo[(start + r) * column[i].stride];
            origin[i] = 0;
        }
        Vector most = load(peak + p * kLanes);
        for (Index r = 0; r < count; ++r) {
            const Vector value = (load(hi + r * kLanes) - load(origin)) * splat(roots[r]);
            most = greater(most, value * value);
            store(hi + r * kLanes, value);
        }
        store(peak + p * kLanes, most);
        for (Index r = count; r < rows; ++r) store(hi + r * kLanes, splat(0));
    }

    // Scale and shift. What a subtraction rounds away joins the low part, so nothing is lost.
    void centre(Index p, Index start, Index count) {
        double *hi = plain[p].hi, *lo = plain[p].lo;
        const Column* column = table_.columns + p * kLanes;
        const Vector factor = load(scale + p * kLanes), origin = splat(0) - load(shift + p * kLanes) * factor;
        bool given_low = false;
        for (Index i = 0; i < lanes(p); ++i) given_low |= column[i].lo != nullptr;
        if (given_low)
            for (Index i = 0; i < lanes(p); ++i)
                for (Index r = 0; r < count; ++r)
                    lo[r * kLanes + i] = column[i].lo ? column[i].lo[(start + r) * column[i].stride] : 0;

        Vector low_size = splat(0);
        if (given_low || any_nonzero(origin) || any_nonzero(factor - splat(1)))
            for (Index at = 0; at < count * kLanes; at += kLanes) {
                Pair<Vector> value = two_sum(load(hi + at) * factor, origin);
                if (given_low) value = two_sum(value.hi, fused_add(load(lo + at), factor, value.lo));
                store(hi + at, value.hi);
                store(lo + at, value.lo);
                low_size = low_size + value.lo * value.lo;
            }
        plain[p].has_low = any_nonzero(low_size);
        pad(plain[p], count);
    }

    // Multiply by the weights, keeping the low part, and take the weighted norms.
    void weigh(Index p, Index start, Index count) {
        const Panel z = plain[p], wz = weighted[p] = weights_ ? weighted[p] : plain[p];
        if (weights_) {
            for (Index r = 0, at = 0; r < count; ++r, at += kLanes) {
                Vector w = splat(weights_[start + r]), value = load(z.hi + at), hi = w * value;
                Vector lo = fused_sub(w, value, hi);
                store(wz.hi + at, hi);
                store(wz.lo + at, z.has_low ? fused_add(w, load(z.lo + at), lo) : lo);
            }
            pad(wz, count);
        }
        Vector sums[4] = {splat(0), splat(0), splat(0), splat(0)};
        for (Index at = 0; at < rows * kLanes;)
            UNROLL for (Index i = 0; i < 4; ++i, at += kLanes) sums[i] =
                fused_add(load(wz.hi + at), load(z.hi + at), sums[i]);
        double* norms = norm + p * kLanes;
        store(norms, (sums[0] + sums[1]) + (sums[2] + sums[3]));
        for (Index i = 0; i < kLanes; ++i) norms[i] = ::sqrt(norms[i]);
    }

    void pad(const Panel& panel, Index count) {
        for (Index at = count * kLanes; at < rows * kLanes; ++at) panel.hi[at] = panel.lo[at] = 0;
    }

    const bool rounded_;
    const Table table_;
    const double* const weights_;
    const Index panel_size_;  // one row over, so that panels do not share cache sets
    Buffer<double> storage_;
    Buffer<bool> adjacent_;  // whether a panel's columns lie side by side in the input
    Buffer<bool> upright_;   // whether each of them lies in one piece
};

}  // namespace
