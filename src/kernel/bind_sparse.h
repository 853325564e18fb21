// The bindings for sparse rows, which module.cpp includes after its own helpers.
#pragma once

namespace {

// From (starts, indices, hi or None, lo or None, width), whose contiguous arrays the caller keeps alive.
Sparse sparse_of(const nb::tuple& arrays) {
    auto values = [](nb::handle part) {
        return part.is_none() ? nullptr : nb::cast<Flat<const double>>(part, false).data();
    };
    return {nb::cast<Flat<const std::int64_t>>(arrays[0], false).data(),
            nb::cast<Flat<const std::int32_t>>(arrays[1], false).data(), values(arrays[2]), values(arrays[3]),
            nb::cast<Index>(arrays[4])};
}

Index rows_of(const nb::tuple& arrays) { return nb::len(nb::handle(arrays[0])) - 1; }

void bind_sparse(nb::module_& m) {
    m.def(
        "sparse_multiply",
        [](nb::tuple arrays, In hi, In lo, Out total_hi, Out total_lo, bool transposed) {
            const Sparse sparse = sparse_of(arrays);
            const Index rows = rows_of(arrays);
            const Index inner = transposed ? rows : sparse.width, outer = transposed ? sparse.width : rows;
            if (Index(hi.shape(0)) != inner || Index(total_hi.shape(0)) != outer ||
                hi.shape(1) != total_hi.shape(1))
                throw nb::value_error("shapes do not match");
            const Input matrix = input(hi, lo), layout = input(In(total_hi), In(total_lo));
            nb::gil_scoped_release released;
            (transposed ? kernel->sparse.transposed : kernel->sparse.multiply)(
                sparse, rows, matrix, hi.shape(1),
                {total_hi.data(), total_lo.data(), layout.row_stride, layout.column_stride});
        },
        "arrays"_a, "hi"_a, "lo"_a.none(), "total_hi"_a.noconvert(), "total_lo"_a.noconvert(),
        "transposed"_a);

    m.def("sparse_quadratic", [](nb::tuple arrays, In form, Flat<double> out) {
        const Sparse sparse = sparse_of(arrays);
        const Input matrix = input(form, In());
        nb::gil_scoped_release released;
        kernel->sparse.quadratic(sparse, out.size(), matrix, out.data());
    });

    m.def(
        "sparse_summary",
        [](nb::tuple arrays, Flat<const double> weights, Flat<double> running) {
            const Sparse sparse = sparse_of(arrays);
            const Index rows = rows_of(arrays);
            nb::gil_scoped_release released;
            kernel->sparse.summary(sparse, rows, weights.data(),
                                   reinterpret_cast<ColumnSummary*>(running.data()));
        },
        "arrays"_a, "weights"_a.none(), "running"_a.noconvert());

    m.def(
        "sparse_normal",
        [](nb::tuple arrays, Flat<const double> weights, Flat<const double> vector, Flat<double> fitted,
           Flat<double> total, Flat<double> scratch) {
            const Sparse sparse = sparse_of(arrays);
            const Index rows = rows_of(arrays);
            if (Index(vector.size()) != sparse.width || Index(fitted.size()) != rows)
                throw nb::value_error("shapes do not match");
            nb::gil_scoped_release released;
            kernel->sparse.normal(
                sparse, rows, {weights.data(), vector.data(), fitted.data(), total.data(), scratch.data()});
        },
        "arrays"_a, "weights"_a, "vector"_a, "fitted"_a.noconvert(), "total"_a.noconvert(),
        "scratch"_a.noconvert());
}

}  // namespace
