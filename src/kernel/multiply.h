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

// Several outputs at once, so that each run is loaded once for all of them.
template <Index Outputs>
void rounded_combinations(const double* runs, Index depth, Input factors, Output out, Index count) {
    Vector sums[Outputs][kRunVectors];
    UNROLL for (Index at = 0; at < Outputs * kRunVectors; ++at) sums[at / kRunVectors][at % kRunVectors] =
        splat(0);
    for (Index k = 0; k < depth; ++k) UNROLL for (Index v = 0; v < kRunVectors; ++v) {
            const Vector values = load(runs + k * kRun + v * kLanes);
            UNROLL for (Index j = 0; j < Outputs; ++j) sums[j][v] = fused_add(
                splat(factors.hi[k * factors.row_stride + j * factors.column_stride]), values, sums[j][v]);
        }
    UNROLL for (Index j = 0; j < Outputs; ++j) {
        alignas(64) double spare[kRun];
        double* to = out.hi + j * out.column_stride;
        UNROLL for (Index v = 0; v < kRunVectors; ++v)
            store((count == kRun ? to : spare) + v * kLanes, sums[j][v]);
        if (count < kRun) memcpy(to, spare, count * sizeof(double));
    }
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
        for (Index j = 0; j < outputs && out.lo; ++j) {
            alignas(64) double sum_hi[kRun] = {}, sum_lo[kRun] = {};
            add_combination(sum_hi, sum_lo, {hi, lo, kRun, 1}, 0, depth[j],
                            [&](Index k) { return get(matrix, k, j); });
            memcpy(out.hi + j * out.column_stride + start, sum_hi, count * sizeof(double));
            memcpy(out.lo + j * out.column_stride + start, sum_lo, count * sizeof(double));
        }
        for (Index j = 0; j < outputs && !out.lo; j += 2) {
            const Input factors{matrix.hi + j * matrix.column_stride, nullptr, matrix.row_stride,
                                matrix.column_stride};
            const Output to{out.hi + j * out.column_stride + start, nullptr, 1, out.column_stride};
            if (j + 1 == outputs)
                rounded_combinations<1>(hi, depth[j], factors, to, count);
            else
                rounded_combinations<2>(hi, depth[j] > depth[j + 1] ? depth[j] : depth[j + 1], factors, to,
                                        count);
        }
    }
}

}  // namespace
