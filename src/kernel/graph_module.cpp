// Python bindings for keys and for the graphs of levels. They size their own results, and release the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "laplacian.h"
#include "numbering.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace {

template <class T>
using Flat = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Codes = Flat<const Code>;
using Starts = Flat<const std::int64_t>;
using Released = nb::call_guard<nb::gil_scoped_release>;

template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::vector<T>& values) {
    auto* owned = new std::vector<T>(std::move(values));
    nb::capsule owner(owned, [](void* data) noexcept { delete static_cast<std::vector<T>*>(data); });
    return {owned->data(), {owned->size()}, owner};
}

template <class Job>
auto without_gil(Job job) {
    nb::gil_scoped_release released;
    return job();
}

template <auto method>
void number(Numbering& table, const Flat<const std::uint64_t>& words, const Flat<Code>& codes) {
    (table.*method)(words.data(), codes.size(), codes.data());
}

}  // namespace

void bind_graphs(nb::module_& m) {
    nb::class_<Numbering>(m, "Numbering")
        .def(nb::init<Index>())
        .def_prop_ro("words", &Numbering::words)
        .def("__len__", [](const Numbering& table) { return table.keys().size() / table.words(); })
        .def("keys",
             [](const Numbering& table) { return nb::bytes(table.keys().data(), 8 * table.keys().size()); })
        .def("add", number<&Numbering::add>, Released())
        .def("find", number<&Numbering::find>, Released());

    m.def("group_by_code", [](Codes codes, Index levels) {
        Grouping groups = without_gil([&] { return group_by_code(codes.data(), codes.size(), levels); });
        return nb::make_tuple(to_numpy(groups.starts), to_numpy(groups.order));
    });

    m.def(
        "mark_singletons",
        [](std::vector<Codes> codes, std::vector<Index> levels, Flat<const double> copies, Flat<bool> alone) {
            std::vector<const Code*> columns;
            for (const Codes& column : codes) columns.push_back(column.data());
            without_gil([&] { mark_singletons(columns, levels, copies.data(), alone.size(), alone.data()); });
        },
        "codes"_a, "levels"_a, "copies"_a.none(), "alone"_a);

    m.def("label_components",
          [](Codes first, Codes second, Flat<Code> first_labels, Flat<Code> second_labels) {
              nb::gil_scoped_release released;
              return label_components(first.data(), second.data(), first.size(), first_labels.size(),
                                      second_labels.size(), first_labels.data(), second_labels.data());
          });

    m.def(
        "eliminate_levels",
        [](Starts starts, Codes unknowns, Index column, Flat<const double> weights, Index vertices, Index most) {
            Edges edges = without_gil([&] {
                return eliminate_levels(starts.data(), starts.size() - 1, unknowns.data() + column,
                                        unknowns.shape(1), weights.data(), vertices, most);
            });
            return nb::make_tuple(to_numpy(edges.keys), to_numpy(edges.weights));
        },
        "starts"_a, "unknowns"_a, "column"_a, "weights"_a.none(), "vertices"_a, "most"_a);

    nb::class_<Laplacian>(m, "Laplacian")
        .def("__init__",
             [](Laplacian* self, Flat<const std::uint64_t> keys, Flat<const double> weights, Index vertices) {
                 nb::gil_scoped_release released;
                 new (self) Laplacian({{keys.data(), keys.data() + keys.size()},
                                       {weights.data(), weights.data() + weights.size()}},
                                      vertices);
             })
        .def(
            "solve",
            [](const Laplacian& graph, Flat<double> values, Index steps) {
                nb::gil_scoped_release released;
                graph.solve(values.data(), values.shape(1), steps);
            },
            "values"_a.noconvert(), "steps"_a);
}
