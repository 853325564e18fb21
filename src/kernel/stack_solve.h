// What follows from the factor of each lane's problem: coefficients, their spread, and fitted values.
#pragma once
#include "stack_factor.h"

namespace {

class StackSolver : StackFactor {
   public:
    StackSolver(const Stack& stack, const StackFits& fits) : StackFactor{stack}, fits_(fits) {}

    // Writes the results of each lane as those of its problem, unless that is -1.
    void solve(const Cell* lane_sums, const Vector* lane_shift, const Index* problems) {
        sums = lane_sums;
        shift = lane_shift;
        problems_ = problems;
        for (Index k = 0; k < stack.outputs; ++k) {
            if (k == 0 || (stack.ridges && stack.ridges[k] != stack.ridges[k - 1])) {
                factor(stack.ridges ? stack.ridges[k] : 0);
                penalised ? measure_shrunk_spread() : measure_spread();
            }
            solve_output(k);
            if (fits_.targets.problems) apply(k);
        }
    }

   private:
    // What term i's coefficient is to the user, given those of the design's columns.
    INLINE Cell for_user(Index i, const Cell* coef, Index count) const {
        if (!stack.to_user.hi) return coef[i];
        Cell sum{};
        for (Index j = i; j < count; ++j) {
            const Scalar entry = get(stack.to_user, i, j);
            sum = loose_sum(sum, loose_product({splat(entry.hi), splat(entry.lo)}, coef[j]));
        }
        return tidied(sum);
    }

    void measure_spread() {
        df_ = rank;
        for (Index i = 0; i < p; ++i) {
            Vector square = splat(0);
            for (Index j = i; j < p; ++j) {
                const Cell entry = for_user(i, whitener + j * p, j + 1);
                square = fused_add(entry.hi * kept[j], entry.hi, square);
                if (fits_.sensitivity.hi) put(fits_.sensitivity, i * p + j, times(entry, kept[j]));
                if (fits_.root.hi) put(fits_.root, i * p + j, tidied(root[i * p + j]));
            }
            spread_[i] = square_root(square);
        }
    }

    // With A = Z'WZ + P, df is tr(I − A⁻¹P) and the covariance over σ² is A⁻¹ − A⁻¹PA⁻¹.
    // The spread is NaN where that difference keeps under about 10 digits.
    void measure_shrunk_spread() {
        Cell df = exactly(splat(double(p)));
        for (Index i = 0; i < p; ++i) {
            Cell variance{};
            Vector least = splat(0);
            for (Index k = 0; k < p; ++k) {
                const Cell* rows = whitener + greatest(i, k) * p;
                const Cell entry = dot(rows + i, p, rows + k, p, p - greatest(i, k));
                const Cell shrunk = loose_product(entry, penalty[k]);
                variance = minus_product(variance, shrunk, entry);
                if (k != i) continue;
                variance = loose_sum(variance, entry);
                least = splat(1e-22) * condition * condition * entry.hi;
                df = loose_sum(df, negated(shrunk));
            }
            const Vector square = tidied(variance).hi, spread = square_root(greater(square, splat(0)));
            const Vector checked = if_greater(square, least, spread, splat(NAN));
            spread_[i] = if_greater(own_square(i), splat(0), checked, spread);
        }
        df_ = greater(tidied(df).hi, splat(0));
    }

    // Positive unless column i is 0 or a free intercept takes all of it. Its variance is then truly 0.
    Vector own_square(Index i) const {
        const bool centred = stack.intercept && !stack.penalize_intercept && i > 0;
        const Vector whole = gram(i, i).hi;
        return centred ? centred_square(i) - splat(stack.resolution * stack.resolution) * whole : whole;
    }

