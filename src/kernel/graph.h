// The graph whose vertices are the levels of absorbed factors, and whose edges are the cells that join them.
// These chase indices and gain nothing from wide registers, so one build serves every processor.
#pragma once
#include <algorithm>
#include <numeric>
#include <vector>

#include "kernel.h"

using Code = std::int32_t;

// The items with code k are order[starts[k]] to order[starts[k + 1] - 1], in their first order.
struct Grouping {
    std::vector<std::int64_t> starts, order;
};

inline Grouping group_by_code(const Code* codes, Index count, Index levels) {
    Grouping groups{std::vector<std::int64_t>(levels + 1), {}};
    for (Index i = 0; i < count; ++i) ++groups.starts[codes[i] + 1];
    std::partial_sum(groups.starts.begin(), groups.starts.end(), groups.starts.begin());
    if (std::is_sorted(codes, codes + count)) return groups;  // an empty order is the first order
    groups.order.resize(count);
    std::vector<std::int64_t> next(groups.starts);
    for (Index i = 0; i < count; ++i) groups.order[next[codes[i]]++] = i;
    return groups;
}

// Marks each cell that is alone in some level, repeatedly. A cell of several rows is never alone.
// A level keeps the XOR of its cells' numbers, which names the last cell once the others are gone.
inline void mark_singletons(const std::vector<const Code*>& codes, const std::vector<Index>& levels,
                            const double* copies, Index cells, bool* alone) {
    struct Level {
        Index rows, cells;
    };
    std::vector<std::vector<Level>> factors;
    std::vector<Index> waiting;
    for (size_t f = 0; f < codes.size(); ++f) {
        auto& factor = factors.emplace_back(levels[f]);
        for (Index cell = 0; cell < cells; ++cell) {
            factor[codes[f][cell]].rows += copies && copies[cell] > 1 ? 2 : 1;
            factor[codes[f][cell]].cells ^= cell;
        }
        for (const Level& level : factor)
            if (level.rows == 1) waiting.push_back(level.cells);
    }
    while (!waiting.empty()) {
        const Index cell = waiting.back();
        waiting.pop_back();
        if (alone[cell]) continue;
        alone[cell] = true;
        for (size_t f = 0; f < codes.size(); ++f) {
            Level& level = factors[f][codes[f][cell]];
            level.cells ^= cell;
            if (--level.rows == 1) waiting.push_back(level.cells);
        }
    }
}

// Labels the levels of two factors so that those which a chain of cells connects share a label, and
// gives the number of labels. Every level must have a cell. It is quickest with the larger factor first.
inline Index label_components(const Code* first, const Code* second, Index cells, Index first_levels,
                              Index second_levels, Code* first_labels, Code* second_labels) {
    Code* parent = second_labels;
    std::iota(parent, parent + second_levels, 0);
    std::fill_n(first_labels, first_levels, -1);
    auto root = [&](Code level) {
        while (parent[level] != level) level = parent[level] = parent[parent[level]];
        return level;
    };
    Index count = second_levels;
    for (Index cell = 0; cell < cells && count > 1; ++cell) {
        Code& met = first_labels[first[cell]];
        if (met >= 0 && met != second[cell]) {
            const Code a = root(met), b = root(second[cell]);
            parent[std::max(a, b)] = std::min(a, b);
            count -= a != b;
        }
        met = second[cell];
    }
    for (Code level = 0; level < second_levels; ++level) parent[level] = root(level);
    for (Index level = 0; level < first_levels; ++level)
        first_labels[level] = count > 1 ? parent[first_labels[level]] : 0;
    return count;
}
