// The cross products of many small problems, one problem to a lane.
#pragma once
#include "block.h"
#include "lanes.h"
#include "stacks.h"

namespace {

// The upper triangle of Z'WZ, row after row. From `full_rows` on, a row is its diagonal entry alone.
struct Triangle {
    Index size, full_rows;

    explicit Triangle(const Stack& stack) : size(stack.size), full_rows(stack.full_rows) {}

    Index row_end(Index i) const { return i < full_rows ? size : i + 1; }
    Index at(Index i, Index j) const {
        const Index full = least(i, full_rows);
        return full * size - full * (full - 1) / 2 + (i - full) + (j - i);
    }
    Index cells() const { return at(size, size); }
    Index record_size() const { return size + 2 * cells(); }

    template <class Visit>
    INLINE void each(Visit visit) const {
        for (Index i = 0, cell = 0; i < size; ++i)
            for (Index j = i, end = row_end(i); j < end; ++j) visit(i, j, cell++);
    }

    void clear(Cell* sums) const { memset(static_cast<void*>(sums), 0, cells() * sizeof(Cell)); }
    void copy(Cell* to, const Cell* from) const { memcpy(to, from, cells() * sizeof(Cell)); }
    void add(Cell* to, const Cell* from) const {
        for (Index k = 0, count = cells(); k < count; ++k) to[k] = plus(to[k], from[k]);
    }

    // Changes the shift. With z + d for z, the entry for a and b gains d_b Σz_a + d_a Σ(z_b + d_b).
    void move(Cell* sums, const Vector* from, const Vector* to) const {
        for (Index j = 1; j < size; ++j) {
            if (!any_nonzero(from[j] - to[j])) continue;
            const Cell step = two_sum(from[j], splat(0) - to[j]), before = sums[j];
            for (Index i = 0; i < size; ++i) {
                const Index row = least(i, j), column = i + j - row;
                if (column >= row_end(row)) continue;
                Cell& sum = sums[at(row, column)];
                sum = plus(sum, loose_product(step, i == j ? plus(before, sums[j]) : sums[i]));
            }
        }
    }

    // A record is a problem's shifts, then the high parts, then the low ones. A lane whose place is -1 is
    // idle.
    void read(const double* records, const Index* places, Vector* shift, Cell* sums) const {
        const Index count = cells(), stride = record_size();
        Index starts[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane)
            starts[lane] = (places[lane] < 0 ? places[0] : places[lane]) * stride;
        auto field = [&](Index k) { return gather(records + k, starts, 1); };
        for (Index j = 0; j < size; ++j) shift[j] = field(j);
        for (Index k = 0; k < count; ++k) sums[k] = {field(size + k), field(size + count + k)};
    }
    void write(double* records, const Index* places, const Vector* shift, const Cell* sums) const {
        for (Index lane = 0, count = cells(); lane < kLanes; ++lane) {
            if (places[lane] < 0) continue;
            double* record = records + places[lane] * record_size();
            for (Index j = 0; j < size; ++j) record[j] = lane_of(shift[j], lane);
            for (Index k = 0; k < count; ++k) {
                record[size + k] = lane_of(sums[k].hi, lane);
                record[size + count + k] = lane_of(sums[k].lo, lane);
            }
        }
    }
};

// The places [begin, end) of each lane's rows.
struct Spans {
    Index begin[kLanes], end[kLanes];

    Index longest() const {
        Index length = 0;
        for (Index lane = 0; lane < kLanes; ++lane) length = greatest(length, end[lane] - begin[lane]);
        return length;
    }
};

INLINE Index row_at(const StackRows& rows, Index place) { return rows.order ? rows.order[place] : place; }

// What is left of a weight of 1 at a later time.
INLINE Vector faded(Cell then, Cell now) {
    const Vector change = lesser(plus(then, negated(now)).hi, splat(0));
    // Evenly spaced rows fade alike in every lane.
    if (!any_nonzero(change - splat(lane_of(change, 0)))) return splat(::exp2(lane_of(change, 0)));
    return lanewise([&](Index lane) { return ::exp2(lane_of(change, lane)); });
}

INLINE Vector weight_of(const StackRows& rows, const Index* read, Cell now) {
    const Vector weight = rows.weights ? gather(rows.weights, read, 1) : splat(1);
    return rows.clock.hi ? weight * faded(gather(rows.clock, read), now) : weight;
}

// Adds rows, less `shift`, to the sums of each lane.
class RowAdder {
   public:
    Buffer<Vector> shift;
    Cell now{};  // the time at which a fading weight is whole

    RowAdder(const Stack& stack, const StackRows& rows)
        : shift(stack.size),
          rows_(rows),
          triangle_(stack),
          stop_(stack.stop),
          shifted_(stack.shifted),
          weighs_(rows.weights || rows.clock.hi),
          plain_(stack.size * kStripRows),
          weighted_storage_(weighs_ ? stack.size * kStripRows : 0),
          weighted_(weighs_ ? weighted_storage_ : plain_),
          norm_(stack.size) {}

    // Near each span's last row, in the columns where it dwarfs its distance from the first or the middle.
    // A group's shift is saved, so it is not that row itself. Under fading weights it is, in every column.
    void choose_shifts(const Spans& spans) {
        Index first[kLanes], middle[kLanes], last[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane) {
            first[lane] = row_within(spans, lane, 0);
            middle[lane] = row_within(spans, lane, (spans.end[lane] - spans.begin[lane] - 1) / 2);
            last[lane] = row_within(spans, lane, spans.end[lane]);
        }
        for (Index j = 1; j < triangle_.size && shifted_; ++j) {
            const Column& column = rows_.table.columns[j];
            const Vector value = gather(column, last).hi;
            const Vector apart = lesser(absolute(gather(column, first).hi - value),
                                        absolute(gather(column, middle).hi - value));
            const Vector near = rows_.clock.hi ? value : value + splat(0.5) * apart;
            shift[j] = if_greater(absolute(value), splat(rows_.clock.hi ? 0 : 4096) * apart, near, splat(0));
        }
    }

