// Python bindings: pick the build that this CPU runs, describe the arrays to it, release the GIL.
// Only lsqkit.linalg calls these, and it sizes the arrays to match.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kernel.h"
#include "stacks.h"
#if defined(X86_VARIANTS) && defined(_MSC_VER)
#include <intrin.h>
#endif

namespace nb = nanobind;
using namespace nb::literals;

extern const Kernel portable, avx2, avx512;
void bind_graphs(nb::module_&);

namespace {

template <class T>
using Flat = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using In = nb::ndarray<const double, nb::device::cpu>;
using Out = nb::ndarray<double, nb::device::cpu>;

std::vector<std::pair<std::string, const Kernel*>> runnable() {
    std::vector<std::pair<std::string, const Kernel*>> found;
#if defined(X86_VARIANTS)
#if defined(_MSC_VER)
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    const auto saved = (basic[2] >> 27 & 1) ? _xgetbv(0) : 0;
    const bool has_avx2 = (saved & 0x06) == 0x06 && (basic[2] >> 12 & 1) && (extended[1] >> 5 & 1);
    const bool has_avx512 = (saved & 0xe6) == 0xe6 && (extended[1] >> 16 & 1) && (extended[1] >> 31 & 1);
#else
    __builtin_cpu_init();
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 = __builtin_cpu_supports("avx512f");
#endif
    if (has_avx512) found.emplace_back("avx512", &avx512);
    if (has_avx2) found.emplace_back("avx2", &avx2);
#endif
    found.emplace_back("portable", &portable);
    return found;
}

const Kernel* kernel = runnable().front().second;

// The stride along an axis counted from the end; 0 where NumPy would broadcast.
template <class Array>
Index stride(const Array& array, size_t from_end) {
    if (array.ndim() < from_end || array.shape(array.ndim() - from_end) == 1) return 0;
    return array.stride(array.ndim() - from_end);
}

Input input(const In& hi, const In& lo) {
    if (lo.is_valid() && hi.size() &&
        (lo.size() != hi.size() || stride(lo, 1) != stride(hi, 1) || stride(lo, 2) != stride(hi, 2)))
        throw nb::value_error("high and low parts differ in layout");
    return {hi.data(), lo.is_valid() ? lo.data() : nullptr, stride(hi, 2), stride(hi, 1)};
}

// Outputs come as one array, with hi and lo along the first axis.
Output output(const Out& both, Index row_stride, Index column_stride) {
    return {both.data(), both.shape(0) == 2 ? both.data() + both.stride(0) : nullptr, row_stride,
            column_stride};
}

// Flattens a list of (hi, lo or None), each a column or a matrix. The caller's list keeps them alive.
std::vector<Column> columns_of(const nb::list& blocks, Index rows) {
    std::vector<Column> columns;
    for (nb::handle block : blocks) {
        const In hi = nb::cast<In>(block[0], false),
                 lo = block[1].is_none() ? In() : nb::cast<In>(block[1], false);
        if (Index(hi.shape(0)) != rows && hi.shape(0) != 1) throw nb::value_error("columns differ in length");
        const Input m = input(hi, lo);
        if (hi.ndim() == 1) columns.push_back({m.hi, m.lo, m.column_stride});
        for (Index j = 0; hi.ndim() == 2 && j < Index(hi.shape(1)); ++j)
            columns.push_back(
                {m.hi + j * m.column_stride, m.lo ? m.lo + j * m.column_stride : nullptr, m.row_stride});
    }
    return columns;
}

}  // namespace

#include "bind_dense.h"
#include "bind_lasso.h"
#include "bind_sparse.h"
#include "bind_stacks.h"

NB_MODULE(_kernel, m) {
    for (const auto& variant : runnable())
        if (!variant.second->rounds_as_written())
            throw nb::import_error(
                "lsqkit was compiled with floating-point contraction or fast math, which would cost it "
                "half its digits. Build it again without them.");

    m.attr("PADDING") = kPadding;
    bind_dense(m);
    bind_lasso(m);
    bind_stacks(m);

    m.def("variants", [] {
        std::vector<std::string> names;
        for (const auto& variant : runnable()) names.push_back(variant.first);
        return names;
    });

    m.def("use", [](const std::string& name) {
        for (const auto& variant : runnable())
            if (variant.first == name) return void(kernel = variant.second);
        throw nb::value_error("this CPU cannot run that variant");
    });

    m.def(
        "elementwise",
        [](int operation, In a_hi, In a_lo, In b_hi, In b_lo, Out out) {
            const Index rows = out.ndim() == 3 ? out.shape(1) : 1,
                        columns = out.ndim() > 1 ? out.shape(out.ndim() - 1) : 1;
            const Input a = input(a_hi, a_lo), b = input(b_hi, b_lo);
            nb::gil_scoped_release released;
            kernel->elementwise(Operation(operation), a, b, output(out, columns, 1), rows, columns);
        },
        "operation"_a, "a_hi"_a, "a_lo"_a.none(), "b_hi"_a, "b_lo"_a.none(), "out"_a);

    m.def(
        "add_by_code",
        [](nb::list blocks, Flat<const std::int32_t> codes, Flat<const double> factors, Flat<double> sums) {
            const auto columns = columns_of(blocks, codes.size());
            if (columns.size() != sums.shape(1)) throw nb::value_error("shapes do not match");
            nb::gil_scoped_release released;
            kernel->add_by_code({columns.data(), Index(codes.size()), Index(columns.size())}, codes.data(),
                                factors.data(), sums.data());
        },
        "blocks"_a, "codes"_a, "factors"_a.none(), "sums"_a.noconvert());

    m.def("subtract_effects", [](nb::list blocks, nb::list terms, Out out) {
        const auto columns = columns_of(blocks, out.shape(1));
        if (columns.size() != out.shape(2)) throw nb::value_error("shapes do not match");
        auto optional = [](nb::handle array) { return array.is_none() ? In() : nb::cast<In>(array, false); };
        std::vector<Effect> effects;
        for (nb::handle term : terms) {
            const In slope = optional(term[3]);
            effects.push_back({nb::cast<Flat<const std::int32_t>>(term[0], false).data(),
                               input(optional(term[1]), optional(term[2])),
                               slope.is_valid() ? input(slope, optional(term[4])) : Input{}});
        }
        nb::gil_scoped_release released;
        kernel->subtract_effects({columns.data(), Index(out.shape(1)), Index(columns.size())}, effects.data(),
                                 effects.size(), output(out, columns.size(), 1));
    });

    m.def(
        "reduce_levels",
        [](Flat<const std::int64_t> starts, Index first, Index last, Flat<const std::int32_t> unknowns,
           Flat<const double> values, Flat<const double> weights, Flat<const double> slopes,
           Flat<const double> inverse, Flat<const double> vector, Flat<const double> sums, Flat<double> own,
           Flat<double> product) {
            nb::gil_scoped_release released;
            kernel->reduce_levels({starts.data(), first, last, Index(unknowns.shape(1)), unknowns.data(),
                                   values.data(), weights.data(), Index(inverse.shape(1)), slopes.data(),
                                   inverse.data(), Index(vector.shape(1)), vector.data(), sums.data(),
                                   own.data(), product.data()});
        },
        "starts"_a, "first"_a, "last"_a, "unknowns"_a, "values"_a.none(), "weights"_a.none(),
        "slopes"_a.none(), "inverse"_a, "vector"_a, "sums"_a.none(), "own"_a.none(), "product"_a.none());

    bind_graphs(m);
    bind_sparse(m);
}
