// Loops along a row, over a number of columns that is known only at run time.
#pragma once
#include "kernel.h"

namespace {

template <Index N>
struct Fixed {
    static constexpr Index value = N;
};

// Calls job(Fixed<count>, first) for runs of at most 8 columns, so that the loops over them unroll.
template <Index Most = 8, class Job>
void in_runs(Index first, Index last, Job job) {
    for (; last - first >= Most; first += Most) job(Fixed<Most>(), first);
    if constexpr (Most > 1) in_runs<Most - 1>(first, last, job);
}

}  // namespace