    // sums = earlier + the products of the rows. The two may be the same.
    void add(Cell* sums, const Cell* earlier, const Spans& spans) {
        const Index longest = spans.longest();
        if (longest == 1)
            return fill(spans, 0, 1) ? add_row<true>(sums, earlier) : add_row<false>(sums, earlier);
        if (sums != earlier) triangle_.copy(sums, earlier);
        for (Index done = 0; done < longest && !*stop_; done += kStripRows) {
            const Index count = least(kStripRows, longest - done);
            if (fill(spans, done, count))
                add_strip<true>(sums, count);
            else
                add_strip<false>(sums, count);
        }
    }

   private:
    // A span's kth row, or its last if it has run out.
    INLINE Index row_within(const Spans& spans, Index lane, Index k) const {
        return row_at(rows_, greatest(least(spans.begin[lane] + k, spans.end[lane] - 1), 0));
    }

    // Copies `count` rows of each span, from its `done`th on, and says whether they need low parts.
    INLINE bool fill(const Spans& spans, Index done, Index count) {
        // Once a lane has run out, its column of ones is 0, and that multiplies the others.
        Index rows[kStripRows][kLanes];
        const Vector length =
            lanewise([&](Index lane) { return double(spans.end[lane] - spans.begin[lane]); });
        for (Index r = 0; r < count; ++r) {
            UNROLL for (Index lane = 0; lane < kLanes; ++lane) rows[r][lane] =
                row_within(spans, lane, done + r);
            plain_[r] = exactly(if_greater(length, splat(double(done + r)), splat(1), splat(0)));
        }
        Vector low_size = splat(0);
        for (Index j = 1; j < triangle_.size; ++j) {
            const Column column = rows_.table.columns[j];
            const bool exact = !column.lo && !any_nonzero(shift[j]);
            for (Index r = 0; r < count; ++r) {
                Cell value = gather(column, rows[r]);
                if (!exact) {
                    value = plus(value, exactly(splat(0) - shift[j]));
                    low_size = low_size + absolute(value.lo);
                }
                plain_[j * kStripRows + r] = {value.hi * plain_[r].hi, value.lo * plain_[r].hi};
            }
        }
        for (Index r = 0; r < count && weighs_; ++r) {
            const Vector weight = weight_of(rows_, rows[r], now);
            for (Index at = r; at < triangle_.size * kStripRows; at += kStripRows)
                weighted_[at] = times(plain_[at], weight);
            if (!rows_.squared) continue;
            // Each side of a product takes the decay once, since its square may underflow.
            const Vector decay = faded(gather(rows_.clock, rows[r]), now);
            for (Index at = r; at < triangle_.size * kStripRows; at += kStripRows)
                plain_[at] = times(plain_[at], decay);
        }
        return weighs_ || any_nonzero(low_size);
    }

    template <bool Low>
    void add_row(Cell* sums, const Cell* earlier) {
        const Cell *a = weighted_, *b = plain_;
        triangle_.each([&](Index i, Index j, Index cell) {
            const Cell left = a[i * kStripRows], right = b[j * kStripRows];
            sums[cell] =
                loose_sum(earlier[cell], Low ? loose_product(left, right) : two_product(left.hi, right.hi));
        });
    }

    template <bool Low>
    void add_strip(Cell* sums, Index count) {
        for (Index j = 0; j < triangle_.size; ++j) {
            Vector square = splat(0);
            for (Index at = j * kStripRows; at < j * kStripRows + count; ++at)
                square = fused_add(weighted_[at].hi, plain_[at].hi, square);
            norm_[j] = splat(2) * square_root(square);
        }
        for (Index i = 0; i < triangle_.size; ++i) {
            Cell* row = sums + triangle_.at(i, i) - i;
            Index j = i;
            for (; j + 4 <= triangle_.row_end(i); j += 4) add_entries<4, Low>(row, i, j, count);
            for (; j + 2 <= triangle_.row_end(i); j += 2) add_entries<2, Low>(row, i, j, count);
            if (j < triangle_.row_end(i)) add_entries<1, Low>(row, i, j, count);
        }
    }

    // Several entries at once, so that one's additions need not wait for each other.
    template <Index Width, bool Low>
    INLINE void add_entries(Cell* row, Index i, Index first, Index count) {
        const Cell *a = weighted_ + i * kStripRows, *b = plain_ + first * kStripRows;
        Cell sums[Width];
        UNROLL for (Index k = 0; k < Width; ++k) sums[k] = exactly(norm_[i] * norm_[first + k]);
        for (Index r = 0; r < count; ++r)
            UNROLL for (Index k = 0; k < Width; ++k)
                add_bounded<Low, Low>(sums[k], a[r], b[k * kStripRows + r]);
        UNROLL for (Index k = 0; k < Width; ++k) row[first + k] =
            plus(row[first + k], {sums[k].hi - norm_[i] * norm_[first + k], sums[k].lo});
    }

    const StackRows rows_;
    const Triangle triangle_;
    const volatile bool* stop_;
    const bool shifted_, weighs_;
    Buffer<Cell> plain_, weighted_storage_;  // column after column
    Cell* const weighted_;
    Buffer<Vector> norm_;
};

}  // namespace
