// Solves a problem for each window of rows. No row is ever subtracted, so one that has left leaves no trace.
//
// Consecutive windows that share a row make a run, and each lane takes one. The rows before the end of the
// run's first window are summed backwards and the rest forwards, so a window is one suffix plus one prefix.
// This is the two-stack method of sliding-window aggregation.
#pragma once
#include "stack_solve.h"

namespace {

// The sums of one window after another, for a run in each lane.
class WindowSums {
   public:
    // No run may have more than `longest` windows.
    WindowSums(const Stack& stack, const StackRows& windows, Index longest)
        : windows_(windows),
          triangle_(stack),
          cells_(triangle_.cells()),
          leg_(kStripRows * pieces(Index(::sqrt(double(longest))) + 1, kStripRows)),
          adder_(stack, windows),
          marks_((pieces(longest, leg_) + 1) * cells_),
          suffixes_((least(leg_, longest) + 1) * cells_) {}

    const Vector* shift() const { return adder_.shift; }

    // Each lane's run is the windows in its span. Keeping every suffix of a long run would fill the memory,
    // so they are kept only at marks, a leg apart, and filled in one leg at a time.
    void start(const Spans& runs) {
        runs_ = runs;
        length_ = runs.longest();
        const Index legs = pieces(length_, leg_);

        adder_.choose_shifts(rows_of(0));
        remember(marks_shift_);
        remember(prefix_shift_);
        set_time(0);
        triangle_.clear(mark(legs));
        adder_.add(mark(legs), mark(legs), between(windows_.begin, length_, windows_.end, 0));
        for (Index leg = legs - 1; leg > 0; --leg)
            adder_.add(mark(leg), mark(leg + 1), leaving(leg * leg_, (leg + 1) * leg_));
        triangle_.clear(prefix_);
    }

    // Those of window k of each run. The windows must be asked for in order.
    const Cell* next(Index k) {
        if (k == 0 || k == first_ + leg_) {
            start_leg(k);
        } else {
            set_time(k);
            fade(recent_, k - 1, k);
            adder_.add(recent_, recent_, entering(k - 1, k));
        }
        Cell* sums = suffixes_ + (k - first_) * cells_;
        fade(sums, first_, k);
        triangle_.add(sums, recent_);
        return sums;
    }

   private:
    // Fills in the suffixes of the leg that begins at window `first`, each with the prefix so far.
    void start_leg(Index first) {
        const Index before = greatest(first - leg_, 0), last = least(length_, first + leg_);
        Cell* middle = mark(first / leg_ + 1);
        first_ = first;
        if (fades()) {
            // Sums are kept about their newest row, which weighs most, so that moving them cancels nothing.
            adder_.choose_shifts(rows_of(first));
            triangle_.move(middle, marks_shift_, adder_.shift);
            triangle_.move(prefix_, prefix_shift_, adder_.shift);
            remember(prefix_shift_);
        }
        set_time(first);
        fade(prefix_, before, first);
        adder_.add(prefix_, prefix_, entering(before, first));
        fade(middle, 0, first);
        triangle_.add(middle, prefix_);
        auto suffix = [&](Index k) { return k == last ? middle : suffixes_ + (k - first) * cells_; };
        for (Index k = last - 1; k >= first; --k) adder_.add(suffix(k), suffix(k + 1), leaving(k, k + 1));
        triangle_.clear(recent_);
    }

    // A run that has ended stays at its last window.
    Index window(Index lane, Index k) const { return least(runs_.begin[lane] + k, runs_.end[lane] - 1); }
    Cell* mark(Index leg) const { return marks_ + leg * cells_; }
    bool fades() const { return windows_.clock.hi; }

    Spans between(const Index* begins, Index first, const Index* ends, Index last) const {
        Spans spans;
        for (Index lane = 0; lane < kLanes; ++lane) {
            spans.begin[lane] = begins[window(lane, first)];
            spans.end[lane] = ends[window(lane, last)];
        }
        return spans;
    }
    Spans rows_of(Index k) const { return between(windows_.begin, k, windows_.end, k); }
    Spans entering(Index first, Index last) const { return between(windows_.end, first, windows_.end, last); }
    Spans leaving(Index first, Index last) const {
        return between(windows_.begin, first, windows_.begin, last);
    }

    void remember(Vector* shift) const { memcpy(shift, adder_.shift, triangle_.size * sizeof(Vector)); }
    Cell time(Index k) const {
        Index windows[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane) windows[lane] = window(lane, k);
        return gather(windows_.now, windows);
    }
    void set_time(Index k) {
        if (fades()) adder_.now = time(k);
    }
    void fade(Cell* sums, Index from, Index to) const {
        if (!fades()) return;
        const Vector factor = faded(time(from), time(to));
        for (Index power = 0; power <= windows_.squared; ++power)
            for (Index k = 0; k < cells_; ++k) sums[k] = times(sums[k], factor);
    }

    const StackRows windows_;
    const Triangle triangle_;
    const Index cells_, leg_;
    RowAdder adder_;
    Buffer<Cell> marks_, suffixes_, prefix_{cells_}, recent_{cells_};
    Buffer<Vector> marks_shift_{triangle_.size}, prefix_shift_{triangle_.size};
    Spans runs_{};
    Index length_ = 0, first_ = 0;  // the most windows in a run, and the first of this leg
};

void solve_windows(const Stack& stack, const StackRows& windows, const StackFits& fits) {
    // Runs are cut short enough to fill the lanes.
    const Index most = pieces(windows.problems, kLanes);
    auto run_end = [&](Index first) {
        Index last = first + 1;
        for (; last < least(windows.problems, first + most); ++last)
            if (windows.begin[last] >= windows.end[first] || windows.begin[last] < windows.begin[last - 1])
                break;
        return last;
    };
    Index longest = 1;
    for (Index first = 0, last; first < windows.problems; first = last) {
        last = run_end(first);
        longest = greatest(longest, last - first);
    }
    // Under decay, the covariance also needs the sums with the decay squared.
    const bool fades = windows.clock.hi;
    StackRows twice_faded = windows;
    twice_faded.squared = true;
    WindowSums sums(stack, windows, longest), meats(stack, twice_faded, fades ? longest : 0);
    StackSolver solver(stack, fits);
    for (Index next = 0; next < windows.problems && !*stack.stop;) {
        Spans runs;
        for (Index lane = 0; lane < kLanes; ++lane) {
            // A lane with nothing left to do repeats the first.
            const bool idle = next == windows.problems;
            runs.begin[lane] = idle ? runs.begin[0] : next;
            runs.end[lane] = idle ? runs.end[0] : next = run_end(next);
        }
        sums.start(runs);
        if (fades) meats.start(runs);
        for (Index k = 0, length = runs.longest(); k < length && !*stack.stop; ++k) {
            Index places[kLanes];
            for (Index lane = 0; lane < kLanes; ++lane)
                places[lane] = runs.begin[lane] + k < runs.end[lane] ? runs.begin[lane] + k : -1;
            solver.solve(sums.next(k), fades ? meats.next(k) : nullptr, sums.shift(), places);
        }
    }
}

}  // namespace
