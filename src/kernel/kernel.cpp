// The whole kernel, compiled once for each instruction set with VARIANT as its name.
#include "accumulate.h"
#include "eliminate.h"

namespace {

void elementwise(Operation operation, Input a, Input b, Output out, Index rows, Index columns) {
    auto apply = [&](auto function) {
        for (Index i = 0; i < rows; ++i)
            for (Index j = 0; j < columns; ++j) set(out, i, j, function(get(a, i, j), get(b, i, j)));
    };
    switch (operation) {
        case Operation::add:
            return apply([](Scalar x, Scalar y) { return x + y; });
        case Operation::subtract:
            return apply([](Scalar x, Scalar y) { return x + -y; });
        case Operation::multiply:
            return apply([](Scalar x, Scalar y) { return x * y; });
        case Operation::divide:
            return apply([](Scalar x, Scalar y) { return x / y; });
        case Operation::sqrt:
            return apply([](Scalar x, Scalar) { return square_root(x); });
    }
}

}  // namespace

extern const Kernel VARIANT = {accumulate, eliminate, multiply, elementwise};
