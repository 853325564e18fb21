// Each column's sum, squares and range, in one pass over a dense matrix.
#pragma once
#include "lanes.h"

namespace {

// The rows that are taken at once where a row's values lie side by side.
constexpr Index kSummedRows = 8;

struct RunningSummary {
    Vector sum, squares, least, greatest;

    INLINE void add(Vector values, Vector weights) {
        const Vector weighted = values * weights;
        *this = {sum + weighted, fused_add(weighted, values, squares), lesser(least, values),
                 greater(greatest, values)};
    }
};

void summarise(Input matrix, Index rows, Index width, const double* weights, Output out) {
    double *sum = out.hi, *squares = sum + out.row_stride, *low = squares + out.row_stride,
           *high = low + out.row_stride;
    auto at = [&](Index i, Index j) { return matrix.hi + i * matrix.row_stride + j * matrix.column_stride; };

    const Index across = matrix.column_stride == 1 ? width / kLanes * kLanes : 0;
    for (Index first = 0; first < rows; first += kSummedRows)
        for (Index j = 0; j < across; j += kLanes) {
            RunningSummary running{load(sum + j), load(squares + j), load(low + j), load(high + j)};
            for (Index i = first; i < least(first + kSummedRows, rows); ++i)
                running.add(load(at(i, j)), splat(weights[i]));
            store(sum + j, running.sum), store(squares + j, running.squares);
            store(low + j, running.least), store(high + j, running.greatest);
        }

    const Index down = matrix.row_stride == 1 ? rows / kLanes * kLanes : 0;
    for (Index j = across; j < width; ++j) {
        RunningSummary running{splat(0), splat(0), splat(low[j]), splat(high[j])};
        for (Index i = 0; i < down; i += kLanes) running.add(load(at(i, j)), load(weights + i));
        for (Index i = down; i < rows; ++i) running.add(splat(*at(i, j)), splat(weights[i] / kLanes));
        for (Index lane = 0; lane < kLanes; ++lane) {
            sum[j] += lane_of(running.sum, lane);
            squares[j] += lane_of(running.squares, lane);
            low[j] = ::fmin(low[j], lane_of(running.least, lane));
            high[j] = ::fmax(high[j], lane_of(running.greatest, lane));
        }
    }
}

}  // namespace
