// Weighted graphs as Laplacian matrices, and the approximate Cholesky factor of Kyng and Sachdeva (2016).
#pragma once
#include <array>
#include <cmath>
#include <functional>
#include <queue>
#include <random>
#include <utility>

#include "graph.h"
#include "numbering.h"
#include "widths.h"

// An edge's ends are the two halves of its key.
struct Edges {
    std::vector<Numbering::Word> keys;
    std::vector<double> weights;

    Index size() const { return Index(keys.size()); }
    Code first(Index edge) const { return Code(keys[edge] >> 32); }
    Code second(Index edge) const { return Code(keys[edge]); }
};

using Neighbour = std::pair<double, Code>;  // a weight and a vertex

// Collects neighbours, adding up the weights of those that are repeated.
class Star {
   public:
    explicit Star(Index vertices) : sums_(vertices), met_(vertices + 1) {}

    void add(Code vertex, double weight) {
        met_[count_] = vertex;
        count_ += (sums_[vertex] == 0) & (weight > 0);
        sums_[vertex] += weight;
    }

    // Empties itself into `found`, and gives the total weight.
    double take(std::vector<Neighbour>& found) {
        double total = 0;
        found.resize(std::exchange(count_, 0));
        for (size_t k = 0; k < found.size(); ++k) {
            found[k] = {std::exchange(sums_[met_[k]], 0), met_[k]};
            total += found[k].first;
        }
        return total;
    }

   private:
    std::vector<double> sums_;
    std::vector<Code> met_;
    Index count_ = 0;
};

// The edges left between the vertices of one factor when the levels of another are eliminated. Level k has
// the cells from starts[k] on, and joins each two of its vertices by w w' / sum(w). Past kWholeClique vertices
// that would be quadratic, so only those a power of two apart are joined. It stops once past `most` edges.
inline Edges eliminate_levels(const std::int64_t* starts, Index levels, const Code* codes, Index stride,
                              const double* weights, Index vertices, Index most) {
    constexpr Index kWholeClique = 32, kPending = 2048;
    Star star(vertices);
    std::vector<Neighbour> clique;
    Numbering numbering(1);
    Edges edges, pending;
    std::vector<Code> places;
    auto join = [&](const Neighbour& a, const Neighbour& b, double scale) {
        const Numbering::Word low = std::min(a.second, b.second), high = std::max(a.second, b.second);
        pending.keys.push_back(low << 32 | high);
        pending.weights.push_back(a.first * scale * b.first);
    };
    for (Index level = 0; level < levels && Index(edges.weights.size()) <= most; ++level) {
        for (Index cell = starts[level]; cell < starts[level + 1]; ++cell)
            star.add(codes[cell * stride], weights ? weights[cell] : 1);
        const double scale = 1 / star.take(clique);
        const Index size = Index(clique.size());
        if (size <= kWholeClique) {
            for (Index i = 0; i < size; ++i)
                for (Index j = i + 1; j < size; ++j) join(clique[i], clique[j], scale);
        } else {
            const double boosted = scale * size / (2 * std::log2(size));
            for (Index step = 1; 2 * step < size; step *= 2)
                for (Index i = 0; i < size; ++i) join(clique[i], clique[(i + step) % size], boosted);
        }
        if (pending.size() < kPending && level + 1 < levels) continue;
        places.resize(pending.size());
        numbering.add(pending.keys.data(), pending.size(), places.data());
        edges.weights.resize(numbering.keys().size());
        for (Index k = 0; k < pending.size(); ++k) edges.weights[places[k]] += pending.weights[k];
        pending.keys.clear();
        pending.weights.clear();
    }
    edges.keys = numbering.keys();
    return edges;
}

