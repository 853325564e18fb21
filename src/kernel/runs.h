// Rows of a table, copied so that each column's values lie side by side in a run.
#pragma once
#include "transpose.h"

namespace {

constexpr Index kRunVectors = kLanes;  // as many sums as the registers hold
constexpr Index kRun = kRunVectors * kLanes;

// Copies `count` values that lie `stride` apart, and repeats the last to the end of the run.
template <Index Length = kRun>
INLINE void copy_run(const double* from, Index stride, Index count, double* to) {
    if (stride == 1 && count == Length) {
        UNROLL for (Index r = 0; r < Length; r += kLanes) store(to + r, load(from + r));
    } else if (stride == 0 || count == 1) {
        UNROLL for (Index r = 0; r < Length; r += kLanes) store(to + r, splat(*from));
    } else {
        for (Index r = 0; r < count; ++r) to[r] = from[r * stride];
        for (Index r = count; r < Length; ++r) to[r] = to[count - 1];
    }
}

// Copies the first `count` values of a run to places `stride` apart.
template <Index Length = kRun>
INLINE void write_run(const double* from, Index count, double* to, Index stride = 1) {
    if (stride == 1 && count == Length) return copy_run<Length>(from, 1, Length, to);
    for (Index r = 0; r < count; ++r) to[r * stride] = from[r];
}

template <Index Length = kRun>
class Runs {
   public:
    const bool has_low;
    Buffer<double> hi, lo;  // `Length` values for each column; `lo` is valid only if `has_low`

    // A null shift is 0.
    Runs(const Table& table, const double* shift)
        : has_low(needs_low(table, shift)),
          hi(table.width * Length),
          lo(has_low ? table.width * Length : 0),
          table_(table),
          shift_(shift),
          tiles_(table.width / kLanes),
          others_(table.width) {
        for (Index k = 0; k < table.width;) {
            if (starts_tile(k))
                tiles_[tile_count_++] = k, k += kLanes;
            else
                others_[other_count_++] = k++;
        }
    }

    // Copies the rows as they are. A short run repeats its last row.
    void copy(Index start, Index count) {
        auto copy_column = [&](Index k) {
            const Column& column = table_.columns[k];
            copy_run<Length>(column.hi + start * column.stride, column.stride, count, hi + k * Length);
        };
        for (Index i = 0; i < other_count_; ++i) {
            const Column& column = table_.columns[others_[i]];
            for (Index r = Length; r < 2 * Length; r += 8) prefetch(column.hi + (start + r) * column.stride);
            copy_column(others_[i]);
        }
        if (count < Length) {
            for (Index t = 0; t < tile_count_; ++t)
                for (Index k = tiles_[t]; k < tiles_[t] + kLanes; ++k) copy_column(k);
            return;
        }
        // Strip by strip, so that memory is read in order.
        for (Index row = 0; row < Length; row += kLanes)
            for (Index t = 0; t < tile_count_; ++t) {
                const Column& first = table_.columns[tiles_[t]];
                const double* from = first.hi + (start + row) * first.stride;
                UNROLL for (Index r = 0; r < kLanes; ++r) prefetch(from + (Length + r) * first.stride);
                transpose([&](Index r) { return from + r * first.stride; }, hi + tiles_[t] * Length + row,
                          Length);
            }
    }

    // Adds the low parts and takes the shifts away. What a subtraction rounds away joins the low part.
    void centre(Index start, Index count) {
        for (Index k = 0; k < table_.width && has_low; ++k) {
            const Column& column = table_.columns[k];
            double *high = hi + k * Length, *low = lo + k * Length;
            if (column.lo) copy_run<Length>(column.lo + start * column.stride, column.stride, count, low);
            if (!shift_ || shift_[k] == 0) continue;
            UNROLL for (Index r = 0; r < Length; r += kLanes) {
                Pair<Vector> value = two_sum(load(high + r), splat(-shift_[k]));
                if (column.lo) value = two_sum(value.hi, value.lo + load(low + r));
                store(high + r, value.hi);
                store(low + r, value.lo);
            }
        }
    }

    void fill(Index start, Index count) {
        copy(start, count);
        centre(start, count);
    }

   private:
    static bool needs_low(const Table& table, const double* shift) {
        for (Index k = 0; k < table.width; ++k)
            if (table.columns[k].lo || (shift && shift[k] != 0)) return true;
        return false;
    }

    // Whether the next kLanes columns lie side by side in the input.
    bool starts_tile(Index k) const {
        const Column* first = table_.columns + k;
        bool adjacent = k + kLanes <= table_.width;
        for (Index i = 1; i < kLanes && adjacent; ++i)
            adjacent = first[i].hi == first->hi + i && first[i].stride == first->stride;
        return adjacent;
    }

    const Table table_;
    const double* const shift_;
    Buffer<Index> tiles_, others_;  // the first column of each such tile, and the columns in none
    Index tile_count_ = 0, other_count_ = 0;
};

}  // namespace
