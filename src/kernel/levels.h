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

// `Plain` says that nothing has a low part or a slope.
template <Index Width, bool Plain>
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
                          zero};
        if (!Plain) left.lo = Values::by_column([&](Index j) { return lows[j].hi[i * lows[j].stride]; });
        for (const Effect* effect = effects; effect < effects + count; ++effect) {
            const Input& by_level = effect->by_level;
            const Index at = effect->codes[i] * by_level.row_stride + first;
            Pair<Values> own{Values::from(by_level.hi + at), zero};
            if (!Plain && by_level.lo) own.lo = Values::from(by_level.lo + at);
            if (!Plain && effect->slope.hi) {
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
    bool plain = true;
    for (Index j = 0; j < table.width; ++j) plain &= !table.columns[j].lo;
    for (Index k = 0; k < count; ++k) plain &= !effects[k].by_level.lo && !effects[k].slope.hi;
    for (Index begin = 0; begin < table.rows; begin += kCachedRows)
        in_runs(0, table.width, [&](auto run, Index first) {
            const Index end = least(begin + kCachedRows, table.rows);
            constexpr Index width = decltype(run)::value;
            (plain ? subtract_run<width, true> : subtract_run<width, false>)(table, first, begin, end, effects,
                                                                             count, out);
        });
}

// `Others` is the number of other effects in a cell if none of the factors has a slope, and otherwise 0.
template <Index Width, Index Others>
void reduce_run(const Reduction job, Index first) {
    using Values = Run<Width>;
    const Index others = Others ? Others : job.others, depth = Others ? 1 : job.depth, width = job.width;
    const double* vector = job.vector + first;
    double* product = job.product ? job.product + first : nullptr;
    auto place = [&](Index cell, Index k) { return job.unknowns[cell * others + k] * width; };
    auto entry = [&](Index cell, Index k) { return !Others && job.values ? job.values[cell * others + k] : 1; };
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
                const Index terms = d ? 0 : others;
                UNROLL for (Index k = 0; k < terms; ++k) value =
                    value.plus(entry(cell, k), Values::from(vector + place(cell, k)));
                fitted[cell - begin] = value;
                sum = sum.plus(-weight(cell) * slope(cell, d), value);
            }
            own = Values{}.plus(job.inverse[level * depth + d], sum);
            if (job.own) own.to(job.own + at);
        }
        for (Index cell = begin; cell < end && product; ++cell) {
            const Values value = fitted[cell - begin].plus(slope(cell, depth - 1), own);
            const double by = weight(cell);
            UNROLL for (Index k = 0; k < others; ++k) {
                double* row = product + place(cell, k);
                Values::from(row).plus(by * entry(cell, k), value).to(row);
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
