// Cholesky in double-double for one small problem in each lane, and what follows from the factor.
#pragma once
#include "rank.h"
#include "stack_sums.h"

namespace {

class StackSolver {
   public:
    StackSolver(Triangle triangle, const StackModel& model, const StackFits& fits)
        : triangle_(triangle),
          model_(model),
          fits_(fits),
          first_(model.intercept ? 0 : 1),
          p_(triangle.size - model.outputs - first_),
          root_(p_ * p_),
          whitener_(p_ * p_),
          inverse_(p_),
          penalty_(p_),
          effects_(p_),
          norm_(p_),
          data_error_(p_),
          sum_error_(p_),
          kept_(p_),
          spread_(p_) {}

    // Writes the results of each lane to its place, unless that is -1.
    void solve(const Cell* sums, const Vector* shift, const Index* places) {
        sums_ = sums;
        shift_ = shift;
        places_ = places;
        for (Index k = 0; k < greatest(model_.outputs, 1); ++k) {
            const double ridge = model_.ridges ? model_.ridges[k] : 0;
            if (k == 0 || (model_.ridges && ridge != model_.ridges[k - 1])) {
                penalise(ridge);
                factor();
                ridge == 0 ? measure_spread() : measure_shrunk_spread();
            }
            if (k < model_.outputs) solve_output(k);
        }
    }

   private:
    // A norm within 2^±200 has a square, and a low part of that, which fit in float64.
    static constexpr double kLargest = 0x1p200;

    Cell gram(Index i, Index j) const { return sums_[triangle_.at(first_ + i, first_ + j)]; }

    // The sum of squares of a column about its mean.
    Vector centred_square(Index j) const {
        const Cell mean = loose_product(sums_[first_ + j], inverse_root(sums_[0]));
        return normalised(minus_product(gram(j, j), mean, mean)).hi;
    }

    void penalise(double ridge) {
        penalised_ = ridge != 0;
        for (Index j = 0; j < p_; ++j) {
            Vector square = splat(first_ + j > 0 || model_.penalize_intercept);
            if (penalised_ && model_.standardize && first_ + j > 0) {
                const Vector centred = centred_square(j),
                             noise = splat(model_.resolution * model_.resolution) * gram(j, j).hi;
                square = if_greater(centred, noise, centred / sums_[0].hi, square);
            }
            penalty_[j] = times(exactly(square), splat(ridge));
        }
    }

    // Infinite where a norm is too large or too small to trust, and otherwise 0.
    static Vector out_of_range(Vector norm) {
        const Vector tiny = if_greater(norm, splat(0), splat(INFINITY), splat(0));
        return if_greater(splat(kLargest), norm, if_greater(norm, splat(1 / kLargest), splat(0), tiny),
                          splat(INFINITY));
    }

    // R and the inverse of R', as `eliminate` leaves them. The inverse then moves to unshifted columns.
    void factor() {
        const Vector root_weight = square_root(sums_[0].hi);
        Vector inflation = splat(0);
        for (Index j = 0; j < p_; ++j) {
            norm_[j] = square_root(gram(j, j).hi + penalty_[j].hi);
            data_error_[j] =
                splat(model_.rounding[j]) * fused_add(absolute(shift_[first_ + j]), root_weight, norm_[j]);
            sum_error_[j] = splat(model_.resolution) * norm_[j];
            inflation = inflation + out_of_range(norm_[j]);
        }
        for (Index j = 0; j < p_; ++j) {
            Cell *row = root_ + j * p_, *combination = whitener_ + j * p_;
            row[j] =
                reduced(j, penalised_ ? plus(gram(j, j), penalty_[j]) : gram(j, j), root_ + j, p_, norm_[j]);
            for (Index i = j + 1; i < p_; ++i) row[i] = reduced(j, gram(j, i), root_ + i, p_, norm_[i]);
            for (Index i = 0; i < j; ++i) {
                Cell sum = loose_product(root_[i * p_ + j], whitener_[i * p_ + i]);
                for (Index k = i + 1; k < j; ++k)
                    sum = loose_sum(sum, loose_product(root_[k * p_ + j], whitener_[k * p_ + i]));
                combination[i] = negated(normalised(sum));
            }
            combination[j] = exactly(splat(1));

            const auto tolerance = rank_tolerance<Vector>(
                j + 1, [&](Index i) { return combination[i].hi; }, data_error_, sum_error_);
            const Vector distance = square_root(row[j].hi),
                         terms = tolerance.of_sums * splat(1 / model_.resolution);
            auto if_kept = [&](Vector kept, double aliased) {
                return if_greater(distance, tolerance.total, kept, splat(aliased));
            };
            const Cell inverse = inverse_root(row[j]),
                       divisor{if_kept(inverse.hi, 1), if_kept(inverse.lo, 0)};
            kept_[j] = if_kept(splat(1), 0);
            inverse_[j] = {if_kept(inverse.hi, 0), divisor.lo};
            for (Index i = j; i < p_; ++i) row[i] = loose_product(row[i], inverse_[j]);
            for (Index i = 0; i <= j; ++i) combination[i] = loose_product(combination[i], divisor);
            inflation = fused_add(terms * inverse_[j].hi, terms * inverse_[j].hi, inflation);
            put(fits_.terms, j, exactly(terms / root_weight));
            put(fits_.tolerance, j, exactly(tolerance.total / root_weight));
        }
        condition_ = square_root(inflation);
        for (Index i = 1; i < p_; ++i)
            if (any_nonzero(shift_[first_ + i]))
                for (Index j = i; j < p_; ++j)
                    whitener_[j * p_] = normalised(
                        minus_product(whitener_[j * p_], whitener_[j * p_ + i], exactly(shift_[i])));
        for (Index at = 0; at < p_ * p_ && fits_.root.hi; ++at) {
            put(fits_.root, at, normalised(root_[at]));
            put(fits_.whitener, at, normalised(whitener_[at]));
        }
    }

