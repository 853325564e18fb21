// Cholesky in double-double, in the order given, with the inverse factor and the aliasing rule.
#pragma once
#include "multiply.h"
#include "rank.h"

namespace {

constexpr Index kPanelRows = 16;
constexpr Index kPackedRows = 32;  // their runs stay in the first cache

void reduce(const Augmented& job, Index begin, Index end, Index first, Index last, Share share) {
    const Output& work = job.work;
    alignas(64) double hi[kPackedRows * kRun], lo[kPackedRows * kRun];
    Buffer<Scalar> factors((end - begin) * kPackedRows);
    for (Index top = first; top < last; top += kPackedRows) {
        const Index count = least(kPackedRows, last - top);
        for (Index k = 0; k < count; ++k)
            for (Index j = begin; j < end; ++j)
                factors[(j - begin) * kPackedRows + k] = -get(work, top + k, j);
        // The inverse is lower triangular, so these rows end in zeros.
        for (Index column = begin / kRun * kRun; column < job.identity_at + top + count; column += kRun) {
            if (column / kRun % share.count != share.index) continue;
            for (Index k = 0; k < count; ++k) {
                copy_run(work.hi + (top + k) * work.row_stride + column, 1, kRun, hi + k * kRun);
                copy_run(work.lo + (top + k) * work.row_stride + column, 1, kRun, lo + k * kRun);
            }
            for (Index j = begin, at = j * work.row_stride + column; j < end; ++j, at += work.row_stride)
                add_combination<kRun, true>(work.hi + at, work.lo + at, hi, lo, count,
                                            [&](Index k) { return factors[(j - begin) * kPackedRows + k]; });
        }
    }
}

// Decides whether a fully reduced row is aliased, and if not divides it by its pivot's root.
void finish(const Elimination& job, Index j) {
    const Output& work = job.work;
    const Tolerance<double> tolerance = rank_tolerance(
        j + 1, [&](Index i) { return get(work, j, job.identity_at + i).hi; }, job.data_error, job.sum_error);
    const Scalar pivot = get(work, j, j);
    Scalar root = pivot.hi > 0 ? square_root(pivot) : Scalar{0, 0};
    job.tolerance[j] = tolerance.total;
    // A kept column whose pivot is lost in rounding gets one that is safe to refine from.
    if (job.keep[j] && root.hi < tolerance.of_sums) root = {tolerance.of_sums, 0};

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
        reduce(job, begin, end, job.first, begin, {0, 1});
        for (Index j = begin; j < end; ++j) {
            reduce(job, j, j + 1, begin, j, {0, 1});
            finish(job, j);
        }
    }
}

}  // namespace
