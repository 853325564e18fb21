// Solves one small problem in each lane: its coefficients, their errors, and fitted values.
//
// R is the Cholesky factor of A = X'WX + P in double-double, where P is the penalty. The coefficients have
// the covariance σ² A⁻¹BA⁻¹, and the fit takes tr A⁻¹B degrees of freedom. The meat B is X'WX, with any decay
// in W squared. Without decay or a penalty, B = A.
#pragma once
#include "rank.h"
#include "stack_sums.h"

namespace {

// The design is the p columns of Z from `first` on.
struct StackFactor {
    const Stack& stack;
    const Triangle triangle{stack};
    const Index first = stack.intercept ? 0 : 1, p = stack.terms;

    Buffer<Cell> root{p * p};  // R, with a row of zeros for an aliased term
    Buffer<Cell> whitener{p *
                          p};   // the inverse of R'; an aliased term's row is the combination that vanishes
    Buffer<Cell> inverse{p};    // of R's diagonal, or 0
    Buffer<Cell> penalty{p};    // on each of the user's coefficients
    Buffer<Vector> norm{p};     // the root of A's diagonal
    Buffer<Vector> kept{p};     // 1, or 0 for an aliased term
    Buffer<Vector> allowed{p};  // by how much a row may miss an aliased term's combination
    Buffer<Vector> data_error{p}, sum_error{p};
    Vector rank{}, outsized{}, condition{};
    bool penalised = false;
    const Cell* sums = nullptr;
    const Vector* shift = nullptr;

    Cell gram(Index i, Index j) const { return sums[triangle.at(first + i, first + j)]; }

    // For j ≤ i. Column i is a term, or else an output.
    INLINE Cell penalised_gram(Index j, Index i) const {
        if (!penalised) return gram(j, i);
        if (!stack.to_user.hi) return i == j ? plus(gram(j, j), penalty[j]) : gram(j, i);
        const Index output = first + i - (stack.size - stack.outputs);
        Cell sum = gram(j, i);
        for (Index k = 0; k <= j; ++k) {
            const Cell other = i < p ? entry(stack.to_user, k, i) : negated(entry(stack.origin, k, output));
            sum = loose_sum(sum, loose_product(loose_product(entry(stack.to_user, k, j), penalty[k]), other));
        }
        return tidied(sum);
    }

    static INLINE Cell entry(const Input& matrix, Index row, Index column) {
        const Scalar value = get(matrix, row, column);
        return {splat(value.hi), splat(value.lo)};
    }

    // The sum of squares of a column about its mean.
    Vector centred_square(Index j) const {
        const Cell mean = loose_product(sums[first + j], inverse_root(sums[0]));
        return tidied(minus_product(gram(j, j), mean, mean)).hi;
    }

    // Infinite where the size of column j is too large or too small for its square, and otherwise 0.
    Vector out_of_range(Index j, Vector size) const {
        // A square can underflow to 0 while the column's other products do not.
        Vector trace = size;
        if (any_nonzero(if_greater(size, splat(0), splat(0), splat(1))))
            for (Index i = 0; i < first + p; ++i)
                trace = trace + absolute(sums[triangle.at(least(i, first + j), greatest(i, first + j))].hi);
        const Vector tiny = if_greater(trace, splat(0), splat(INFINITY), splat(0));
        return if_greater(splat(0x1p200), size, if_greater(size, splat(0x1p-200), splat(0), tiny),
                          splat(INFINITY));
    }

    // A column's product with column j, less what the first j rows of R explain of it.
    INLINE Cell reduced(Index j, Cell product, const Cell* column, Index stride, Vector column_norm) const {
        if (j == 0) return product;
        const Vector offset = splat(4) * norm[j] * column_norm;
        Cell sum = tidied({offset, splat(0) - product.hi});
        for (Index k = 0; k < j; ++k) add_bounded<true, true>(sum, root[k * p + j], column[k * stride]);
        return tidied({offset - sum.hi, product.lo - sum.lo});
    }

