// Weighted graphs as Laplacian matrices, and the approximate Cholesky factor of Kyng and Sachdeva (2016).
#pragma once
#include <cmath>
#include <functional>
#include <queue>
#include <random>

#include "graph.h"
#include "widths.h"

// Compressed sparse rows.
struct Adjacency {
    std::vector<std::int64_t> starts{0};
    std::vector<Code> neighbours;
    std::vector<double> weights;

    Index size() const { return Index(starts.size()) - 1; }
};

// Builds the rows of an Adjacency in turn, adding up repeated neighbours. Weights must be positive.
class RowBuilder {
   public:
    explicit RowBuilder(Index vertices) : sums_(vertices), met_(vertices + 1) {}

    void add(Code neighbour, double weight) {
        met_[count_] = neighbour;
        count_ += (sums_[neighbour] == 0) & (weight > 0);
        sums_[neighbour] += weight;
    }

    // A row with fewer than `fewest` neighbours is left out.
    void finish(Adjacency& rows, Index fewest = 0) {
        for (Index k = 0; k < count_; ++k) {
            if (count_ >= fewest) {
                rows.neighbours.push_back(met_[k]);
                rows.weights.push_back(sums_[met_[k]]);
            }
            sums_[met_[k]] = 0;
        }
        if (count_ >= fewest) rows.starts.push_back(Index(rows.neighbours.size()));
        count_ = 0;
    }

   private:
    std::vector<double> sums_;
    std::vector<Code> met_;
    Index count_ = 0;
};

