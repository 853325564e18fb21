// Sums, merges and solves a problem for each group of rows, and applies each group's results to its rows.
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

void sum_groups(const StackRows& rows, StackShape shape, Bounds groups, double* records) {
    const Triangle triangle(shape);
    RowAdder adder(rows, triangle);
    Buffer<Cell> sums(triangle.cells());
    Spans spans;
    Index places[kLanes], filled = 0;

    auto sum_small = [&] {
        for (Index lane = filled; lane < kLanes; ++lane) {
            places[lane] = -1;
            spans.begin[lane] = spans.begin[0];
            spans.end[lane] = spans.end[0];
        }
        adder.choose_shifts(spans);
        triangle.clear(sums);
        adder.add(sums, sums, spans);
        for (Index k = 0; k < triangle.cells(); ++k) sums[k] = normalised(sums[k]);
        triangle.write(records, places, adder.shift, sums);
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
        for (Index j = 0; j < triangle.size; ++j) adder.shift[j] = splat(lane_of(adder.shift[j], 0));
        triangle.clear(sums);
        adder.add(sums, sums, parts);
        for (Index k = 0; k < triangle.cells(); ++k) {
            Scalar total{0, 0};
            for (Index lane = 0; lane < kLanes; ++lane)
                total = total + Scalar{lane_of(sums[k].hi, lane), lane_of(sums[k].lo, lane)};
            sums[k] = {splat(total.hi), splat(total.lo)};
        }
        triangle.write(records, place, adder.shift, sums);
    };

    for (Index group = 0; group < groups.count; ++group) {
        const Index size = groups.end[group] - groups.begin[group];
        if (size >= kLargeGroup) sum_large(group);
        if (size >= kLargeGroup || size == 0) continue;
        spans.begin[filled] = groups.begin[group];
        spans.end[filled] = groups.end[group];
        places[filled++] = group;
        if (filled == kLanes) sum_small();
    }
    if (filled) sum_small();
}

// Calls visit(places) for each kLanes of `count` problems. The places past the last are -1.
template <class Visit>
void in_lanes(Index count, Visit visit) {
    for (Index first = 0; first < count; first += kLanes) {
        Index places[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane) places[lane] = first + lane < count ? first + lane : -1;
        visit(places);
    }
}

void merge_groups(StackShape shape, Records first, Records second, Index count, double* merged) {
    const Triangle triangle(shape);
    Buffer<Cell> a(triangle.cells()), b(triangle.cells());
    Buffer<Vector> a_shift(shape.size), b_shift(shape.size), shift(shape.size);
    in_lanes(count, [&](const Index* places) {
        auto read = [&](Records from, Vector* shifts, Cell* sums) {
            Index own[kLanes];
            for (Index lane = 0; lane < kLanes; ++lane)
                own[lane] = places[lane] < 0 ? -1 : from.places[places[lane]];
            triangle.read(from.records, own, shifts, sums);
        };
        read(first, a_shift, a);
        read(second, b_shift, b);
        // The heavier part keeps its shift, which is then not far from the mean of both.
        for (Index j = 0; j < shape.size; ++j)
            shift[j] = if_greater(b[0].hi, a[0].hi, b_shift[j], a_shift[j]);
        triangle.move(a, a_shift, shift);
        triangle.move(b, b_shift, shift);
        triangle.add(a, b);
        triangle.write(merged, places, shift, a);
    });
}

void solve_groups(StackShape shape, const double* records, Index count, const StackModel& model,
                  const StackFits& fits) {
    const Triangle triangle(shape);
    StackSolver solver(triangle, model, fits);
    Buffer<Cell> sums(triangle.cells());
    Buffer<Vector> shift(shape.size);
    in_lanes(count, [&](const Index* places) {
        triangle.read(records, places, shift, sums);
        solver.solve(sums, shift, places);
    });
}

void multiply_by_code(const Table& table, const std::int32_t* codes, Input matrices, Index outputs,
                      Output out) {
    Buffer<Cell> row(table.width);
    for (Index first = 0; first < table.rows; first += kLanes) {
        Index rows[kLanes], own[kLanes];
        for (Index lane = 0; lane < kLanes; ++lane) {
            rows[lane] = least(first + lane, table.rows - 1);
            own[lane] = codes[rows[lane]] * matrices.row_stride;
        }
        for (Index j = 0; j < table.width; ++j) {
            const Column& column = table.columns[j];
            row[j] = {gather(column.hi, rows, column.stride),
                      column.lo ? gather(column.lo, rows, column.stride) : splat(0)};
        }
        for (Index k = 0, at = 0; k < outputs; ++k) {
            Cell sum{};
            for (Index j = 0; j < table.width; ++j, at += matrices.column_stride)
                sum = loose_sum(sum, loose_product(row[j], {gather(matrices.hi + at, own, 1),
                                                            gather(matrices.lo + at, own, 1)}));
            sum = normalised(sum);
            for (Index lane = 0; lane < kLanes; ++lane)
                set(out, rows[lane], k, {lane_of(sum.hi, lane), lane_of(sum.lo, lane)});
        }
    }
}

}  // namespace
