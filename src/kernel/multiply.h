// Matrix products in double-double or in float64.
#pragma once
#include "lanes.h"
#include "runs.h"

namespace {

constexpr Index kLooseTerms = 64;  // terms summed between normalisations
constexpr Index kShortRun = 2 * kLanes;

// sum + a * b, with lo left unnormalised. One fma gives what both the product and its share of the sum lost.
template <bool LowB>
INLINE Pair<Vector> plus_product(Pair<Vector> sum, Pair<Vector> a, const double* b_hi, const double* b_lo) {
    const Vector b = load(b_hi), total = sum.hi + a.hi * b, moved = total - sum.hi;
    Vector lost = fused_add(a.lo, b, fused_sub(a.hi, b, moved));
    if (LowB) lost = fused_add(a.hi, load(b_lo), lost);
    return {total, sum.lo + (lost + (sum.hi - (total - moved)))};
}

// The run at hi and lo += the sum over k < count of factor(k) * run k. Zero factors are free.
template <Index Length, bool Low, class Factor>
INLINE void add_combination(double* hi, double* lo, const double* runs_hi, const double* runs_lo, Index count,
                            Factor factor) {
    constexpr Index kVectors = Length / kLanes;
    for (Index k = 0; k < count;) {
        Pair<Vector> sums[kVectors];
        UNROLL for (Index v = 0; v < kVectors; ++v) sums[v] = {splat(0), splat(0)};
        for (Index end = least(count, k + kLooseTerms); k < end; ++k) {
            const Scalar f = factor(k);
            if (f.hi == 0) continue;
            UNROLL for (Index v = 0, at = k * Length; v < kVectors; ++v, at += kLanes) {
                sums[v] = plus_product<Low>(sums[v], {splat(f.hi), splat(f.lo)}, runs_hi + at,
                                            runs_lo + (Low ? at : 0));
            }
        }
        UNROLL for (Index v = 0; v < kVectors; ++v) add_to(hi + v * kLanes, lo + v * kLanes, sums[v]);
    }
}

template <Index Length, class Factor>
INLINE void add_combination(double* hi, double* lo, const Runs<Length>& runs, Index count, Factor factor) {
    if (runs.has_low)
        add_combination<Length, true>(hi, lo, runs.hi, runs.lo, count, factor);
    else
        add_combination<Length, false>(hi, lo, runs.hi, runs.lo, count, factor);
}

// Several outputs at once, from the j-th on, so that each run is loaded once for all of them.
template <Index Length, Index Outputs>
void rounded_combinations(const Product& job, const double* runs, Index depth, Index j, Index start,
                          Index count) {
    constexpr Index kVectors = Length / kLanes;
    Vector sums[Outputs][kVectors];
    UNROLL for (Index at = 0; at < Outputs * kVectors; ++at) sums[at / kVectors][at % kVectors] = splat(0);
    for (Index k = 0; k < depth; ++k) {
        UNROLL for (Index v = 0; v < kVectors; ++v) {
            const Vector values = load(runs + k * Length + v * kLanes);
            UNROLL for (Index i = 0; i < Outputs; ++i) {
                sums[i][v] = fused_add(splat(get(job.matrix, k, j + i).hi), values, sums[i][v]);
            }
        }
    }
    UNROLL for (Index i = 0; i < Outputs; ++i) {
        alignas(64) double run[Length];
        UNROLL for (Index v = 0; v < kVectors; ++v) store(run + v * kLanes, sums[i][v]);
        write_run<Length>(run, count, job.out.hi + (j + i) * job.out.column_stride + start);
    }
}

// Counts the rows of a run that leave their ranges or are not finite, and raises each column's `excess`.
template <Index Length>
void check_ranges(Ranges& ranges, const double* runs, Index count, double* excess) {
    constexpr Index kVectors = Length / kLanes;
    Vector worst[kVectors];
    UNROLL for (Index v = 0; v < kVectors; ++v) worst[v] = splat(0);
    for (Index k = 0; k < ranges.width; ++k) {
        Vector own = load(excess + k * kLanes);
        UNROLL for (Index v = 0; v < kVectors; ++v) {
            const Vector x = load(runs + k * Length + v * kLanes);
            const Vector beyond = greater(splat(ranges.low[k]) - x, x - splat(ranges.high[k]));
            own = greater(beyond, own);
            // 0 x is NaN unless x is finite, and `greater` keeps a NaN that comes second.
            worst[v] = greater(beyond, fused_add(x, splat(0), worst[v]));
        }
        store(excess + k * kLanes, own);
    }
    alignas(64) double rows[Length];
    UNROLL for (Index v = 0; v < kVectors; ++v) store(rows + v * kLanes, worst[v]);
    for (Index r = 0; r < count; ++r) ranges.outside += rows[r] > 0, ranges.not_finite += rows[r] != rows[r];
}

template <Index Length>
void multiply_in_runs(const Product& job, Ranges& ranges) {
    const Table& table = job.table;
    Runs<Length> runs(table, job.shift);
    Buffer<double> excess(ranges.width * kLanes);
    Buffer<Index> depth(job.outputs);  // a triangular matrix costs half
    for (Index j = 0; j < job.outputs; ++j)
        for (depth[j] = table.width; depth[j] && get(job.matrix, depth[j] - 1, j).hi == 0;) --depth[j];

    for (Index start = job.first; start < job.last; start += Length) {
        const Index count = least(Length, job.last - start);
        runs.copy(start, count);
        if (ranges.width)
            check_ranges<Length>(ranges, runs.hi + (table.width - ranges.width) * Length, count, excess);
        runs.centre(start, count);
        for (Index j = 0; j < job.outputs && job.exact; ++j) {
            alignas(64) double hi[Length] = {}, lo[Length] = {};
            add_combination(hi, lo, runs, depth[j], [&](Index k) { return get(job.matrix, k, j); });
            write_run<Length>(hi, count, job.out.hi + j * job.out.column_stride + start);
            if (job.out.lo) write_run<Length>(lo, count, job.out.lo + j * job.out.column_stride + start);
        }
        for (Index j = 0; j < job.outputs && !job.exact; j += 2) {
            if (j + 1 == job.outputs)
                rounded_combinations<Length, 1>(job, runs.hi, depth[j], j, start, count);
            else
                rounded_combinations<Length, 2>(job, runs.hi, depth[j + (depth[j + 1] > depth[j])], j, start,
                                                count);
        }
    }
    for (Index k = 0; k < ranges.width; ++k)
        if (any_nonzero(load(excess + k * kLanes))) ranges.left[k] = true;
}

// As `add_combination` in half the steps, where no sum of the terms' sizes exceeds `rows` times `size`.
template <bool Low>
void add_bounded_combination(double* hi, double* lo, const Runs<>& runs, const Scalar* factors, Index count,
                             const Vector* rows, double size) {
    for (Index k = 0; k < count;) {
        Pair<Vector> sums[kRunVectors];
        UNROLL for (Index v = 0; v < kRunVectors; ++v) sums[v] = {splat(4 * size) * rows[v], splat(0)};
        for (Index end = least(count, k + kLooseTerms); k < end; ++k) {
            const Pair<Vector> f{splat(factors[k].hi), splat(factors[k].lo)};
            auto x = [&](Index v) {
                const Index at = k * kRun + v * kLanes;
                return Pair<Vector>{load(runs.hi + at), Low ? load(runs.lo + at) : splat(0)};
            };
            if (factors[k].lo == 0) {
                UNROLL for (Index v = 0; v < kRunVectors; ++v) add_bounded<false, Low>(sums[v], f, x(v));
            } else {
                UNROLL for (Index v = 0; v < kRunVectors; ++v) add_bounded<true, Low>(sums[v], f, x(v));
            }
        }
        UNROLL for (Index v = 0; v < kRunVectors; ++v)
            add_to(hi + v * kLanes, lo + v * kLanes, {sums[v].hi - splat(4 * size) * rows[v], sums[v].lo});
    }
}

// Entry (i, j) is within about 1e-29 of max |table(i, k)| / units[k] times Σ units[k] |matrix(k, j)|.
void multiply_bounded(const Product& job) {
    const Index width = job.table.width;
    Runs<> runs(job.table, job.shift);
    Buffer<Scalar> factors(job.outputs * width);
    Buffer<double> sizes(job.outputs);
    for (Index j = 0; j < job.outputs; ++j)
        for (Index k = 0; k < width; ++k)
            sizes[j] += job.units[k] * ::fabs((factors[j * width + k] = get(job.matrix, k, j)).hi);

    const auto add = runs.has_low ? add_bounded_combination<true> : add_bounded_combination<false>;
    for (Index start = job.first; start < job.last; start += kRun) {
        const Index count = least(kRun, job.last - start);
        runs.fill(start, count);
        Vector rows[kRunVectors] = {};
        for (Index k = 0; k < width; ++k)
            UNROLL for (Index v = 0; v < kRunVectors; ++v) rows[v] =
                greater(rows[v], absolute(load(runs.hi + k * kRun + v * kLanes)) * splat(1 / job.units[k]));
        for (Index j = 0; j < job.outputs; ++j) {
            alignas(64) double hi[kRun] = {}, lo[kRun] = {};
            add(hi, lo, runs, factors + j * width, width, rows, sizes[j]);
            write_run(hi, count, job.out.hi + j * job.out.column_stride + start);
            if (job.out.lo) write_run(lo, count, job.out.lo + j * job.out.column_stride + start);
        }
    }
}

void multiply(const Product& job, Ranges& ranges) {
    if (job.units) return multiply_bounded(job);
    // Either length does the same arithmetic. Long runs are wasted on a few rows, and for long rows they
    // overflow the cache, which only many outputs make up for.
    const Table& table = job.table;
    const bool long_rows =
        table.width > 256 && table.columns[table.width - 1].stride != 1 && job.outputs <= 2;
    const bool few_rows = job.last - job.first <= kShortRun;
    (few_rows || long_rows ? multiply_in_runs<kShortRun> : multiply_in_runs<kRun>)(job, ranges);
}

}  // namespace
