// The bindings for stacks of problems, which module.cpp includes after its own helpers.
// The handles are the objects of lsqkit.linalg.stack, which keep their arrays alive.
#pragma once

namespace {

// Null for None.
template <class T>
const T* values_of(nb::handle array) {
    return array.is_none() ? nullptr : nb::cast<Flat<const T>>(array, false).data();
}

// An `Extended` matrix, or None.
Input matrix_of(nb::handle values) {
    if (values.is_none()) return {};
    const nb::object lo = values.attr("lo");
    return input(nb::cast<In>(values.attr("hi"), false), lo.is_none() ? In() : nb::cast<In>(lo, false));
}

Column column_of(nb::handle values) {
    const Input vector = matrix_of(values);
    return {vector.hi, vector.lo, vector.column_stride};
}

Stack stack_of(nb::handle stack) {
    auto count = [&](const char* name) { return nb::cast<Index>(stack.attr(name)); };
    auto flag = [&](const char* name) { return nb::cast<bool>(stack.attr(name)); };
    auto number = [&](const char* name) { return nb::cast<double>(stack.attr(name)); };
    auto numbers = [&](const char* name) { return values_of<double>(stack.attr(name)); };
    return {count("size"),
            count("full_rows"),
            count("terms"),
            count("outputs"),
            flag("intercept"),
            flag("shifted"),
            numbers("rounding"),
            numbers("typical"),
            number("resolution"),
            number("slack"),
            numbers("ridges"),
            flag("penalize_intercept"),
            flag("standardize"),
            matrix_of(stack.attr("to_user")),
            matrix_of(stack.attr("origin")),
            count("copies"),
            count("counter"),
            values_of<bool>(stack.attr("stop"))};
}

// `columns` keeps the table's columns for as long as they are needed.
StackRows stack_rows_of(nb::handle rows, std::vector<Column>& columns) {
    if (rows.is_none()) return {};
    const Index size = nb::cast<Index>(rows.attr("size"));
    columns = columns_of(rows.attr("blocks"), size);
    return {{columns.data(), size, Index(columns.size())},
            values_of<Index>(rows.attr("begin")),
            values_of<Index>(rows.attr("end")),
            nb::cast<Index>(rows.attr("end").attr("size")),
            values_of<Index>(rows.attr("order")),
            values_of<double>(rows.attr("weights")),
            column_of(rows.attr("clock")),
            column_of(rows.attr("now"))};
}

StackFits fits_of(const nb::dict& wanted, const StackRows& targets) {
    auto named = [&](const char* name) {
        const Input m = matrix_of(wanted.contains(name) ? nb::object(wanted[name]) : nb::none());
        return Output{const_cast<double*>(m.hi), const_cast<double*>(m.lo), m.row_stride, m.column_stride};
    };
    return {named("coef"),        named("unit_error"),
            named("effects"),     named("residual"),
            named("explained"),   named("rank"),
            named("df"),          named("size"),
            named("condition"),   named("outsized"),
            named("decay"),       named("root"),
            named("sensitivity"), targets,
            named("squares"),     named("fitted"),
            named("whitened"),    named("leverage")};
}

// Calls a function of the kernel without the GIL, once its arguments are ready.
template <class Function, class... Arguments>
void released(Function function, const Arguments&... arguments) {
    nb::gil_scoped_release unlocked;
    function(arguments...);
}

void bind_stacks(nb::module_& m) {
    using Places = Flat<const Index>;

    m.def("sort_by_code", [](Flat<const std::int32_t> codes, Flat<Index> bounds, Flat<Index> order) {
        released(kernel->stacks.sort_by_code, codes.data(), codes.size(), bounds.size() - 1, bounds.data(),
                 order.data());
    });

    m.def("range_by_code", [](nb::list blocks, Flat<const std::int32_t> codes, Flat<double> ends) {
        const auto columns = columns_of(blocks, codes.size());
        const Table table{columns.data(), Index(codes.size()), Index(columns.size())};
        released(kernel->stacks.range_by_code, table, codes.data(), ends.shape(1), ends.data());
    });

    m.def("sum_groups", [](nb::handle stack, nb::handle groups, Flat<double> records) {
        std::vector<Column> columns;
        released(kernel->stacks.sum_groups, stack_of(stack), stack_rows_of(groups, columns), records.data());
    });

    m.def("add_records", [](nb::handle stack, Flat<const double> more, Places places, Flat<double> records) {
        released(kernel->stacks.add_records, stack_of(stack), more.data(), places.data(), places.size(),
                 records.data());
    });

    m.def(
        "solve_records",
        [](nb::handle stack, Flat<const double> records, Places places, nb::dict wanted, nb::handle targets) {
            std::vector<Column> columns;
            released(kernel->stacks.solve_records, stack_of(stack), records.data(), places.data(),
                     places.size(), fits_of(wanted, stack_rows_of(targets, columns)));
        },
        "stack"_a, "records"_a, "places"_a, "wanted"_a, "targets"_a.none());

    m.def(
        "solve_windows",
        [](nb::handle stack, nb::handle windows, nb::dict wanted, nb::handle targets) {
            std::vector<Column> columns, target_columns;
            released(kernel->stacks.solve_windows, stack_of(stack), stack_rows_of(windows, columns),
                     fits_of(wanted, stack_rows_of(targets, target_columns)));
        },
        "stack"_a, "windows"_a, "wanted"_a, "targets"_a.none());
}

}  // namespace