// What is left between the vertices of one factor when the levels of another are eliminated, self-loops
// included. Level k has the cells from starts[k] on. It joins each two of its vertices by w w' / sum(w).
// Past kWholeClique vertices that would be quadratic, so only those a power of two apart are joined.
inline Adjacency eliminate_levels(const std::int64_t* starts, Index levels, const Code* codes,
                                  const double* weights, Index vertices) {
    constexpr Index kWholeClique = 32;
    RowBuilder builder(vertices);
    Adjacency cliques, graph;
    cliques.neighbours.reserve(starts[levels] - starts[0]);
    cliques.weights.reserve(starts[levels] - starts[0]);
    for (Index level = 0; level < levels; ++level) {
        for (Index cell = starts[level]; cell < starts[level + 1]; ++cell)
            builder.add(codes[cell], weights ? weights[cell] : 1);
        builder.finish(cliques, 2);
    }
    const Code* members = cliques.neighbours.data();
    const double* shares = cliques.weights.data();

    // Each vertex's places in the cliques, with all that is needed of them, to be read in order.
    struct Place {
        Index begin;
        Code size, own;
    };
    std::vector<Index> next(vertices + 1);
    for (Code vertex : cliques.neighbours) ++next[vertex + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    std::vector<Place> places(cliques.neighbours.size());
    for (Index clique = 0; clique < cliques.size(); ++clique) {
        const Index begin = cliques.starts[clique];
        const Code size = Code(cliques.starts[clique + 1] - begin);
        const double scale = 1 / std::sqrt(std::accumulate(shares + begin, shares + begin + size, 0.0));
        for (Code own = 0; own < size; ++own) {
            cliques.weights[begin + own] *= scale;
            places[next[members[begin + own]]++] = {begin, size, own};
        }
    }

    for (Index vertex = 0, at = 0; vertex < vertices; ++vertex) {
        for (; at < next[vertex]; ++at) {
            const auto [begin, size, own] = places[at];
            const double share = shares[begin + own];
            if (size <= kWholeClique) {
                for (Index k = begin; k < begin + size; ++k) builder.add(members[k], share * shares[k]);
                continue;
            }
            const double boosted = share * size / (2 * std::log2(size));
            for (Index step = 1; 2 * step < size; step *= 2)
                for (Index k : {begin + (own + step) % size, begin + (own - step + size) % size})
                    builder.add(members[k], boosted * shares[k]);
        }
        builder.finish(graph);
    }
    return graph;
}

// Vertices are eliminated least connected first. Each leaves a random tree among its neighbours, whose mean
// is the clique that exact elimination would leave. So the factor stays sparse, and is exact for a tree.
class ApproximateCholesky {
   public:
    ApproximateCholesky(const std::int64_t* starts, const Code* neighbours, const double* weights,
                        Index vertices) {
        std::vector<std::vector<Edge>> edges(vertices);
        std::vector<Index> degree(vertices), queued(vertices);
        using Entry = std::pair<Index, Code>;
        std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
        for (Code vertex = 0; vertex < vertices; ++vertex) {
            for (Index k = starts[vertex]; k < starts[vertex + 1]; ++k)
                if (neighbours[k] != vertex) edges[vertex].push_back({weights[k], neighbours[k]});
            degree[vertex] = queued[vertex] = Index(edges[vertex].size());
            queue.push({degree[vertex], vertex});
        }

        std::vector<bool> gone(vertices);
        RowBuilder builder(vertices);
        std::mt19937_64 random(0);
        std::vector<Edge> star;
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
            for (const auto& [weight, other] : std::vector<Edge>(std::move(edges[vertex]))) {
                if (gone[other]) continue;
                builder.add(other, weight);
                --degree[other];
            }
            builder.finish(columns_);

            star.clear();
            for (Index k = columns_.starts.end()[-2]; k < columns_.starts.back(); ++k)
                star.push_back({columns_.weights[k], columns_.neighbours[k]});
            std::sort(star.begin(), star.end());
            below.assign(1, 0.0);
            for (const Edge& edge : star) below.push_back(below.back() + edge.first);
            const double total = below.back();
            pivots_.push_back({total > 0 ? 1 / total : 0, vertex});
            for (Index k = columns_.starts.end()[-2]; k < columns_.starts.back(); ++k)
                columns_.weights[k] /= total;

            // Each neighbour is joined to one heavier neighbour, drawn in proportion to its weight.
            for (size_t i = 0; i + 1 < star.size(); ++i) {
                const double heavier = total - below[i + 1],
                             drawn = below[i + 1] + heavier * (random() >> 11) * 0x1p-53;
                const size_t j =
                    std::upper_bound(below.begin() + i + 2, below.end() - 1, drawn) - below.begin() - 1;
                const double weight = star[i].first * (heavier / total);
                const Code a = star[i].second, b = star[j].second;
                edges[a].push_back({weight, b});
                edges[b].push_back({weight, a});
                ++degree[a];
                ++degree[b];
            }
            for (const auto& [weight, other] : star)
                if (4 * degree[other] <= 3 * queued[other])
                    queue.push({queued[other] = degree[other], other});
        }
    }

    // In place, for a row-major (vertices, width). The last vertex of each component is held at 0.
    void solve(double* values, Index width) const {
        in_runs(0, width,
                [&](auto run, Index first) { solve_run<decltype(run)::value>(values + first, width); });
    }

   private:
    using Edge = std::pair<double, Code>;

    template <Index Width>
    void solve_run(double* values, Index width) const {
        const Code* neighbours = columns_.neighbours.data();
        const double* shares = columns_.weights.data();
        double own[Width];
        for (Index step = 0; step < columns_.size(); ++step) {
            std::copy_n(values + pivots_[step].second * width, Width, own);
            for (Index k = columns_.starts[step]; k < columns_.starts[step + 1]; ++k) {
                const double share = shares[k];
                for (Index j = 0; j < Width; ++j) values[neighbours[k] * width + j] += share * own[j];
            }
        }
        for (Index step = columns_.size(); step--;) {
            const auto [inverse, vertex] = pivots_[step];
            for (Index j = 0; j < Width; ++j) own[j] = values[vertex * width + j] * inverse;
            for (Index k = columns_.starts[step]; k < columns_.starts[step + 1]; ++k)
                for (Index j = 0; j < Width; ++j) own[j] += shares[k] * values[neighbours[k] * width + j];
            std::copy_n(own, Width, values + vertex * width);
        }
    }

    Adjacency columns_;         // for each step, the vertex's neighbours and their shares of its weight
    std::vector<Edge> pivots_;  // for each step, the inverse of that weight, and the vertex
};
