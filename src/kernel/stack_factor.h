// The Cholesky factor R of A = X'WX + P in double-double, for one small problem in each lane. P is the penalty.
#pragma once
#include "rank.h"
#include "stack_sums.h"

namespace {

// The design is the p columns of Z from `first` on.
struct StackFactor {
    const Stack& stack;
    const Triangle triangle{stack};
    const Index first = stack.intercept ? 0 : 1, p = stack.terms;

    Buffer<Cell> root{p * p};      // R, with a row of zeros for an aliased term
    Buffer<Cell> whitener{p * p};  // the inverse of R'; an aliased term's row is the combination that vanishes
    Buffer<Cell> inverse{p};       // of R's diagonal, or 0
    Buffer<Cell> penalty{p};       // on each of the user's coefficients
    Buffer<Vector> norm{p};        // the root of A's diagonal
    Buffer<Vector> kept{p};        // 1, or 0 for an aliased term
    Buffer<Vector> allowed{p};     // by how much a row may miss an aliased term's combination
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

}  // namespace