    void factor(double ridge) {
        penalised = ridge != 0;
        const Vector root_weight = square_root(sums[0].hi);
        rank = outsized = condition = splat(0);
        for (Index j = 0; j < p; ++j) {
            penalty[j] = penalised ? times(exactly(penalty_scale(j)), splat(ridge)) : Cell{};
            norm[j] = square_root(penalised_gram(j, j).hi);
            data_error[j] =
                splat(stack.rounding[j]) * fused_add(absolute(shift[first + j]), root_weight, norm[j]);
            sum_error[j] = splat(stack.resolution) * norm[j];
            condition = condition + out_of_range(j, norm[j]);
        }
        for (Index j = 0; j < p; ++j) eliminate(j, splat(1) / root_weight);
        condition = square_root(condition);
    }

    // Makes the whitener that of the columns as they were before their shifts.
    void unshift() {
        for (Index i = 1; i < p; ++i)
            if (any_nonzero(shift[first + i]))
                for (Index j = i; j < p; ++j)
                    whitener[j * p] =
                        tidied(minus_product(whitener[j * p], whitener[j * p + i], exactly(shift[i])));
    }

    // What multiplies a coefficient's square in the penalty.
    Vector penalty_scale(Index j) const {
        if (first + j == 0) return splat(stack.penalize_intercept);
        if (!stack.standardize) return splat(1);
        const Index own = j + stack.copies;
        const Vector centred = centred_square(own),
                     noise = splat(stack.resolution * stack.resolution) * gram(own, own).hi;
        return if_greater(centred, noise, centred / sums[0].hi, splat(1));
    }

    // Row j of both triangles.
    INLINE void eliminate(Index j, Vector per_row) {
        Cell *row = root + j * p, *combination = whitener + j * p;
        for (Index i = j; i < p; ++i) row[i] = reduced(j, penalised_gram(j, i), root + i, p, norm[i]);
        for (Index i = 0; i < j; ++i)
            combination[i] = negated(dot(root + i * p + j, p, whitener + i * p + i, p, j - i));
        combination[j] = exactly(splat(1));

        const auto tolerance =
            rank_tolerance<Vector>(j + 1, [&](Index i) { return combination[i].hi; }, data_error, sum_error);
        const Vector distance = square_root(row[j].hi),
                     terms = tolerance.of_sums * splat(1 / stack.resolution);
        auto if_kept = [&](Vector value, double otherwise) {
            return if_greater(distance, tolerance.total, value, splat(otherwise));
        };
        const Cell scale = inverse_root(row[j]);
        inverse[j] = {if_kept(scale.hi, 0), if_kept(scale.lo, 0)};
        for (Index i = j; i < p; ++i) row[i] = loose_product(row[i], inverse[j]);
        for (Index i = 0; i <= j; ++i)
            combination[i] = loose_product(combination[i], {if_kept(scale.hi, 1), inverse[j].lo});

        kept[j] = if_kept(splat(1), 0);
        allowed[j] = fused_add(splat(stack.slack), terms, splat(4) * tolerance.total) * per_row;
        rank = rank + kept[j];
        // A term is measured against its own spread too. Aliasing that only the data's rounding can explain
        // is as doubtful as any.
        const Vector own = norm[j] * per_row;
        const Vector size =
            (own + absolute(shift[first + j])) / lesser(splat(stack.typical[j]), splat(1e4) * own);
        const Vector doubt = if_greater(distance, tolerance.of_sums, splat(INFINITY), size);
        outsized = greater(
            outsized, if_greater(own, splat(0), if_greater(kept[j], splat(0), splat(0), doubt), splat(0)));
        condition = fused_add(terms * inverse[j].hi, terms * inverse[j].hi, condition);
    }
};

class StackSolver : StackFactor {
   public:
    StackSolver(const Stack& stack, const StackFits& fits) : StackFactor{stack}, fits_(fits) {}

    // Writes the results of each lane as those of its problem, unless that is -1. `meat` is null without
    // decay.
    void solve(const Cell* lane_sums, const Cell* meat, const Vector* lane_shift, const Index* problems) {
        sums = lane_sums;
        shift = lane_shift;
        problems_ = problems;
        for (Index power = 0; power < 2 && fits_.decay.hi; ++power)
            put(fits_.decay, power, counted(power ? meat : sums));
        for (Index k = 0; k < stack.outputs; ++k) {
            if (k == 0 || (stack.ridges && stack.ridges[k] != stack.ridges[k - 1])) {
                factor(stack.ridges ? stack.ridges[k] : 0);
                if (meat || (penalised && stack.to_user.hi))
                    df_ = whiten_meat(meat ? meat : sums);
                else
                    df_ = penalised ? whiten_penalty() : rank;
                unshift();
                for (Index i = 0; i < p; ++i) {
                    const Vector square = find_sensitivity(i);
                    unit_error_[i] = meat || penalised ? sandwich_error(i, square) : square_root(square);
                }
            }
            solve_output(k);
            if (fits_.targets.problems) apply(k);
        }
    }

