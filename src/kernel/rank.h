// The rule that decides whether a column is aliased, for one problem or for one in each lane.
#pragma once
#include "lanes.h"

namespace {

// A column is aliased if its distance from the earlier ones is at most `total`.
template <class T>
struct Tolerance {
    T total, of_sums;
};

// coefficient(i) is that of column i in what is left of the last of `count` columns, whose own is 1.
// The errors say how far rounding of the data, and of the sums, can move each column.
template <class T, class Coefficient>
INLINE Tolerance<T> rank_tolerance(Index count, Coefficient coefficient, const T* data_error,
                                   const T* sum_error) {
    T data{}, sums{};
    for (Index i = 0; i < count; ++i) {
        const T c = coefficient(i);
        data = data + (c * data_error[i]) * (c * data_error[i]);
        sums = sums + (c * sum_error[i]) * (c * sum_error[i]);
    }
    return {square_root(data) + square_root(sums), square_root(sums)};
}

}  // namespace
