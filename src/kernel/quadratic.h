// x'Mx for every row x of a table, in float64. BLAS would write out all of Mx, and takes twice as long.
#pragma once
#include "runs.h"

namespace {

constexpr Index kFormVectors = 3, kFormRun = kFormVectors * kLanes;

void quadratic_forms(const Table& table, Index first, Index last, Input matrix, double* forms) {
    // Bands of kLanes rows of M, up to the diagonal. What lies left of that counts twice.
    const Index width = table.width, bands = pieces(width, kLanes);
    Buffer<double> packed(bands * (bands + 1) / 2 * kLanes * kLanes);
    auto band = [&](Index top) { return packed + top * (top + kLanes) / 2; };
    for (Index i = 0; i < width; ++i)
        for (Index k = 0; k <= i; ++k)
            band(i - i % kLanes)[k * kLanes + i % kLanes] = get(matrix, i, k).hi * (k < i ? 2 : 1);

    Runs<kFormRun> runs(table, nullptr);
    for (Index start = first; start < last; start += kFormRun) {
        const Index count = least(kFormRun, last - start);
        runs.copy(start, count);
        alignas(64) double total[kFormRun] = {};
        for (Index top = 0; top < width; top += kLanes) {
            const double *x = runs.hi, *entries = band(top);
            Vector sums[kLanes][kFormVectors];
            UNROLL for (Index s = 0; s < kFormRun; ++s) sums[s / kFormVectors][s % kFormVectors] = splat(0);
            for (Index k = 0, end = least(width, top + kLanes); k < end; ++k) {
                UNROLL for (Index s = 0; s < kFormRun; ++s) {
                    const Index i = s / kFormVectors, v = s % kFormVectors;
                    sums[i][v] = fused_add(splat(entries[k * kLanes + i]),
                                           load(x + k * kFormRun + v * kLanes), sums[i][v]);
                }
            }
            // The rows that pad the last band have sums of 0.
            UNROLL for (Index s = 0; s < kFormRun; ++s) {
                const Index i = s / kFormVectors, at = s % kFormVectors * kLanes;
                const Vector own = load(x + least(top + i, width - 1) * kFormRun + at);
                store(total + at, fused_add(sums[i][s % kFormVectors], own, load(total + at)));
            }
        }
        write_run<kFormRun>(total, count, forms + start);
    }
}

}  // namespace