    void solve_output(Index k) {
        const Index y = stack.size - stack.outputs - first + k;
        const Vector y_norm = square_root(gram(y, y).hi);
        Cell left = gram(y, y);
        Vector explained = splat(0), size = y_norm;
        for (Index j = 0; j < p; ++j) {
            effects_[j] = loose_product(reduced(j, gram(j, y), effects_, 1, y_norm), inverse[j]);
            left = minus_product(left, effects_[j], effects_[j]);
            if (first + j > 0) explained = fused_add(effects_[j].hi, effects_[j].hi, explained);
            put(fits_.effects, k * p + j, effects_[j]);
        }
        for (Index i = 0; i < p; ++i) {
            coef_[i] = dot(whitener + i * p + i, p, effects_ + i, 1, p - i);
            if (penalised) left = minus_product(left, loose_product(coef_[i], penalty[i]), coef_[i]);
            if (first + i > 0) size = fused_add(absolute(coef_[i].hi), norm[i], size);
        }
        if (stack.intercept) coef_[0] = plus(coef_[0], exactly(shift[y]));
        for (Index i = 0; i < p; ++i) {
            const Vector blank = if_greater(kept[i], splat(0), splat(0), splat(NAN));
            put(fits_.coef, k * p + i, for_user(i, coef_, p).hi + blank);
            put(fits_.spread, k * p + i, spread_[i] + blank);
        }

        const Vector rss = greater(tidied(left).hi, splat(0));
        if (penalised) explained = (stack.intercept ? centred_square(y) : gram(y, y).hi) - rss;
        put(fits_.residual, k, square_root(rss));
        const Vector length = square_root(absolute(explained));
        put(fits_.explained, k, if_greater(splat(0), explained, splat(0) - length, length));
        put(fits_.df, k, df_);
        put(fits_.size, k, size);
        put(fits_.condition, k, condition + out_of_range(y, y_norm));
        put(fits_.outsized, k, outsized);
    }

    // Output k's fit at the target rows of each problem.
    void apply(Index k) {
        const StackRows& targets = fits_.targets;
        Spans spans{};
        Index known[kLanes] = {};
        for (Index lane = 0; lane < kLanes; ++lane) {
            if (problems_[lane] < 0) continue;
            known[lane] = problems_[lane];
            spans.begin[lane] = targets.begin[problems_[lane]];
            spans.end[lane] = targets.end[problems_[lane]];
        }
        const Cell now = targets.clock.hi ? gather(targets.now, known) : Cell{};
        Vector squares = splat(0);
        const bool whitens = fits_.whitened.hi || any_nonzero(rank - splat(double(p)));
        for (Index r = 0, longest = spans.longest(); r < longest; ++r) {
            // A lane that has run out reads row 0, and writes nothing.
            Index read[kLanes], written[kLanes];
            for (Index lane = 0; lane < kLanes; ++lane) {
                const Index place = spans.begin[lane] + r;
                written[lane] = place < spans.end[lane] ? row_at(targets, place) : -1;
                read[lane] = greatest(written[lane], 0);
            }
            for (Index j = 0; j < p; ++j) row_[j] = gather(targets.table.columns[first + j], read);
            Cell fitted = dot(row_, 1, coef_, 1, p), leverage{};
            if (fits_.squares.hi) {
                const Vector miss =
                    plus(gather(targets.table.columns[stack.size - stack.outputs + k], read), negated(fitted))
                        .hi;
                const Vector square = miss * miss * weight_of(targets, read, now);
                squares = squares +
                          lanewise([&](Index lane) { return written[lane] < 0 ? 0 : lane_of(square, lane); });
            }
            for (Index j = 0; j < p && whitens; ++j) {
                const Cell combined = dot(row_, 1, whitener + j * p, 1, j + 1), q = times(combined, kept[j]);
                fitted.hi = if_greater(absolute(combined.hi - q.hi), allowed[j], splat(NAN), fitted.hi);
                leverage = loose_sum(leverage, loose_product(q, q));
                scatter(fits_.whitened, written, j, q);
            }
            scatter(fits_.fitted, written, k, fitted);
            scatter(fits_.leverage, written, 0, tidied(leverage));
        }
        put(fits_.squares, k, squares);
    }

    INLINE void put(const Output& to, Index column, Cell value) const {
        scatter(to, problems_, column, value);
    }
    INLINE void put(const Output& to, Index column, Vector value) const { put(to, column, exactly(value)); }

    const StackFits& fits_;
    Buffer<Cell> effects_{p}, coef_{p}, row_{p};
    Buffer<Vector> spread_{p};
    Vector df_{};
    const Index* problems_ = nullptr;
};

}  // namespace
