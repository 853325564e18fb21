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

// Output j's sums so far, as a run.
template <Index Length>
INLINE void read_sums(const Product& job, Index j, Index start, Index count, double* hi, double* lo) {
    static constexpr double kZero = 0;
    const Index at = j * job.out.column_stride + start;
    copy_run<Length>(job.adding ? job.out.hi + at : &kZero, job.adding, count, hi);
    copy_run<Length>(job.adding ? job.out.lo + at : &kZero, job.adding, count, lo);
}

template <Index Length>
INLINE void write_sums(const Product& job, Index j, Index start, Index count, double* hi, double* lo) {
    write_run<Length>(hi, count, job.out.hi + j * job.out.column_stride + start);
    if (job.out.lo) write_run<Length>(lo, count, job.out.lo + j * job.out.column_stride + start);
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
            alignas(64) double hi[Length], lo[Length];
            read_sums<Length>(job, j, start, count, hi, lo);
            add_combination(hi, lo, runs, depth[j], [&](Index k) { return get(job.matrix, k, j); });
            write_sums<Length>(job, j, start, count, hi, lo);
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

}  // namespace
