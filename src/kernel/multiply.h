// Matrix products in double-double or in float64.
#pragma once
#include "arithmetic.h"

namespace {

constexpr Index kRunVectors = kLanes;  // as many sums as the registers hold
constexpr Index kRun = kRunVectors * kLanes;
constexpr Index kLooseTerms = 64;  // terms summed between normalisations

// target[0:kRun] += sum over first <= k < last of factor(k) * runs[k][0:kRun]. Zero factors are free.
template <class Factor>
INLINE void add_combination(double* hi, double* lo, Input runs, Index first, Index last, Factor factor) {
    for (Index k = first; k < last;) {
        Pair<Vector> sums[kRunVectors];
        UNROLL for (Index v = 0; v < kRunVectors; ++v) sums[v] = {splat(0), splat(0)};
        for (Index end = least(last, k + kLooseTerms); k < end; ++k) {
            const Scalar f = factor(k);
            if (f.hi == 0) continue;
            UNROLL for (Index v = 0, at = k * runs.row_stride; v < kRunVectors; ++v, at += kLanes) sums[v] =
                loose_sum(sums[v], loose_product<Vector>({splat(f.hi), splat(f.lo)},
                                                         {load(runs.hi + at), load(runs.lo + at)}));
        }
        UNROLL for (Index v = 0; v < kRunVectors; ++v) add_to(hi + v * kLanes, lo + v * kLanes, sums[v]);
    }
}

INLINE void rounded_combination(double* out, const double* runs, Index count, const double* factors,
                                Index stride) {
    Vector sums[kRunVectors];
    UNROLL for (Index v = 0; v < kRunVectors; ++v) sums[v] = splat(0);
    for (Index k = 0; k < count; ++k)
        UNROLL for (Index v = 0; v < kRunVectors; ++v) sums[v] =
            fused_add(splat(factors[k * stride]), load(runs + k * kRun + v * kLanes), sums[v]);
    UNROLL for (Index v = 0; v < kRunVectors; ++v) store(out + v * kLanes, sums[v]);
}

// Copies `count` rows of a column, less its shift, into a run.
INLINE void fill_run(const Column& column, double shift, Index start, Index count, double* hi, double* lo) {
    const Index stride = column.stride;
    UNROLL for (Index r = 0; r < count; ++r) hi[r] = column.hi[(start + r) * stride];
    if (!column.lo && shift == 0) return;
    for (Index r = 0; r < count; ++r) {
        Scalar value = two_sum(hi[r], -shift);
        value = two_sum(value.hi, value.lo + (column.lo ? column.lo[(start + r) * stride] : 0));
        hi[r] = value.hi;
        lo[r] = value.lo;
    }
}

void multiply(const Table& table, const double* shift, Input matrix, Index outputs, Output out) {
    Buffer<double> hi(table.width * kRun), lo(table.width * kRun);
    Buffer<Index> depth(outputs);  // a triangular matrix costs half
    for (Index j = 0; j < outputs; ++j)
        for (depth[j] = table.width; depth[j] && get(matrix, depth[j] - 1, j).hi == 0;) --depth[j];

    for (Index start = 0; start < table.rows; start += kRun) {
        const Index count = least(kRun, table.rows - start);
        for (Index k = 0; k < table.width; ++k)
            fill_run(table.columns[k], shift ? shift[k] : 0, start, count, hi + k * kRun, lo + k * kRun);
        for (Index j = 0; j < outputs; ++j) {
            const Index to = j * out.column_stride + start;
            if (out.lo) {
                alignas(64) double sum_hi[kRun] = {}, sum_lo[kRun] = {};
                add_combination(sum_hi, sum_lo, {hi, lo, kRun, 1}, 0, depth[j],
                                [&](Index k) { return get(matrix, k, j); });
                memcpy(out.hi + to, sum_hi, count * sizeof(double));
                memcpy(out.lo + to, sum_lo, count * sizeof(double));
            } else {
                alignas(64) double spare[kRun];
                double* sum = count == kRun ? out.hi + to : spare;
                rounded_combination(sum, hi, depth[j], matrix.hi + j * matrix.column_stride,
                                    matrix.row_stride);
                if (count < kRun) memcpy(out.hi + to, spare, count * sizeof(double));
            }
        }
    }
}

}  // namespace
