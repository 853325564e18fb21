// The gradient for many outputs, with one in each lane. It is as accurate as the moments are.
#pragma once
#include "tiles.h"

namespace {

// sums[r] += row r of the panel times `coef`, which has a vector of outputs for each of its columns.
template <bool Low>
INLINE void add_fitted(Pair<Vector>* sums, Panel z, Index row, const double* coef) {
    for (Index k = 0; k < kLanes; ++k) {
        const Pair<Vector> b{load(coef + k * kLanes), splat(0)};
        UNROLL for (Index r = 0, at = row * kLanes + k; r < kLanes; ++r, at += kLanes) {
            add_bounded<Low, false>(sums[r], {splat(z.hi[at]), splat(z.lo[at])}, b);
        }
    }
}

// Takes the block's fitted values from `residuals`. Each is at most `bound` over the root of its weight.
void subtract_fitted(const Block& block, const double* coef, const double* weights, Panel residuals) {
    Vector bound = splat(0);
    for (Index k = 0; k < block.panels * kLanes; ++k) {
        const Vector b = load(coef + k * kLanes);
        bound = fused_add(greater(b, splat(0) - b), splat(4 * block.norm[k]), bound);
    }
    for (Index row = 0; row < block.rows; row += kLanes) {
        double reach[kLanes];
        Pair<Vector> sums[kLanes];
        UNROLL for (Index r = 0; r < kLanes; ++r) {
            reach[r] = weights[row + r] > 0 ? 1 / ::sqrt(weights[row + r]) : 0;
            sums[r] = {bound * splat(reach[r]), splat(0)};
        }
        for (Index p = 0; p < block.panels; ++p) {
            if (block.plain[p].has_low)
                add_fitted<true>(sums, block.plain[p], row, coef + p * kTileSize);
            else
                add_fitted<false>(sums, block.plain[p], row, coef + p * kTileSize);
            if (p % 4 == 3) UNROLL for (Index r = 0; r < kLanes; ++r) fold(sums[r]);
        }
        UNROLL for (Index r = 0, at = row * kLanes; r < kLanes; ++r, at += kLanes) {
            add_to(residuals.hi + at, residuals.lo + at,
                   {bound * splat(reach[r]) - sums[r].hi, splat(0) - sums[r].lo});
        }
    }
}

// The coefficients' low parts are ignored.
void tiled_gradient(const Gradient& job) {
    const Index width = job.design.width, outputs = job.observed.width, groups = pieces(outputs, kLanes);
    Block block(job.design, job.weights, false);
    const Index group_size = block.panels * kTileSize;
    Buffer<double> coef(groups * group_size), cross_hi(groups * group_size), cross_lo(groups * group_size);
    Buffer<double> squares_hi(groups * kLanes), squares_lo(groups * kLanes);
    auto place = [&](Index k, Index j) { return j / kLanes * group_size + k * kLanes + j % kLanes; };
    for (Index k = 0; k < width; ++k) {
        block.scale[k] = 1, block.shift[k] = job.shift[k];
        for (Index j = 0; j < outputs; ++j) coef[place(k, j)] = get(job.coef, k, j).hi;
    }

    for (Index start = 0; start < job.design.rows; start += kBlockRows) {
        const Index count = least(kBlockRows, job.design.rows - start);
        block.fill(start, count);
        double weights[kBlockRows] = {};
        for (Index r = 0; r < count; ++r) weights[r] = job.weights ? job.weights[start + r] : 1;

        for (Index group = 0, first = 0; group < groups; ++group, first += kLanes) {
            alignas(64) double hi[kBlockRows * kLanes] = {}, lo[kBlockRows * kLanes] = {};
            const Index lanes = least(kLanes, outputs - first);
            for (Index i = 0; i < lanes; ++i) {
                const Column& y = job.observed.columns[first + i];
                for (Index r = 0, at = start * y.stride; r < count; ++r, at += y.stride)
                    hi[r * kLanes + i] = y.hi[at], lo[r * kLanes + i] = y.lo ? y.lo[at] : 0;
            }
            const Panel residuals{hi, lo, true};
            subtract_fitted(block, coef + group * group_size, weights, residuals);

            Pair<Vector> squares{splat(0), splat(0)};
            for (Index r = 0, at = 0; r < count; ++r, at += kLanes) {
                const Pair<Vector> plain{load(hi + at), load(lo + at)};
                const Pair<Vector> weighted = normalised(loose_product(plain, {splat(weights[r]), splat(0)}));
                squares = loose_sum(squares, loose_product(plain, weighted));
                store(hi + at, weighted.hi);
                store(lo + at, weighted.lo);
                for (Index i = 0; i < lanes; ++i)
                    set(job.weighted, start + r, first + i, {hi[at + i], lo[at + i]});
            }
            add_to(squares_hi + first, squares_lo + first, squares);

            alignas(64) double norms[kLanes];
            store(norms, squares.hi);
            for (double& norm : norms) norm = ::sqrt(norm);
            for (Index p = 0, at = group * group_size; p < block.panels; ++p, at += kTileSize) {
                const Panel z = block.plain[p];
                (z.has_low ? add_products<kLanes, true, true>
                           : add_products<kLanes, false, true>)(z, residuals, block.norm + p * kLanes,
                                                                load(norms), block.rows,
                                                                {cross_hi + at, cross_lo + at});
            }
        }
    }
    for (Index j = 0; j < outputs; ++j) {
        for (Index k = 0; k < width; ++k)
            set(job.cross, k, j, {cross_hi[place(k, j)], cross_lo[place(k, j)]});
        set(job.squares, j, 0, {squares_hi[j], squares_lo[j]});
    }
}

}  // namespace