   private:
    // The weighted sum of squares of the column that counts rows, without its shift.
    Vector counted(const Cell* of) const {
        const Index j = stack.counter;
        const Cell linear = plus(times(of[j], splat(2)), times(of[0], shift[j]));
        return plus(of[triangle.at(j, j)], times(linear, shift[j])).hi;
    }

    // What term i's coefficient is to the user, given those of the design's columns.
    INLINE Cell for_user(Index i, const Cell* coef, Index count) const {
        if (!stack.to_user.hi) return coef[i];
        Cell sum{};
        for (Index j = i; j < count; ++j)
            sum = loose_sum(sum, loose_product(entry(stack.to_user, i, j), coef[j]));
        return tidied(sum);
    }

    // Fills row_ with s, which turns the effects into the user's coefficient i, and gives s's.
    INLINE Vector find_sensitivity(Index i) {
        Vector square = splat(0);
        for (Index j = i; j < p; ++j) {
            row_[j] = for_user(i, whitener + j * p, j + 1);
            square = fused_add(row_[j].hi * kept[j], row_[j].hi, square);
            if (fits_.sensitivity.hi) put(fits_.sensitivity, i * p + j, times(row_[j], kept[j]));
            if (fits_.root.hi) put(fits_.root, i * p + j, tidied(root[i * p + j]));
        }
        return square;
    }

    // Finds the lower triangle of M = R'⁻¹ B R⁻¹, and gives its trace.
    Vector whiten_meat(const Cell* meat) {
        for (Index i = 0; i < p; ++i) {
            for (Index j = i; j < p; ++j)
                meat_[i * p + j] = meat_[j * p + i] = meat[triangle.at(first + i, first + j)];
            // Underflow is rounding too.
            meat_norm_[i] = square_root(meat_[i * p + i].hi) + splat(0x1p-470);
        }
        Cell trace{};
        // Row j of M needs only the leading j + 1 rows of B, so it can take the place of the last of them.
        for (Index j = p - 1; j >= 0; --j) {
            cancelling_[j] = splat(0);
            for (Index i = 0; i <= j; ++i) {
                row_[i] = dot(whitener + j * p, 1, meat_ + i * p, 1, j + 1);
                cancelling_[j] = fused_add(absolute(whitener[j * p + i].hi), meat_norm_[i], cancelling_[j]);
            }
            for (Index k = 0; k <= j; ++k)
                meat_[j * p + k] = times(dot(row_, 1, whitener + k * p, 1, k + 1), kept[j] * kept[k]);
            trace = loose_sum(trace, meat_[j * p + j]);
        }
        return greater(tidied(trace).hi, splat(0));
    }

    // The same in a third of the time where B = A − P for a diagonal P, so that M = I − R'⁻¹ P R⁻¹.
    Vector whiten_penalty() {
        Cell trace{};
        for (Index j = 0; j < p; ++j) {
            cancelling_[j] = splat(0);
            for (Index i = 0; i <= j; ++i) {
                row_[i] = negated(loose_product(whitener[j * p + i], penalty[i]));
                cancelling_[j] = fused_add(absolute(whitener[j * p + i].hi), norm[i], cancelling_[j]);
            }
            for (Index k = 0; k <= j; ++k) meat_[j * p + k] = dot(row_, 1, whitener + k * p, 1, k + 1);
            meat_[j * p + j] = plus(meat_[j * p + j], exactly(splat(1)));
            trace = loose_sum(trace, meat_[j * p + j]);
        }
        return greater(tidied(trace).hi, splat(0));
    }

