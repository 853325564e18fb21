// Cholesky in double-double, in the order given, with the inverse factor and the aliasing rule.
#pragma once
#include "multiply.h"

namespace {

constexpr Index kPanelRows = 32;

// Takes what the finished rows [first, last) explain out of the rows [begin, end).
void reduce(const Elimination& job, Index begin, Index end, Index first, Index last) {
    const Output& work = job.work;
    auto reduce_run = [&](Index column, Index from) {
        const Input runs{work.hi + column, work.lo + column, work.row_stride, 1};
        for (Index k = from; k < last; k += kLooseTerms)
            for (Index j = begin, at = j * work.row_stride + column; j < end; ++j, at += work.row_stride)
                add_combination(work.hi + at, work.lo + at, runs, k, least(last, k + kLooseTerms),
                                [&](Index row) { return -get(work, row, j); });
    };
    for (Index column = begin / kRun * kRun; column < job.identity_at; column += kRun)
        reduce_run(column, first);
    for (Index column = 0; column < last; column += kRun)
        reduce_run(job.identity_at + column, column > first ? column : first);
}

// Decides whether a fully reduced row is aliased, and if not divides it by its pivot's root.
void finish(const Elimination& job, Index j) {
    const Output& work = job.work;
    double data = 0, sums = 0;
    for (Index i = 0; i <= j; ++i) {
        const double c = get(work, j, job.identity_at + i).hi;
        data += (c * job.data_error[i]) * (c * job.data_error[i]);
        sums += (c * job.sum_error[i]) * (c * job.sum_error[i]);
    }
    const Scalar pivot = get(work, j, j);
    Scalar root = pivot.hi > 0 ? square_root(pivot) : Scalar{0, 0};
    job.tolerance[j] = ::sqrt(data) + ::sqrt(sums);
    // A kept column whose pivot is lost in rounding gets one that is safe to refine from.
    if (job.keep[j] && root.hi < ::sqrt(sums)) root = {::sqrt(sums), 0};

    const bool aliased = !(root.hi > (job.keep[j] ? 0 : job.tolerance[j]));
    for (Index i = 0; i < (aliased ? job.identity_at : j); ++i) set(work, j, i, {0, 0});
    if (aliased) return;
    const Scalar inverse = Scalar{1, 0} / root;
    for (Index i = j; i <= job.identity_at + j; ++i) set(work, j, i, get(work, j, i) * inverse);
    set(work, j, j, root);
}

void eliminate(const Elimination& job) {
    for (Index begin = job.first; begin < job.last; begin += kPanelRows) {
        const Index end = least(job.last, begin + kPanelRows);
        reduce(job, begin, end, 0, begin);
        for (Index j = begin; j < end; ++j) {
            reduce(job, j, j + 1, begin, j);
            finish(job, j);
        }
    }
}

}  // namespace