    // A column's product with column j, less what the first j rows of R explain of it.
    INLINE Cell reduced(Index j, Cell product, const Cell* column, Index stride, Vector norm) const {
        if (j == 0) return product;
        const Vector offset = splat(4) * norm_[j] * norm;
        Cell sum = exactly(offset);
        for (Index k = 0; k < j; ++k) add_bounded<true, true>(sum, root_[k * p_ + j], column[k * stride]);
        return plus(product, {offset - sum.hi, splat(0) - sum.lo});
    }

    void measure_spread() {
        df_ = splat(0);
        for (Index i = 0; i < p_; ++i) {
            Vector square = splat(0);
            for (Index j = i; j < p_; ++j)
                square = fused_add(whitener_[j * p_ + i].hi * kept_[j], whitener_[j * p_ + i].hi, square);
            spread_[i] = square_root(square);
            df_ = df_ + kept_[i];
        }
    }

    // With A = Z'WZ + P, df is tr(I − A⁻¹P) and the covariance over σ² is A⁻¹ − A⁻¹PA⁻¹.
    void measure_shrunk_spread() {
        Cell df = exactly(splat(double(p_)));
        for (Index i = 0; i < p_; ++i) {
            Cell variance{};
            for (Index k = 0; k < p_; ++k) {
                Cell entry{};
                for (Index j = greatest(i, k); j < p_; ++j)
                    entry = loose_sum(entry, loose_product(whitener_[j * p_ + i], whitener_[j * p_ + k]));
                entry = normalised(entry);
                const Cell shrunk = loose_product(entry, penalty_[k]);
                variance = minus_product(variance, shrunk, entry);
                if (k != i) continue;
                variance = loose_sum(variance, entry);
                df = loose_sum(df, negated(shrunk));
            }
            spread_[i] = square_root(greater(normalised(variance).hi, splat(0)));
        }
        df_ = greater(normalised(df).hi, splat(0));
    }

    void solve_output(Index k) {
        const Index y = p_ + k;
        const Vector norm = square_root(gram(y, y).hi);
        Cell left = gram(y, y);
        Vector explained = splat(0), size = norm;
        for (Index j = 0; j < p_; ++j) {
            effects_[j] = loose_product(reduced(j, gram(j, y), effects_, 1, norm), inverse_[j]);
            left = minus_product(left, effects_[j], effects_[j]);
            if (first_ + j > 0) explained = fused_add(effects_[j].hi, effects_[j].hi, explained);
            put(fits_.effects, k * p_ + j, exactly(effects_[j].hi));
        }
        for (Index i = 0; i < p_; ++i) {
            Cell coef = exactly(first_ + i == 0 ? shift_[y] : splat(0));
            for (Index j = i; j < p_; ++j)
                coef = loose_sum(coef, loose_product(whitener_[j * p_ + i], effects_[j]));
            coef = normalised(coef);
            if (penalised_) left = minus_product(left, loose_product(coef, penalty_[i]), coef);
            if (first_ + i > 0) size = fused_add(absolute(coef.hi), norm_[i], size);
            put(fits_.coef, k * p_ + i, coef);
            put(fits_.spread, k * p_ + i, exactly(if_greater(kept_[i], splat(0), spread_[i], splat(NAN))));
        }
        const Vector rss = greater(normalised(left).hi, splat(0));
        const Vector total = !penalised_ ? explained + rss : first_ == 0 ? centred_square(y) : gram(y, y).hi;
        put(fits_.residual, k, exactly(square_root(rss)));
        put(fits_.explained, k, exactly(square_root(explained)));
        put(fits_.total, k, exactly(square_root(greater(total, splat(0)))));
        put(fits_.df, k, exactly(df_));
        put(fits_.size, k, exactly(size));
        put(fits_.condition, k, exactly(condition_ + out_of_range(size)));
    }

    INLINE void put(const Output& to, Index column, Cell value) const {
        for (Index lane = 0; lane < kLanes && to.hi; ++lane) {
            if (places_[lane] < 0) continue;
            const Index at = places_[lane] * to.row_stride + column * to.column_stride;
            to.hi[at] = lane_of(value.hi, lane);
            if (to.lo) to.lo[at] = lane_of(value.lo, lane);
        }
    }

    const Triangle triangle_;
    const StackModel model_;
    const StackFits fits_;
    const Index first_, p_;  // the design is the p columns of Z from `first_` on
    Buffer<Cell> root_, whitener_, inverse_, penalty_, effects_;
    Buffer<Vector> norm_, data_error_, sum_error_, kept_, spread_;
    Vector condition_{}, df_{};
    bool penalised_ = false;
    const Cell* sums_ = nullptr;
    const Vector* shift_ = nullptr;
    const Index* places_ = nullptr;
};

}  // namespace
