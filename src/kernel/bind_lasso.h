// The bindings for the lasso's searches, which module.cpp includes after its own helpers.
#pragma once

namespace {

void bind_lasso(nb::module_& m) {
    using Values = Flat<const double>;
    m.def(
        "minimise",
        [](In gram_hi, In gram_lo, In cross_hi, In cross_lo, In costs_hi, In costs_lo, Values output_norms,
           Values bounds, double sum_error, Index most_rounds, bool path, Out root, Flat<Index> order,
           Out coef, Flat<double> error, Flat<double> variance, Flat<std::int8_t> outcomes) {
            const Index problems = coef.shape(1), width = coef.shape(2);
            const Input given = input(gram_hi, gram_lo);
            const Output gram{const_cast<double*>(given.hi), const_cast<double*>(given.lo), given.row_stride,
                              1};
            const Input cross = input(cross_hi, cross_lo), costs = input(costs_hi, costs_lo);
            nb::gil_scoped_release released;
            kernel->minimise({gram, width, problems, cross, costs, output_norms.data(), bounds.data(),
                              bounds.data() + width, sum_error, most_rounds, path,
                              output(root, root.shape(2), 1), order.data(), output(coef, width, 1),
                              error.data(), variance.data(), reinterpret_cast<Outcome*>(outcomes.data())});
        },
        "gram_hi"_a, "gram_lo"_a.none(), "cross_hi"_a, "cross_lo"_a.none(), "costs_hi"_a, "costs_lo"_a.none(),
        "output_norms"_a, "bounds"_a, "sum_error"_a, "most_rounds"_a, "path"_a, "root"_a, "order"_a, "coef"_a,
        "error"_a.none(), "variance"_a, "outcomes"_a);

    m.def(
        "sweep",
        [](Flat<const std::int64_t> starts, Flat<const std::int32_t> indices, Values values,
           Flat<const Index> order, Values overlaps, Values squares, Values cross, Values ridges,
           Values costs, Values bounds, Flat<double> coef, Flat<double> fitted) {
            const Index width = coef.size();
            nb::gil_scoped_release released;
            return kernel->sweep({starts.data(), indices.data(), const_cast<double*>(values.data()), width,
                                  order.data(), overlaps.data(), squares.data(), cross.data(), ridges.data(),
                                  costs.data(), bounds.data(), bounds.data() + width, coef.data(),
                                  fitted.data()});
        },
        "starts"_a, "indices"_a.none(), "values"_a, "order"_a, "overlaps"_a, "squares"_a, "cross"_a,
        "ridges"_a, "costs"_a, "bounds"_a, "coef"_a.noconvert(), "fitted"_a.noconvert());

    m.def("summarise", [](In matrix, Values weights, Out running) {
        const Input values = input(matrix, In());
        nb::gil_scoped_release released;
        kernel->summarise(values, matrix.shape(0), matrix.shape(1), weights.data(),
                          {running.data(), nullptr, running.stride(0), 1});
    });
}

}  // namespace
