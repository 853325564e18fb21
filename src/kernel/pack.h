// Rows shifted, weighted and laid out for BLAS, with each column's range found on the way.
#pragma once
#include "runs.h"

namespace {

void pack(const Packing& job) {
    const Index width = job.table.width;
    Runs<> runs(job.table, nullptr);
    Buffer<double> lanes(3 * width * kLanes);  // the extent, for each lane
    for (Index at = 0; at < 3 * width; ++at) store(lanes + at * kLanes, splat(job.extent[at]));
    double *lowest = lanes, *highest = lowest + width * kLanes, *peaks = highest + width * kLanes;

    for (Index start = job.first; start < job.last; start += kRun) {
        const Index count = least(kRun, job.last - start);
        runs.fill(start, count);
        // A factor of 0 silences the rows that pad a short run.
        alignas(64) double roots[kRun] = {};
        for (Index r = 0; r < count; ++r) roots[r] = job.weights ? ::sqrt(job.weights[start + r]) : 1;

        for (Index k = 0; k < width; ++k) {
            Vector low = load(lowest + k * kLanes), high = load(highest + k * kLanes);
            Vector peak = load(peaks + k * kLanes);
            double* to = job.out + k * job.column_stride + (start - job.first);
            UNROLL for (Index r = 0; r < kRun; r += kLanes) {
                Vector value = load(runs.hi + k * kRun + r);
                low = lesser(low, value);
                high = greater(high, value);
                value = value - splat(job.shift[k]);
                if (runs.has_low) value = value + load(runs.lo + k * kRun + r);
                value = value * load(roots + r);
                peak = greater(peak, value * value);
                store(to + r, value);
            }
            store(lowest + k * kLanes, low);
            store(highest + k * kLanes, high);
            store(peaks + k * kLanes, peak);
        }
    }
    for (Index at = 0; at < 3 * width * kLanes; ++at) {
        double& bound = job.extent[at / kLanes];
        if (at < width * kLanes ? lanes[at] < bound : lanes[at] > bound) bound = lanes[at];
    }
}

}  // namespace