    // √(s'Ms) for the s in row_, or NaN where it keeps under about 10 digits. The sums have about 30, and
    // their rounding reaches the variance times the square of the terms that cancel in it. But an entry
    // of A that is tiny beside its columns' norms has only 16, which matters where s is vast beside the
    // error.
    Vector sandwich_error(Index i, Vector square) const {
        Cell sum{};
        Vector terms = splat(0);
        for (Index j = i; j < p; ++j) {
            Cell inner = loose_product(meat_[j * p + j], row_[j]);
            if (j > i)
                inner = loose_sum(inner, times(dot(meat_ + j * p + i, 1, row_ + i, 1, j - i), splat(2)));
            sum = loose_sum(sum, loose_product(tidied(inner), row_[j]));
            terms = fused_add(absolute(row_[j].hi) * kept[j], cancelling_[j], terms);
        }
        const Vector error = square_root(greater(tidied(sum).hi, splat(0)));
        const Vector by_inverse = lesser(splat(1e-3) * terms, splat(1e-19) * square_root(square));
        const Vector checked =
            if_greater(error, greater(splat(1e-10) * terms, by_inverse), error, splat(NAN));
        return penalised ? if_greater(own_square(i), splat(0), checked, splat(0)) : checked;
    }

    // Positive unless column i is 0 or a free intercept takes all of it. Its variance is then truly 0.
    Vector own_square(Index i) const {
        const bool centred = stack.intercept && !stack.penalize_intercept && i > 0;
        const Index own = first + i ? i + stack.copies : 0;
        const Vector whole = gram(own, own).hi;
        return centred ? centred_square(own) - splat(stack.resolution * stack.resolution) * whole : whole;
    }

    // y'Wy − 2 b'X'Wy + b'X'WXb, which under a penalty is not what the effects leave of y'Wy.
    Cell residual_square(Index y) {
        for (Index i = 0; i < p; ++i) row_[i] = coef_[i];
        for (Index i = 1; i < p && stack.shifted; ++i) row_[0] = plus(row_[0], times(coef_[i], shift[i]));
        Cell sum = gram(y, y);
        for (Index i = 0; i < p; ++i) {
            const Cell* products = sums + triangle.at(first + i, first + i);
            const Cell half = plus(dot(products, 1, row_ + i, 1, p - i), negated(gram(i, y)));
            const Cell whole = minus_product(times(half, splat(2)), products[0], row_[i]);
            sum = loose_sum(sum, loose_product(tidied(whole), row_[i]));
        }
        return sum;
    }

    void solve_output(Index k) {
        const Index y = stack.size - stack.outputs - first + k;
        const Vector y_norm = square_root(gram(y, y).hi);
        // No effect is larger than this.
        Vector bound = y_norm;
        for (Index j = 0; j < p && stack.origin.hi; ++j)
            bound = fused_add(square_root(penalty[j].hi), absolute(entry(stack.origin, j, k).hi), bound);
        Cell left = gram(y, y);
        Vector explained = splat(0), size = y_norm;
        for (Index j = 0; j < p; ++j) {
            effects_[j] = loose_product(reduced(j, penalised_gram(j, y), effects_, 1, bound), inverse[j]);
            left = minus_product(left, effects_[j], effects_[j]);
            if (first + j > 0) explained = fused_add(effects_[j].hi, effects_[j].hi, explained);
            put(fits_.effects, k * p + j, effects_[j]);
        }
        for (Index i = 0; i < p; ++i) {
            coef_[i] = dot(whitener + i * p + i, p, effects_ + i, 1, p - i);
            if (first + i > 0) size = fused_add(absolute(coef_[i].hi), norm[i], size);
        }
        if (penalised) left = residual_square(y);
        if (stack.intercept) coef_[0] = plus(coef_[0], exactly(shift[y]));
        for (Index i = 0; i < p; ++i) {
            const Vector blank = if_greater(kept[i], splat(0), splat(0), splat(NAN));
            put(fits_.coef, k * p + i, for_user(i, coef_, p).hi + blank);
            put(fits_.unit_error, k * p + i, unit_error_[i] + blank);
        }

        const Vector rss = greater(tidied(left).hi, splat(0));
        if (penalised) explained = (stack.intercept ? centred_square(y) : gram(y, y).hi) - rss;
        put(fits_.residual, k, square_root(rss));
        const Vector length = square_root(absolute(explained));
        put(fits_.explained, k, if_greater(splat(0), explained, splat(0) - length, length));
        put(fits_.rank, k, penalised ? df_ : rank);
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
    Buffer<Cell> effects_{p}, coef_{p}, row_{p}, meat_{p * p};
    Buffer<Vector> unit_error_{p}, meat_norm_{p};
    Buffer<Vector> cancelling_{p};  // the size of the terms in each whitened column, in B's norm
    Vector df_{};
    const Index* problems_ = nullptr;
};

}  // namespace
