// One sparse row against a dense vector whose entries lie `Stride` apart, two entries at a time.
// The loads are what takes the time, so neighbouring indices and values share one.
#pragma once
#include "row_runs.h"

namespace {

struct TwoColumns {
    Index first, second;
};

INLINE TwoColumns two_columns(const std::int32_t* indices) {
#if defined(VARIANT_portable)
    return {indices[0], indices[1]};
#else
    std::uint64_t both;
    memcpy(&both, indices, sizeof both);
    return {Index(both & 0xffffffff), Index(both >> 32)};
#endif
}

// A row's entries from the k-th to the end. Without `Values`, they are all 1.
template <bool Values>
struct Entries {
    const std::int32_t* indices;
    const double* values;
    Index first, end;

    INLINE double one(Index k) const { return Values ? values[k] : 1; }
    INLINE Duo two(Index k) const { return Values ? duo_load(values + k, true) : duo(1, 1); }

    // With `Ahead`, it fetches what the entries so much later will need.
    template <Index Stride, Index Ahead>
    INLINE double dot(const double* vector) const {
        auto add = [&](Index k, Duo sum) {
            if (Ahead) {
                const auto [i, j] = two_columns(indices + k + Ahead);
                prefetch_near(vector + Stride * i), prefetch_near(vector + Stride * j);
            }
            const auto [i, j] = two_columns(indices + k);
            return duo_fma(two(k), duo(vector[Stride * i], vector[Stride * j]), sum);
        };
        Duo a = duo(0, 0), b = a;
        Index k = first;
        for (; k + 3 < end; k += 4) a = add(k, a), b = add(k + 2, b);
        if (k + 1 < end) a = add(k, a), k += 2;
        double halves[2];
        duo_store(halves, duo_add(a, b), true);
        if (k == end) return halves[0] + halves[1];
        if (Ahead) prefetch_near(vector + Stride * indices[k + Ahead]);
        return fused_add(one(k), vector[Stride * indices[k]], halves[0] + halves[1]);
    }

    template <Index Stride>
    INLINE void add_to(double* total, double factor) const {
        auto add = [&](Index k) {
            const auto [i, j] = two_columns(indices + k);
            double sums[2];
            duo_store(sums, duo_fma(two(k), duo(factor, factor), duo(total[Stride * i], total[Stride * j])),
                      true);
            total[Stride * i] = sums[0], total[Stride * j] = sums[1];
        };
        Index k = first;
        for (; k + 3 < end; k += 4) add(k), add(k + 2);
        if (k + 1 < end) add(k), k += 2;
        if (k < end) total[Stride * indices[k]] = fused_add(one(k), factor, total[Stride * indices[k]]);
    }
};

}  // namespace
