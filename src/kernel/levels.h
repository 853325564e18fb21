// Sums over the rows that share a level, and the arithmetic that takes the levels' effects out of rows.
// Tables of levels are row-major, so that one cache miss fetches a level for all its columns.
#pragma once
#include "arithmetic.h"
#include "widths.h"

namespace {

template <Index Width>
void add_run(const Table& table, Index first, const std::int32_t* codes, const double* factors,
             double* __restrict sums) {
    Column columns[Width];
    for (Index j = 0; j < Width; ++j) columns[j] = table.columns[first + j];
    const Index rows = table.rows, width = table.width;
    for (Index i = 0; i < rows; ++i) {
        double* sum = sums + codes[i] * width + first;
        const double factor = factors ? factors[i] : 1;
        UNROLL for (Index j = 0; j < Width; ++j) sum[j] += factor * columns[j].hi[i * columns[j].stride];
    }
}

void add_by_code(const Table& table, const std::int32_t* codes, const double* factors, double* sums) {
    in_runs(0, table.width, [&](auto run, Index first) {
        add_run<decltype(run)::value>(table, first, codes, factors, sums);
    });
}

constexpr Index kEffectRows = 128;

// Each effect is gathered for a block of rows and then subtracted, so that the arithmetic is on whole
// vectors.
template <Index Width>
void subtract_run(const Table& table, Index first, const Effect* effects, Index count, Output out) {
    constexpr Index cells = kEffectRows * Width;
    alignas(64) double hi[cells] = {}, lo[cells] = {}, effect_hi[cells] = {}, effect_lo[cells] = {};
    for (Index start = 0; start < table.rows; start += kEffectRows) {
        const Index rows = least(kEffectRows, table.rows - start);
        for (Index j = 0; j < Width; ++j) {
            const Column column = table.columns[first + j];
            for (Index i = 0; i < rows; ++i) hi[i * Width + j] = column.hi[(start + i) * column.stride];
            for (Index i = 0; i < rows; ++i)
                lo[i * Width + j] = column.lo ? column.lo[(start + i) * column.stride] : 0;
        }
        for (const Effect* effect = effects; effect < effects + count; ++effect) {
            const Input by_level = effect->by_level;
            for (Index i = 0; i < rows; ++i) {
                const Index at = effect->codes[start + i] * by_level.row_stride + first;
                memcpy(effect_hi + i * Width, by_level.hi + at, Width * sizeof(double));
                if (by_level.lo) memcpy(effect_lo + i * Width, by_level.lo + at, Width * sizeof(double));
            }
            if (!by_level.lo) memset(effect_lo, 0, sizeof effect_lo);
            for (Index i = 0; effect->slope.hi && i < rows; ++i) {
                const Scalar slope = get(effect->slope, 0, start + i);
                for (Index at = i * Width; at < (i + 1) * Width; ++at) {
                    const Scalar product = loose_product(Scalar{effect_hi[at], effect_lo[at]}, slope);
                    effect_hi[at] = product.hi;
                    effect_lo[at] = product.lo;
                }
            }
            const Vector zero = splat(0);
            for (Index at = 0; at < rows * Width; at += kLanes)
                add_to(hi + at, lo + at, {zero - load(effect_hi + at), zero - load(effect_lo + at)});
        }
        for (Index i = 0; i < rows; ++i) {
            const Index at = (start + i) * out.row_stride + first;
            memcpy(out.hi + at, hi + i * Width, Width * sizeof(double));
            memcpy(out.lo + at, lo + i * Width, Width * sizeof(double));
        }
    }
}

void subtract_effects(const Table& table, const Effect* effects, Index count, Output out) {
    in_runs(0, table.width, [&](auto run, Index first) {
        subtract_run<decltype(run)::value>(table, first, effects, count, out);
    });
}

// `Others` is the number of other effects in a cell if none of the factors has a slope, and otherwise 0.
template <Index Width, Index Others>
void reduce_run(const Reduction& job, Index first) {
    const Index others = Others ? Others : job.others, depth = Others ? 1 : job.depth, width = job.width;
    const double *weights = job.weights, *values = Others ? nullptr : job.values, *slopes = job.slopes;
    const std::int32_t* unknowns = job.unknowns;
    const double* __restrict vector = job.vector + first;
    double* __restrict product = job.product ? job.product + first : nullptr;

    Index longest = 0;
    for (Index level = job.first; level < job.last; ++level)
        if (job.starts[level + 1] - job.starts[level] > longest)
            longest = job.starts[level + 1] - job.starts[level];
    Buffer<double> buffer(longest * Width);
    double* __restrict fitted = buffer;

    for (Index level = job.first; level < job.last; ++level) {
        const Index begin = job.starts[level], end = job.starts[level + 1];
        double own[Width];
        for (Index d = 0; d < depth; ++d) {
            const Index at = (level * depth + d) * width + first;
            double sum[Width] = {};
            for (Index cell = begin; cell < end; ++cell) {
                double* kept = fitted + (cell - begin) * Width;
                double value[Width];
                if (d == 0) {
                    UNROLL for (Index j = 0; j < Width; ++j) value[j] = 0;
                    for (Index e = cell * others; e < (cell + 1) * others; ++e) {
                        const double *row = vector + unknowns[e] * width, by = values ? values[e] : 1;
                        UNROLL for (Index j = 0; j < Width; ++j) value[j] += by * row[j];
                    }
                } else {
                    const double by = d == 1 ? 1 : slopes[cell * (depth - 1) + d - 2];
                    UNROLL for (Index j = 0; j < Width; ++j) value[j] = kept[j] + by * own[j];
                }
                const double by =
                    (weights ? weights[cell] : 1) * (d ? slopes[cell * (depth - 1) + d - 1] : 1);
                UNROLL for (Index j = 0; j < Width; ++j) kept[j] = value[j];
                UNROLL for (Index j = 0; j < Width; ++j) sum[j] += by * value[j];
            }
            const double inverse = job.inverse[level * depth + d];
            UNROLL for (Index j = 0; j < Width; ++j) own[j] =
                ((job.sums ? job.sums[at + j] : 0) - sum[j]) * inverse;
            if (job.own) memcpy(job.own + at, own, sizeof own);
        }
        for (Index cell = begin; cell < end && job.product; ++cell) {
            const double* kept = fitted + (cell - begin) * Width;
            const double by = depth == 1 ? 1 : slopes[(cell + 1) * (depth - 1) - 1];
            const double weight = weights ? weights[cell] : 1;
            double value[Width];
            UNROLL for (Index j = 0; j < Width; ++j) value[j] = weight * (kept[j] + by * own[j]);
            for (Index e = cell * others; e < (cell + 1) * others; ++e) {
                double *row = product + unknowns[e] * width, times = values ? values[e] : 1;
                UNROLL for (Index j = 0; j < Width; ++j) row[j] += times * value[j];
            }
        }
    }
}

void reduce_levels(const Reduction& job) {
    const Index others = job.values || job.depth > 1 ? 0 : job.others;
    in_runs(0, job.width, [&](auto run, Index first) {
        constexpr Index width = decltype(run)::value;
        (others == 1   ? reduce_run<width, 1>
         : others == 2 ? reduce_run<width, 2>
                       : reduce_run<width, 0>)(job, first);
    });
}

}  // namespace
