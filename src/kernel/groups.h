// Sums and solves a problem for each group of rows.
#pragma once
#include "stack_solve.h"

namespace {

// A group with this many rows fills all the lanes by itself.
constexpr Index kLargeGroup = 256;

// A counting sort. `bounds` comes zeroed, and ends as where each code's rows begin and end in `order`.
void sort_by_code(const std::int32_t* codes, Index rows, Index count, Index* bounds, Index* order) {
    for (Index row = 0; row < rows; ++row) ++bounds[codes[row]];
    for (Index code = 0; code < count; ++code) bounds[code + 1] += bounds[code];
    for (Index row = rows; row--;) order[--bounds[codes[row]]] = row;
}

// For each column and code, `ends` has the greatest of the negatives and then of the values themselves.
void range_by_code(const Table& table, const std::int32_t* codes, Index count, double* ends) {
    for (Index j = 0; j < table.width; ++j) {
        const Column column = table.columns[j];
        for (Index i = 0; i < table.rows; ++i) {
            const double value = column.hi[i * column.stride];
            double* own = ends + 2 * (j * count + codes[i]);
            own[0] = own[0] > -value ? own[0] : -value;
            own[1] = own[1] > value ? own[1] : value;
        }
    }
}

// The sums and shifts of one problem in each lane.
struct LaneSums {
    const Triangle triangle;
    Buffer<Cell> sums{triangle.cells()}, earlier{triangle.cells()};
    Buffer<Vector> shift{triangle.size}, earlier_shift{triangle.size}, common{triangle.size};

    void read(const double* records, const Index* places) { triangle.read(records, places, shift, sums); }

    void add_to(double* records, const Index* places, const Vector* own_shift) {
        triangle.read(records, places, earlier_shift, earlier);
        // The heavier part keeps its shift, which is then not far from the mean of both.
        for (Index j = 0; j < triangle.size; ++j)
            common[j] = if_greater(sums[0].hi, earlier[0].hi, own_shift[j], earlier_shift[j]);
        triangle.move(earlier, earlier_shift, common);
        triangle.move(sums, own_shift, common);
        triangle.add(sums, earlier);
        triangle.write(records, places, common, sums);
    }
};

void sum_groups(const Stack& stack, const StackRows& groups, double* records) {
    LaneSums lanes{Triangle(stack)};
    RowAdder adder(stack, groups);
    Spans spans;
    Index places[kLanes], filled = 0;

    auto sum_small = [&] {
        for (; filled < kLanes; ++filled) {
            spans.begin[filled] = spans.end[filled] = 0;
            places[filled] = -1;
        }
        adder.choose_shifts(spans);
        lanes.triangle.clear(lanes.sums);
        adder.add(lanes.sums, lanes.sums, spans);
        lanes.add_to(records, places, adder.shift);
        filled = 0;
    };
    auto sum_large = [&](Index group) {
        const Index begin = groups.begin[group], end = groups.end[group], share = pieces(end - begin, kLanes);
        Spans parts;
        Index place[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane) {
            place[lane] = lane ? -1 : group;
            parts.begin[lane] = begin + lane * share;
            parts.end[lane] = least(end, begin + (lane + 1) * share);
        }
        adder.choose_shifts(parts);
        for (Index j = 0; j < stack.size; ++j) adder.shift[j] = splat(lane_of(adder.shift[j], 0));
        lanes.triangle.clear(lanes.sums);
        adder.add(lanes.sums, lanes.sums, parts);
        for (Index k = 0; k < lanes.triangle.cells(); ++k) lanes.sums[k] = across_lanes(lanes.sums[k]);
        lanes.add_to(records, place, adder.shift);
    };

    for (Index group = 0; group < groups.problems; ++group) {
        const Index size = groups.end[group] - groups.begin[group];
        if (size >= kLargeGroup) {
            sum_large(group);
        } else if (size > 0) {
            spans.begin[filled] = groups.begin[group];
            spans.end[filled] = groups.end[group];
            places[filled++] = group;
            if (filled == kLanes) sum_small();
        }
    }
    if (filled) sum_small();
}

// Calls visit with each kLanes of the problems, and the places of their records. Past the last, both are -1.
template <class Visit>
void in_lanes(const Index* places, Index count, Visit visit) {
    for (Index first = 0; first < count; first += kLanes) {
        Index problems[kLanes], own[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane) {
            problems[lane] = first + lane < count ? first + lane : -1;
            own[lane] = first + lane < count ? places[first + lane] : -1;
        }
        visit(problems, own);
    }
}

void add_records(const Stack& stack, const double* more, const Index* places, Index count, double* records) {
    LaneSums lanes{Triangle(stack)};
    in_lanes(places, count, [&](const Index* problems, const Index* own) {
        lanes.read(more, problems);
        lanes.add_to(records, own, lanes.shift);
    });
}

void solve_records(const Stack& stack, const double* records, const Index* places, Index count,
                   const StackFits& fits) {
    LaneSums lanes{Triangle(stack)};
    StackSolver solver(stack, fits);
    in_lanes(places, count, [&](const Index* problems, const Index* own) {
        if (*stack.stop) return;
        lanes.read(records, own);
        solver.solve(lanes.sums, nullptr, lanes.shift, problems);
    });
}

}  // namespace
