// Sums over the rows that share a level, and the arithmetic that takes the levels' effects out of rows.
// Tables of levels are row-major, so that one cache miss fetches a level for all its columns.
#pragma once
#include "row_runs.h"
#include "widths.h"

namespace {

template <Index Width>
void add_run(const Table table, Index first, const std::int32_t* codes, const double* factors, double* sums) {
    using Values = Run<Width>;
    Column columns[Width];
    for (Index j = 0; j < Width; ++j) columns[j] = table.columns[first + j];
    for (Index i = 0; i < table.rows; ++i) {
        double* sum = sums + codes[i] * table.width + first;
        const Values row = Values::by_column([&](Index j) { return columns[j].hi[i * columns[j].stride]; });
        Values::from(sum).plus(factors ? factors[i] : 1, row).to(sum);
    }
}

void add_by_code(const Table& table, const std::int32_t* codes, const double* factors, double* sums) {
    in_runs(0, table.width, [&](auto run, Index first) {
        add_run<decltype(run)::value>(table, first, codes, factors, sums);
    });
}

template <Index Width>
void subtract_run(const Table table, Index first, Index begin, Index end, const Effect* effects, Index count,
                  Output out) {
    using Values = Run<Width>;
    const double nothing = 0;
    Column highs[Width], lows[Width];
    for (Index j = 0; j < Width; ++j) {
        const Column column = highs[j] = table.columns[first + j];
        lows[j] = column.lo ? Column{column.lo, nullptr, column.stride} : Column{&nothing, nullptr, 0};
    }
    const Values zero = Values::all(0);
    for (Index i = begin; i < end; ++i) {
        Pair<Values> left{Values::by_column([&](Index j) { return highs[j].hi[i * highs[j].stride]; }),
                          Values::by_column([&](Index j) { return lows[j].hi[i * lows[j].stride]; })};
        for (const Effect* effect = effects; effect < effects + count; ++effect) {
            const Input& by_level = effect->by_level;
            const Index at = effect->codes[i] * by_level.row_stride + first;
            Pair<Values> own{Values::from(by_level.hi + at), by_level.lo ? Values::from(by_level.lo + at) : zero};
            if (effect->slope.hi) {
                const Scalar slope = get(effect->slope, 0, i);
                own = loose_product(own, {Values::all(slope.hi), Values::all(slope.lo)});
            }
            left = loose_sum(left, {zero - own.hi, zero - own.lo});
        }
        left = normalised(left);
        left.hi.to(out.hi + i * out.row_stride + first);
        left.lo.to(out.lo + i * out.row_stride + first);
    }
}

void subtract_effects(const Table& table, const Effect* effects, Index count, Output out) {
    constexpr Index kCachedRows = 512;
    for (Index begin = 0; begin < table.rows; begin += kCachedRows)
        in_runs(0, table.width, [&](auto run, Index first) {
            const Index end = least(begin + kCachedRows, table.rows);
            subtract_run<decltype(run)::value>(table, first, begin, end, effects, count, out);
        });
}

// `Others` is the number of other effects in a cell if none of the factors has a slope, and otherwise 0.
template <Index Width, Index Others>
void reduce_run(const Reduction job, Index first) {
    using Values = Run<Width>;
    const Index others = Others ? Others : job.others, depth = Others ? 1 : job.depth, width = job.width;
    const double *vector = job.vector + first, *values = Others ? nullptr : job.values;
    auto weight = [&](Index cell) { return job.weights ? job.weights[cell] : 1; };
    auto slope = [&](Index cell, Index d) { return d ? job.slopes[cell * (depth - 1) + d - 1] : 1; };

    Index longest = 0;
    for (Index level = job.first; level < job.last; ++level)
        if (job.starts[level + 1] - job.starts[level] > longest)
            longest = job.starts[level + 1] - job.starts[level];
    Buffer<Values> fitted(longest);

    for (Index level = job.first; level < job.last; ++level) {
        const Index begin = job.starts[level], end = job.starts[level + 1];
        Values own{};
        for (Index d = 0; d < depth; ++d) {
            const Index at = (level * depth + d) * width + first;
            Values sum = job.sums ? Values::from(job.sums + at) : Values{};
            for (Index cell = begin; cell < end; ++cell) {
                Values value = d ? fitted[cell - begin].plus(slope(cell, d - 1), own) : Values{};
                for (Index e = cell * others; !d && e < (cell + 1) * others; ++e)
                    value = value.plus(values ? values[e] : 1, Values::from(vector + job.unknowns[e] * width));
                fitted[cell - begin] = value;
                sum = sum.plus(-weight(cell) * slope(cell, d), value);
            }
            own = Values{}.plus(job.inverse[level * depth + d], sum);
            if (job.own) own.to(job.own + at);
        }
        for (Index cell = begin; cell < end && job.product; ++cell) {
            const Values value = fitted[cell - begin].plus(slope(cell, depth - 1), own);
            for (Index e = cell * others; e < (cell + 1) * others; ++e) {
                double* row = job.product + first + job.unknowns[e] * width;
                Values::from(row).plus(weight(cell) * (values ? values[e] : 1), value).to(row);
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
