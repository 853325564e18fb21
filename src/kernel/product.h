// A product of any size, in parts that fit the cache, and its quicker form for many outputs.
#pragma once
#include "multiply.h"

namespace {

constexpr Index kTileOutputs = kLanes / 2, kTileVectors = 2;
constexpr Index kBoundedDepth = 512, kBoundedOutputs = 128, kDepth = 1024;

template <class T>
Strided<T> starting_at(Strided<T> matrix, Index row, Index column) {
    const Index at = row * matrix.row_stride + column * matrix.column_stride;
    matrix.hi += at;
    if (matrix.lo) matrix.lo += at;
    return matrix;
}

// The runs at hi and lo, one for each output of a tile, += the terms [first, last) of runs @ factors, in a
// few rows from `row` on. No sum of the terms' sizes exceeds an entry of `rows` times one of `sizes`.
template <bool LowFactors, bool LowRuns>
void add_bounded_tile(double* hi, double* lo, const Runs<>& runs, Index row, const Scalar* factors,
                      Index first, Index last, const double* rows, const double* sizes) {
    constexpr Index kSums = kTileOutputs * kTileVectors;
    auto offset = [&](Index s) {
        return splat(4 * sizes[s / kTileVectors]) * load(rows + row + s % kTileVectors * kLanes);
    };
    Pair<Vector> sums[kSums];
    UNROLL for (Index s = 0; s < kSums; ++s) sums[s] = {offset(s), splat(0)};
    for (Index k = first; k < last; ++k) {
        prefetch_near(factors + (k + kLooseTerms) * kTileOutputs);
        UNROLL for (Index s = 0; s < kSums; ++s) {
            const Scalar& f = factors[k * kTileOutputs + s / kTileVectors];
            const Index at = k * kRun + row + s % kTileVectors * kLanes;
            add_bounded<LowFactors, LowRuns>(sums[s], {splat(f.hi), splat(f.lo)},
                                             {load(runs.hi + at), LowRuns ? load(runs.lo + at) : splat(0)});
        }
    }
    UNROLL for (Index s = 0; s < kSums; ++s) {
        const Index at = s / kTileVectors * kRun + row + s % kTileVectors * kLanes;
        add_to(hi + at, lo + at, {sums[s].hi - offset(s), sums[s].lo});
    }
}

// Entry (i, j) is within about 1e-29 of max |table(i, k)| / units[k] times Σ units[k] |matrix(k, j)|.
void multiply_bounded(const Product& job) {
    const Index width = job.table.width, padded = pieces(job.outputs, kTileOutputs) * kTileOutputs;
    Runs<> runs(job.table, job.shift);
    Buffer<Scalar> factors(padded * width);
    Buffer<double> sizes(padded);
    bool has_low[kBoundedDepth / kLooseTerms] = {};
    for (Index j = 0; j < job.outputs; ++j)
        for (Index k = 0; k < width; ++k) {
            const Scalar factor = get(job.matrix, k, j);
            factors[(j / kTileOutputs * width + k) * kTileOutputs + j % kTileOutputs] = factor;
            if (factor.hi != 0) sizes[j] += job.units[k] * ::fabs(factor.hi);
            has_low[k / kLooseTerms] |= factor.lo != 0;
        }
    const auto with_low = runs.has_low ? add_bounded_tile<true, true> : add_bounded_tile<true, false>;
    const auto without = runs.has_low ? add_bounded_tile<false, true> : add_bounded_tile<false, false>;

    for (Index start = job.first; start < job.last; start += kRun) {
        const Index count = least(kRun, job.last - start);
        runs.fill(start, count);
        alignas(64) double rows[kRun] = {};
        for (Index k = 0; k < width; ++k) {
            const Vector inverse = splat(1 / job.units[k]);
            UNROLL for (Index r = 0; r < kRun; r += kLanes) {
                store(rows + r, greater(load(rows + r), absolute(load(runs.hi + k * kRun + r)) * inverse));
            }
        }
        for (Index j = 0; j < job.outputs; j += kTileOutputs) {
            alignas(64) double hi[kTileOutputs * kRun] = {}, lo[kTileOutputs * kRun] = {};
            const Index outputs = least(kTileOutputs, job.outputs - j);
            for (Index i = j + kTileOutputs; i < least(j + 2 * kTileOutputs, job.outputs); ++i)
                for (Index at = i * job.out.column_stride + start, end = at + count; at < end; at += 8)
                    prefetch(job.out.hi + at), prefetch(job.out.lo + at);
            for (Index i = 0; i < outputs; ++i)
                read_sums<kRun>(job, j + i, start, count, hi + i * kRun, lo + i * kRun);
            for (Index k = 0; k < width; k += kLooseTerms)
                for (Index row = 0; row < count; row += kTileVectors * kLanes)
                    (has_low[k / kLooseTerms] ? with_low : without)(hi, lo, runs, row, factors + j * width, k,
                                                                    least(width, k + kLooseTerms), rows,
                                                                    sizes + j);
            for (Index i = 0; i < outputs; ++i)
                write_sums<kRun>(job, j + i, start, count, hi + i * kRun, lo + i * kRun);
        }
    }
}

// A few outputs at a time, so that their factors stay in the cache.
void multiply_by_outputs(const Product& job) {
    for (Index first = 0; first < job.outputs; first += kBoundedOutputs) {
        Product part = job;
        part.outputs = least(kBoundedOutputs, job.outputs - first);
        part.matrix = starting_at(job.matrix, 0, first);
        part.out = starting_at(job.out, 0, first);
        multiply_bounded(part);
    }
}

void multiply_part(const Product& job, Ranges& ranges) {
    if (job.units) return multiply_by_outputs(job);
    // Either length does the same arithmetic. Long runs are wasted on a few rows, and for long rows they
    // overflow the cache, which only many outputs make up for.
    const Table& table = job.table;
    const bool long_rows =
        table.width > 256 && table.columns[table.width - 1].stride != 1 && job.outputs <= 2;
    const bool few_rows = job.last - job.first <= kShortRun;
    (few_rows || long_rows ? multiply_in_runs<kShortRun> : multiply_in_runs<kRun>)(job, ranges);
}

void multiply(const Product& job, Ranges& ranges) {
    const Index depth = job.units ? kBoundedDepth : kDepth, width = job.table.width;
    const bool can_add = job.units || (job.exact && job.out.lo && !ranges.width);
    if (width <= depth || !can_add) return multiply_part(job, ranges);
    for (Index first = 0; first < width; first += depth) {
        Product part = job;
        part.table = {job.table.columns + first, job.table.rows, least(depth, width - first)};
        part.matrix = starting_at(job.matrix, first, 0);
        if (job.shift) part.shift += first;
        if (job.units) part.units += first;
        part.adding = first > 0;
        multiply_part(part, ranges);
    }
}

}  // namespace
