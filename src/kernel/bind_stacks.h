// The bindings for stacks of problems, which module.cpp includes after its own helpers.
// `rows`, `shape` and `model` are the objects of lsqkit.linalg.stack, which keep their arrays alive.
#pragma once

namespace {

// Null for None.
template <class T>
const T* values_of(nb::handle array) {
    return array.is_none() ? nullptr : nb::cast<Flat<const T>>(array, false).data();
}

// An `Extended` vector, or None.
Input column_of(nb::handle values) {
    if (values.is_none()) return {};
    return {values_of<double>(values.attr("hi")), values_of<double>(values.attr("lo")), 1, 0};
}

StackShape shape_of(nb::handle shape) {
    return {nb::cast<Index>(shape.attr("size")), nb::cast<Index>(shape.attr("full_rows"))};
}

StackModel model_of(nb::handle model) {
    return {nb::cast<Index>(model.attr("outputs")),    nb::cast<bool>(model.attr("intercept")),
            values_of<double>(model.attr("rounding")), nb::cast<double>(model.attr("resolution")),
            values_of<double>(model.attr("ridges")),   nb::cast<bool>(model.attr("penalize_intercept")),
            nb::cast<bool>(model.attr("standardize"))};
}

// Each entry is (parts, problems, ...) and contiguous.
StackFits fits_of(const nb::dict& arrays) {
    auto named = [&](const char* name) {
        if (!arrays.contains(name)) return Output{};
        const Out array = nb::cast<Out>(arrays[name], false);
        return output(array, array.size() ? array.size() / array.shape(0) / array.shape(1) : 0, 1);
    };
    return {named("coef"),     named("spread"), named("effects"),  named("residual"),  named("explained"),
            named("total"),    named("df"),     named("size"),     named("condition"), named("root"),
            named("whitener"), named("terms"),  named("tolerance")};
}

void bind_stacks(nb::module_& m) {
    using Places = Flat<const Index>;
    using Codes = Flat<const std::int32_t>;

    m.def("sort_by_code", [](Codes codes, Flat<Index> bounds, Flat<Index> order) {
        nb::gil_scoped_release released;
        kernel->stacks.sort_by_code(codes.data(), codes.size(), bounds.size() - 1, bounds.data(),
                                    order.data());
    });

    m.def(
        "sum_groups",
        [](nb::list blocks, Index rows, Places order, Flat<const double> weights, bool shifted,
           nb::handle shape, Places begin, Places end, Flat<double> records) {
            const auto columns = columns_of(blocks, rows);
            const StackShape sizes = shape_of(shape);
            if (Index(columns.size()) != sizes.size) throw nb::value_error("shapes do not match");
            nb::gil_scoped_release released;
            kernel->stacks.sum_groups(
                {{columns.data(), rows, sizes.size}, order.data(), weights.data(), shifted, 0, {}}, sizes,
                {begin.data(), end.data(), Index(begin.size())}, records.data());
        },
        "blocks"_a, "rows"_a, "order"_a.none(), "weights"_a.none(), "shifted"_a, "shape"_a, "begin"_a,
        "end"_a, "records"_a);

    m.def("merge_groups", [](nb::handle shape, Flat<const double> first, Places first_places,
                             Flat<const double> second, Places second_places, Flat<double> merged) {
        const StackShape sizes = shape_of(shape);
        nb::gil_scoped_release released;
        kernel->stacks.merge_groups(sizes, {first.data(), first_places.data()},
                                    {second.data(), second_places.data()}, merged.shape(0), merged.data());
    });

    m.def("solve_groups",
          [](nb::handle shape, Flat<const double> records, nb::handle model, nb::dict arrays) {
              const StackShape sizes = shape_of(shape);
              const StackModel asked = model_of(model);
              const StackFits fits = fits_of(arrays);
              nb::gil_scoped_release released;
              kernel->stacks.solve_groups(sizes, records.data(), records.shape(0), asked, fits);
          });

    m.def(
        "solve_windows",
        [](nb::list blocks, Index rows, Flat<const double> weights, bool shifted, nb::handle shape,
           Places begin, Places end, double fading, nb::handle clock, nb::handle now, nb::handle model,
           nb::dict arrays) {
            const auto columns = columns_of(blocks, rows);
            const StackShape sizes = shape_of(shape);
            if (Index(columns.size()) != sizes.size) throw nb::value_error("shapes do not match");
            const Windows job{{{columns.data(), rows, sizes.size},
                               nullptr,
                               weights.data(),
                               shifted,
                               fading,
                               column_of(clock)},
                              sizes,
                              {begin.data(), end.data(), Index(begin.size())},
                              column_of(now),
                              model_of(model),
                              fits_of(arrays)};
            nb::gil_scoped_release released;
            kernel->stacks.solve_windows(job);
        },
        "blocks"_a, "rows"_a, "weights"_a.none(), "shifted"_a, "shape"_a, "begin"_a, "end"_a, "fading"_a,
        "clock"_a.none(), "now"_a.none(), "model"_a, "fits"_a);

    m.def("multiply_by_code",
          [](nb::list blocks, Codes codes, Flat<const double> hi, Flat<const double> lo, Out transposed) {
              const Index outputs = transposed.shape(1), rows = transposed.shape(2);
              const auto columns = columns_of(blocks, rows);
              const Index width = columns.size();
              if (width != Index(hi.shape(2))) throw nb::value_error("shapes do not match");
              nb::gil_scoped_release released;
              kernel->stacks.multiply_by_code({columns.data(), rows, width}, codes.data(),
                                              {hi.data(), lo.data(), outputs * width, 1}, outputs,
                                              output(transposed, 1, rows));
          });
}

}  // namespace
