// The products of sparse rows that repeat. Each cell's rows are summed, and the sums spread over its columns.
#pragma once
#include "block.h"
#include "sparse_gram.h"

namespace {

// With u = [1, the numbers], holds Σ w u[s] [dense columns, numbers] for each cell and each s.
class CellSums {
   public:
    CellSums(const Accumulation& job, const Block& dense)
        : job_(job),
          dense_(dense),
          numbers_(job.cells.numbers, job.weights, false),
          sources_(1 + job.cells.numbers.width),
          panels_(dense.panels + numbers_.panels),
          sums_(job.cells.count * sources_ * panels_) {
        for (Index j = 0; j < numbers_.panels * kLanes; ++j) numbers_.scale[j] = 1;
    }

    // The rows that the dense block now holds.
    void add(Index start, Index count) {
        numbers_.fill(start, count);
        for (Index s = 0; s < sources_; ++s)
            for (Index p = 0; p < panels_; ++p) {
                const Panel z = p < dense_.panels ? dense_.plain[p] : numbers_.plain[p - dense_.panels];
                const Panel by = s ? numbers_.weighted[(s - 1) / kLanes] : Panel{};
                for (Index r = 0, at = 0; r < count; ++r, at += kLanes) {
                    Pair<Vector> term{load(z.hi + at), z.has_low ? load(z.lo + at) : splat(0)};
                    if (const Index lane = at + (s - 1) % kLanes; s)
                        term = loose_product(term, {splat(by.hi[lane]), splat(by.has_low ? by.lo[lane] : 0)});
                    else if (job_.weights)
                        term = loose_product(term, {splat(job_.weights[start + r]), splat(0)});
                    Sum& sum = of(job_.cells.codes[start + r], s)[p];
                    add_to(sum.hi, sum.lo, term);
                }
            }
    }

    // Adds to the sparse columns' products with the dense ones, and if `squares` with each other.
    void spread(double* mixed_hi, double* mixed_lo, bool squares) {
        const Sparse& sparse = job_.sparse;
        const Index length = sparse.starts[1];
        for (Index cell = 0; cell < job_.cells.count; ++cell)
            for (Index a = 0, first = cell * length; a < length; ++a) {
                const Sum* sums = of(cell, job_.cells.sources[a]);
                const Scalar value = scaled_entry(job_, first + a);
                const Index column = sparse.indices[first + a];
                for (Index p = 0, to = column * dense_.panels * kLanes; p < dense_.panels; ++p, to += kLanes)
                    add_to(mixed_hi + to, mixed_lo + to,
                           loose_product<Vector>({splat(value.hi), splat(value.lo)},
                                                 {load(sums[p].hi), load(sums[p].lo)}));
                for (Index b = a; b < length && squares; ++b) {
                    // The constant is the first dense column.
                    const Index source = job_.cells.sources[b];
                    const Index at = source ? dense_.panels * kLanes + source - 1 : 0;
                    const Scalar sum{sums[at / kLanes].hi[at % kLanes], sums[at / kLanes].lo[at % kLanes]};
                    const Scalar both = sparse.hi ? value * scaled_entry(job_, first + b) * sum : sum;
                    const Index i = job_.leading + column, j = job_.leading + sparse.indices[first + b];
                    set(job_.gram, i, j, normalised(loose_sum(get(job_.gram, i, j), both)));
                }
            }
        if (squares) mirror(job_, job_.leading, job_.leading + sparse.width);
    }

   private:
    struct Sum {
        double hi[kLanes], lo[kLanes];
    };
    Sum* of(Index cell, Index source) { return sums_ + (cell * sources_ + source) * panels_; }

    const Accumulation& job_;
    const Block& dense_;
    Block numbers_;
    const Index sources_, panels_;
    Buffer<Sum> sums_;
};

}  // namespace
