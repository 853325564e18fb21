// Cholesky in double-double for one small problem in each lane.
#pragma once
#include "rank.h"
#include "stack_sums.h"

namespace {

// The design is the p columns of Z from `first` on.
struct StackFactor {
    const Stack& stack;
    const Triangle triangle{stack};
    const Index first = stack.intercept ? 0 : 1, p = stack.terms;

    // R, and the inverse of R' for the unshifted columns. An aliased term has a row of zeros in the first,
    // and in the second the combination with it that vanishes.
    Buffer<Cell> root{p * p}, whitener{p * p};
    Buffer<Cell> inverse{p}, penalty{p};  // the former of R's diagonal, or 0
    Buffer<Vector> norm{p}, kept{p};      // the latter is 1 or 0
    Buffer<Vector> allowed{p};            // by how much a row may miss that combination
    Buffer<Vector> data_error{p}, sum_error{p};
    Vector rank{}, outsized{}, condition{};
    bool penalised = false;
    const Cell* sums = nullptr;
    const Vector* shift = nullptr;

    Cell gram(Index i, Index j) const { return sums[triangle.at(first + i, first + j)]; }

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
            norm[j] = square_root(gram(j, j).hi + penalty[j].hi);
            data_error[j] =
                splat(stack.rounding[j]) * fused_add(absolute(shift[first + j]), root_weight, norm[j]);
            sum_error[j] = splat(stack.resolution) * norm[j];
            condition = condition + out_of_range(j, norm[j]);
        }
        for (Index j = 0; j < p; ++j) eliminate(j, splat(1) / root_weight);
        condition = square_root(condition);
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
        const Vector centred = centred_square(j),
                     noise = splat(stack.resolution * stack.resolution) * gram(j, j).hi;
        return if_greater(centred, noise, centred / sums[0].hi, splat(1));
    }

    // Row j of both triangles.
    INLINE void eliminate(Index j, Vector per_row) {
        Cell *row = root + j * p, *combination = whitener + j * p;
        row[j] = reduced(j, penalised ? plus(gram(j, j), penalty[j]) : gram(j, j), root + j, p, norm[j]);
        for (Index i = j + 1; i < p; ++i) row[i] = reduced(j, gram(j, i), root + i, p, norm[i]);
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
