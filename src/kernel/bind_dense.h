// The bindings for sums, products and the factor, which module.cpp includes after its own helpers.
#pragma once
#include "bind_sparse.h"

namespace {

using Part = std::pair<Index, Index>;

void bind_dense(nb::module_& m) {
    m.def(
        "accumulate",
        [](nb::list blocks, Index rows, Index leading, Flat<const double> weights, Flat<const double> scale,
           Flat<double> shift, Out gram, Out squares, Flat<double> extent, nb::handle arrays,
           nb::handle repeats, Part share) {
            const auto columns = columns_of(blocks, rows);
            const Sparse sparse = arrays.is_none() ? Sparse{} : sparse_of(nb::borrow<nb::tuple>(arrays));
            Cells cells{};
            std::vector<Column> numbers;
            if (!repeats.is_none()) {
                auto integers = [&](int k) { return nb::cast<Flat<const std::int32_t>>(repeats[k], false).data(); };
                numbers = columns_of(nb::borrow<nb::list>(repeats[2]), rows);
                cells = {rows_of(nb::borrow<nb::tuple>(arrays)), integers(0), integers(1),
                         {numbers.data(), rows, Index(numbers.size())}};
            }
            nb::gil_scoped_release released;
            kernel->accumulate({{columns.data(), rows, Index(columns.size())},
                                sparse,
                                cells,
                                leading,
                                weights.data(),
                                scale.data(),
                                shift.data(),
                                output(gram, scale.size(), 1),
                                Index(gram.shape(1)),
                                output(squares, 1, 0),
                                extent.data(),
                                {share.first, share.second}});
        },
        "blocks"_a, "rows"_a, "leading"_a, "weights"_a.none(), "scale"_a, "shift"_a, "gram"_a, "squares"_a,
        "extent"_a, "sparse"_a.none(), "cells"_a.none(), "share"_a);

    m.def("reduce", [](Out work, Index identity_at, Index first, Index last, Part share) {
        nb::gil_scoped_release released;
        kernel->reduce({output(work, work.shape(2), 1), identity_at}, first, last, 0, first,
                       {share.first, share.second});
    });

    m.def("eliminate", [](Out work, Index identity_at, Index first, Index last, Flat<const double> data_error,
                          Flat<const double> sum_error, Flat<const bool> keep, Flat<double> tolerance) {
        nb::gil_scoped_release released;
        kernel->eliminate({{output(work, work.shape(2), 1), identity_at},
                           first,
                           last,
                           data_error.data(),
                           sum_error.data(),
                           keep.data(),
                           tolerance.data()});
    });

    m.def(
        "gradient",
        [](nb::list blocks, Flat<const double> shift, Flat<const double> weights, In hi, In lo, Out cross,
           Out squares, Out weighted) {
            const Index width = hi.shape(0), outputs = hi.shape(1), rows = weighted.shape(2);
            const auto columns = columns_of(blocks, rows);
            if (Index(columns.size()) != width + outputs) throw nb::value_error("shapes do not match");
            const Input coef = input(hi, lo);
            nb::gil_scoped_release released;
            kernel->gradient({{columns.data(), rows, width},
                              {columns.data() + width, rows, outputs},
                              shift.data(),
                              weights.data(),
                              coef,
                              output(cross, cross.stride(1), 1),
                              output(squares, 1, 0),
                              output(weighted, 1, rows)});
        },
        "blocks"_a, "shift"_a, "weights"_a.none(), "hi"_a, "lo"_a.none(), "cross"_a, "squares"_a,
        "weighted"_a);

    m.def(
        "multiply",
        [](nb::list blocks, Flat<const double> shift, In hi, In lo, bool exact, Out transposed, Part share,
           Flat<const double> extent, Flat<bool> left, Flat<const double> units) {
            const Index outputs = transposed.shape(1), rows = transposed.shape(2),
                        checked = extent.size() / 2;
            const auto columns = columns_of(blocks, rows);
            if (columns.size() != hi.shape(0) || checked > Index(columns.size()) ||
                checked != Index(left.size()) || (units.data() && units.size() != columns.size()))
                throw nb::value_error("shapes do not match");
            const Input matrix = input(hi, lo);
            Ranges ranges{checked, extent.data(), extent.data() + checked, left.data(), 0, 0};
            nb::gil_scoped_release released;
            kernel->multiply({{columns.data(), rows, Index(columns.size())},
                              rows * share.first / share.second,
                              rows * (share.first + 1) / share.second,
                              shift.data(),
                              matrix,
                              outputs,
                              exact,
                              output(transposed, 1, transposed.stride(1)),
                              units.data()},
                             ranges);
            return Part(ranges.outside, ranges.not_finite);
        },
        "blocks"_a, "shift"_a.none(), "hi"_a, "lo"_a.none(), "exact"_a, "transposed"_a, "share"_a,
        "extent"_a = nb::none(), "left"_a = nb::none(), "units"_a = nb::none());
}

}  // namespace
