// Residuals, and their products with the columns, in double-double and in one pass over the rows.
#pragma once
#include "multiply.h"

namespace {

// Adds a run's products with `b`, lane by lane, to the kLanes high and then kLanes low parts at `total`.
template <bool Low>
INLINE void add_run_products(const double* hi, const double* lo, const Pair<Vector>* b, double* total) {
    Pair<Vector> sum{load(total), load(total + kLanes)};
    UNROLL for (Index v = 0; v < kRunVectors; ++v) sum =
        plus_product<Low>(sum, b[v], hi + v * kLanes, lo + (Low ? v * kLanes : 0));
    sum = normalised(sum);
    store(total, sum.hi);
    store(total + kLanes, sum.lo);
}

INLINE Scalar across_lanes(const double* total) {
    Scalar sum{0, 0};
    for (Index i = 0; i < kLanes; ++i) sum = sum + Scalar{total[i], total[kLanes + i]};
    return sum;
}

void gradient(const Gradient& job) {
    const Index width = job.design.width, outputs = job.observed.width;
    Runs<> design(job.design, job.shift), observed(job.observed, nullptr);
    Buffer<double> totals(outputs * (width + 1) * 2 * kLanes);
    auto total = [&](Index k, Index j) { return totals + (j * (width + 1) + k) * 2 * kLanes; };

    for (Index start = 0; start < job.design.rows; start += kRun) {
        const Index count = least(kRun, job.design.rows - start);
        design.fill(start, count);
        observed.fill(start, count);
        // A weight of 0 silences the rows that pad a short run.
        alignas(64) double weights[kRun] = {};
        for (Index r = 0; r < count; ++r) weights[r] = job.weights ? job.weights[start + r] : 1;

        for (Index j = 0; j < outputs; ++j) {
            alignas(64) double residual_hi[kRun] = {}, residual_lo[kRun] = {};
            copy_run(observed.hi + j * kRun, 1, kRun, residual_hi);
            if (observed.has_low) copy_run(observed.lo + j * kRun, 1, kRun, residual_lo);
            add_combination(residual_hi, residual_lo, design, width,
                            [&](Index k) { return -get(job.coef, k, j); });

            Pair<Vector> weighted[kRunVectors];
            for (Index v = 0, at = 0; v < kRunVectors; ++v, at += kLanes)
                weighted[v] = loose_product<Vector>({load(residual_hi + at), load(residual_lo + at)},
                                                    {load(weights + at), splat(0)});
            for (Index k = 0; k < width; ++k) {
                if (design.has_low)
                    add_run_products<true>(design.hi + k * kRun, design.lo + k * kRun, weighted, total(k, j));
                else
                    add_run_products<false>(design.hi + k * kRun, nullptr, weighted, total(k, j));
            }
            add_run_products<true>(residual_hi, residual_lo, weighted, total(width, j));

            for (Index v = 0; v < kRunVectors; ++v) {
                const Pair<Vector> value = normalised(weighted[v]);
                store(residual_hi + v * kLanes, value.hi);
                store(residual_lo + v * kLanes, value.lo);
            }
            for (Index r = 0; r < count; ++r)
                set(job.weighted, start + r, j, {residual_hi[r], residual_lo[r]});
        }
    }
    for (Index j = 0; j < outputs; ++j) {
        for (Index k = 0; k < width; ++k) set(job.cross, k, j, across_lanes(total(k, j)));
        set(job.squares, j, 0, across_lanes(total(width, j)));
    }
}

}  // namespace
