// One sparse row against a dense vector whose entries are every second number.
// The time goes by the count of instructions, so neighbouring indices and values share their loads.
#pragma once
#include "row_runs.h"

namespace {

struct TwoPlaces {
    std::size_t first, second;
};

// Twice each of two indices.
INLINE TwoPlaces two_places(const std::int32_t* indices) {
#if defined(VARIANT_portable)
    return {2 * std::size_t(indices[0]), 2 * std::size_t(indices[1])};
#else
    std::uint64_t both;
    memcpy(&both, indices, sizeof both);
    both += both;
    return {std::uint32_t(both), both >> 32};
#endif
}

// A row's entries [first, end). Without `Values`, they are all 1.
template <bool Values>
struct Entries {
    const std::int32_t* indices;
    const double* values;
    Index first, end;

    INLINE double one(Index k) const { return Values ? values[k] : 1; }
    INLINE Duo two(Index k) const { return Values ? duo_load(values + k, true) : duo(1, 1); }

    template <class Two, class One>
    INLINE void each(Two of_two, One of_one) const {
        const Index length = end - first, fours = end - (length & 3);
        for (Index k = first; k != fours; k += 4) of_two(k, 0), of_two(k + 2, 1);
        if (length & 2) of_two(fours, 0);
        if (length & 1) of_one(end - 1);
    }

    // With `Ahead`, it fetches what the entries so much later will need.
    template <Index Ahead>
    INLINE double dot(const double* vector, double start) const {
        Duo sums[2] = {duo(0, 0), duo(0, 0)};
        each(
            [&](Index k, Index half) {
                if (Ahead) {
                    const auto [i, j] = two_places(indices + k + Ahead);
                    prefetch_near(vector + i), prefetch_near(vector + j);
                }
                const auto [i, j] = two_places(indices + k);
                sums[half] = duo_fma(two(k), duo(vector[i], vector[j]), sums[half]);
            },
            [&](Index k) {
                if (Ahead) prefetch_near(vector + 2 * Index(indices[k + Ahead]));
                start = fused_add(one(k), vector[2 * Index(indices[k])], start);
            });
        double halves[2];
        duo_store(halves, duo_add(sums[0], sums[1]), true);
        return halves[0] + halves[1] + start;
    }

    INLINE void add_to(double* total, double factor) const {
        each(
            [&](Index k, Index) {
                const auto [i, j] = two_places(indices + k);
                double sums[2];
                duo_store(sums, duo_fma(two(k), duo(factor, factor), duo(total[i], total[j])), true);
                total[i] = sums[0], total[j] = sums[1];
            },
            [&](Index k) {
                double& sum = total[2 * Index(indices[k])];
                sum = fused_add(one(k), factor, sum);
            });
    }
};

}  // namespace
