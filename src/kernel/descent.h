// Coordinate descent on the rows, for a lasso whose support is too large for its cross products.
#pragma once
#include "updated_root.h"

namespace {

INLINE double column_product(const Descent& task, Index j) {
    double* values = task.values + task.starts[j];
    const Index count = task.starts[j + 1] - task.starts[j];
    double sum = 0;
    if (task.indices) {
        const std::int32_t* rows = task.indices + task.starts[j];
        for (Index i = 0; i < count; ++i) sum += values[i] * task.fitted[rows[i]];
        return sum;
    }
    for (Index i = vector_start(count); i < count; ++i) sum += values[i] * task.fitted[i];
    return sum + Numbers<false>{values, nullptr}.dot({task.fitted, nullptr}, 0, vector_start(count));
}

INLINE void add_column(const Descent& task, Index j, double factor) {
    double* values = task.values + task.starts[j];
    const Index count = task.starts[j + 1] - task.starts[j];
    if (!task.indices) return Numbers<false>{task.fitted, nullptr}.add(factor, {values, nullptr}, 0, count);
    const std::int32_t* rows = task.indices + task.starts[j];
    for (Index i = 0; i < count; ++i) task.fitted[rows[i]] += factor * values[i];
}

double sweep(const Descent& task) {
    double level = 0, moved = 0;
    for (Index turn = 0; turn < task.width; ++turn) {
        const Index j = task.order[turn];
        const double curvature = task.squares[j] + task.ridges[j], before = task.coef[j];
        if (!(curvature > 0)) continue;
        const double explained = column_product(task, j) - task.overlaps[j] * level;
        const double pull = task.cross[j] - explained + task.squares[j] * before;
        const double shrunk = ::copysign(::fmax(::fabs(pull) - task.costs[j], 0), pull) / curvature;
        task.coef[j] = ::fmin(::fmax(shrunk, task.lower[j]), task.upper[j]);
        const double step = task.coef[j] - before;
        if (step == 0) continue;
        add_column(task, j, step);
        level += task.overlaps[j] * step;
        moved += curvature * step * step;
    }
    return ::sqrt(moved);
}

}  // namespace