// Vertices are eliminated least connected first. Each leaves a random tree among its neighbours, whose mean
// is the clique that exact elimination would leave. So the factor stays sparse, and is exact for a tree.
class Laplacian {
   public:
    Laplacian(Edges edges, Index vertices) : edges_(std::move(edges)), vertices_(vertices) {
        std::vector<std::vector<Neighbour>> around(vertices);
        std::vector<Index> degree(vertices);
        auto join = [&](Code a, Code b, double weight) {
            around[a].push_back({weight, b});
            around[b].push_back({weight, a});
            ++degree[a];
            ++degree[b];
        };
        for (Index k = 0; k < edges_.size(); ++k) ++degree[edges_.first(k)], ++degree[edges_.second(k)];
        for (Code vertex = 0; vertex < vertices; ++vertex) around[vertex].reserve(2 * std::exchange(degree[vertex], 0));
        for (Index k = 0; k < edges_.size(); ++k) join(edges_.first(k), edges_.second(k), edges_.weights[k]);

        using Entry = std::pair<Index, Code>;
        std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
        std::vector<Index> queued(degree);
        for (Code vertex = 0; vertex < vertices; ++vertex) queue.push({degree[vertex], vertex});
        std::vector<bool> gone(vertices);
        Star star(vertices);
        std::mt19937_64 random(0);
        std::vector<Neighbour> left;
        std::vector<double> below;
        while (!queue.empty()) {
            const auto [priority, vertex] = queue.top();
            queue.pop();
            if (gone[vertex] || priority != queued[vertex]) continue;
            if (degree[vertex] > priority) {
                queue.push({queued[vertex] = degree[vertex], vertex});
                continue;
            }
            gone[vertex] = true;
            for (const auto& [weight, other] : std::exchange(around[vertex], {})) {
                if (gone[other]) continue;
                star.add(other, weight);
                --degree[other];
            }
            star.take(left);
            std::sort(left.begin(), left.end());
            below.assign(1, 0.0);
            for (const Neighbour& each : left) below.push_back(below.back() + each.first);
            const double total = below.back();
            for (const auto& [weight, other] : left) shares_.push_back({weight / total, other});
            pivots_.push_back({total > 0 ? 1 / total : 0, vertex});
            starts_.push_back(Index(shares_.size()));

            // Each neighbour is joined to one heavier neighbour, drawn in proportion to its weight.
            for (size_t i = 0; i + 1 < left.size(); ++i) {
                const double heavier = total - below[i + 1],
                             drawn = below[i + 1] + heavier * (random() >> 11) * 0x1p-53;
                const size_t j =
                    std::upper_bound(below.begin() + i + 2, below.end() - 1, drawn) - below.begin() - 1;
                join(left[i].second, left[j].second, left[i].first * (heavier / total));
            }
            for (const auto& [weight, other] : left)
                if (4 * degree[other] <= 3 * queued[other])
                    queue.push({queued[other] = degree[other], other});
        }
    }

    // In place, for a row-major (vertices, width), by some steps of conjugate gradients.
    // The last vertex of each component is held at 0.
    void solve(double* values, Index width, Index steps) const {
        in_runs(0, width, [&](auto run, Index first) {
            solve_run<decltype(run)::value>(values + first, width, steps);
        });
    }

   private:
    template <Index Width>
    using Table = std::vector<std::array<double, Width>>;

    template <Index Width>
    void solve_run(double* values, Index width, Index steps) const {
        Table<Width> residual(vertices_), direction(vertices_), work;
        for (Index i = 0; i < vertices_; ++i)
            for (Index j = 0; j < Width; ++j) residual[i][j] = std::exchange(values[i * width + j], 0);
        // Entry by entry: a / b, or 0 for a column that is finished.
        auto ratios = [](auto a, const auto& b) {
            for (Index j = 0; j < Width; ++j) a[j] = b[j] > 0 ? a[j] / b[j] : 0;
            return a;
        };
        auto dots = [&](const Table<Width>& a, const Table<Width>& b) {
            std::array<double, Width> sums{};
            for (Index i = 0; i < vertices_; ++i)
                for (Index j = 0; j < Width; ++j) sums[j] += a[i][j] * b[i][j];
            return sums;
        };
        std::array<double, Width> size{};
        for (Index step = 0; step < steps; ++step) {
            substitute<Width>(work = residual);
            const auto before = std::exchange(size, dots(residual, work)), kept = ratios(size, before);
            for (Index i = 0; i < vertices_; ++i)
                for (Index j = 0; j < Width; ++j)
                    direction[i][j] = std::exchange(work[i][j], 0) + kept[j] * direction[i][j];
            for (Index k = 0; k < edges_.size(); ++k) {
                const Code a = edges_.first(k), b = edges_.second(k);
                std::array<double, Width> flow;
                for (Index j = 0; j < Width; ++j) flow[j] = edges_.weights[k] * (direction[a][j] - direction[b][j]);
                for (Index j = 0; j < Width; ++j) work[a][j] += flow[j];
                for (Index j = 0; j < Width; ++j) work[b][j] -= flow[j];
            }
            const auto length = ratios(size, dots(direction, work));
            for (Index i = 0; i < vertices_; ++i)
                for (Index j = 0; j < Width; ++j) {
                    values[i * width + j] += length[j] * direction[i][j];
                    residual[i][j] -= length[j] * work[i][j];
                }
        }
    }

    // Forward and back through the approximate factor.
    template <Index Width>
    void substitute(Table<Width>& values) const {
        for (Index step = 0; step < vertices_; ++step) {
            const auto own = values[pivots_[step].second];
            for (Index k = starts_[step]; k < starts_[step + 1]; ++k) {
                const auto [share, other] = shares_[k];
                for (Index j = 0; j < Width; ++j) values[other][j] += share * own[j];
            }
        }
        for (Index step = vertices_; step--;) {
            const auto [inverse, vertex] = pivots_[step];
            auto own = values[vertex];
            for (double& value : own) value *= inverse;
            for (Index k = starts_[step]; k < starts_[step + 1]; ++k)
                for (Index j = 0; j < Width; ++j) own[j] += shares_[k].first * values[shares_[k].second][j];
            values[vertex] = own;
        }
    }

    Edges edges_;
    Index vertices_;
    std::vector<Neighbour> pivots_;  // for each step, the inverse of a vertex's weight, and the vertex
    std::vector<Neighbour> shares_;  // its neighbours and their shares of that weight, from starts_[step] on
    std::vector<Index> starts_{0};
};
